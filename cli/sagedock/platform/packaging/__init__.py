"""Makes a deployable model.tar.gz from a model and its code."""
