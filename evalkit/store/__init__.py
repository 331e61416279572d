"""All that is kept on disk: run folders, labels and the score cache."""
