"""Moved. This stays until its last caller has moved."""

from sagedock.handle import Handle as Handle
