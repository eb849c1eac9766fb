"""Turns the build context into images, or into a local prefix."""
