"""What both sides of /opt/ml agree on."""
