"""Hyperparameter tuning, which only creates ordinary training jobs."""
