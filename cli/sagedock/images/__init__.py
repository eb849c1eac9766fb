"""The catalogue of our images, and how they are built and pushed."""
