"""Plays the platform's part in a training job."""
