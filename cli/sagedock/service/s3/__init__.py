"""The part of S3 that SageMaker's clients use, or a relay to a real S3."""
