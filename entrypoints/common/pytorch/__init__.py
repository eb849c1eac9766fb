"""What the PyTorch programs share. Each brings its own network, in model.py."""
