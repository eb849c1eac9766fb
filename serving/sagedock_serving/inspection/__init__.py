"""The parts of `sagedock check` and `optimize` that run in an image, with the model's packages."""
