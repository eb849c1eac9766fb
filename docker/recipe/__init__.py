"""Fills a Python prefix from the locks: inside an image, or on a host for the process runner."""
