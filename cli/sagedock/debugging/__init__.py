"""Runs the debugger, which lives in the training images, on a job's tensors."""
