"""Pipelines, interpreted from their JSON. Their steps only create ordinary jobs."""
