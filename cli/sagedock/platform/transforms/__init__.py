"""Batch transform: a folder of inputs through a serving container, one output for each."""
