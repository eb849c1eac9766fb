"""What runs in an image's environment. Nothing here may import the rest of the benchmark."""

import os

MODEL = os.path.join(os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml"), "model")
