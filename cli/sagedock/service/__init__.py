"""`sagedock up`: AWS's wire protocols, turned into calls on the platform."""
