"""What a job leaves for the platform, beside what the script saves."""
