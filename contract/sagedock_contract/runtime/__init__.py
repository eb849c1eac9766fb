"""What `train` and `serve` share, and only they run. The host imports none of it."""
