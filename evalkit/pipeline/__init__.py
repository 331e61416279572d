"""The verbs that spend: define, generate and evaluate, and what is refused before them."""
