"""As much of Lambda as a pipeline's steps need: Python functions, which run as jobs."""
