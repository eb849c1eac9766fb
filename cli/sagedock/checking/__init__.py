"""`sagedock check`: what would fail on SageMaker with an artifact, a code folder or an image."""
