"""`serve`: a front that speaks HTTP, and a forked worker for each copy of a model."""
