"""What handlers import from Hugging Face's inference toolkit. `serve` does the work."""
