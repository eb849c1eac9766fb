"""Models, and the endpoints and transform jobs that run them."""
