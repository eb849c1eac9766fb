"""The process that owns the port. It imports no framework, no NumPy and no user code."""
