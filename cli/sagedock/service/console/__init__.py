"""A read-only page on what the service is doing."""
