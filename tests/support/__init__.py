"""Harnesses that the tests share."""
