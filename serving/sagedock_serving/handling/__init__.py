"""What adapters and workers share: a model's files, its hooks, and the handler interface."""
