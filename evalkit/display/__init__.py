"""HTML and text for anything that is displayed, with users' text escaped."""
