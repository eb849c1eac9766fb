"""The package under which the original offered its helpers for serving."""
