"""Our images beside their peers, on the same models, cores and client."""
