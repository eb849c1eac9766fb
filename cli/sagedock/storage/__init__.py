"""What is kept on disk and in S3."""
