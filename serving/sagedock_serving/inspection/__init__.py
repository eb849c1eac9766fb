"""The part of `sagedock check` that runs inside an image, where the handler's packages are."""
