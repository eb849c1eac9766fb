"""Data-parallel training, on MPI and on the frameworks' own collectives."""

# The release whose interface this follows.
__version__ = "1.4.0"
