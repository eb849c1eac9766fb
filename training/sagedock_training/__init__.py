"""The `train` program: runs a SageMaker training job on one host or several."""
