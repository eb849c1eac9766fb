"""Experiments, their trials, and the trial components that the SDK calls runs."""
