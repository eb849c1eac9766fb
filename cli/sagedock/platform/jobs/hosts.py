"""Moved to containers/hosts.py. This stays until its last caller has moved."""

from sagedock.containers.hosts import *  # noqa: F403
