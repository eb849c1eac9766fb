"""What adapters and workers share: a model's files, its hooks, and what every handler comes to."""
