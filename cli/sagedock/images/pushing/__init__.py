"""Puts images where SageMaker can pull them."""
