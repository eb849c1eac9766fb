"""What the service keeps in its home folder."""
