"""Plays SageMaker's part: training jobs, endpoints and batch transforms."""
