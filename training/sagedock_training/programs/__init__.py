"""Small programs that run as processes of their own, and import nothing else of ours."""
