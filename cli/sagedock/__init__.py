"""Build, run and test SageMaker images on one machine."""
