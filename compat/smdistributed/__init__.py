"""Stands in for the SageMaker library of this name, which AWS ships only in its own images."""
