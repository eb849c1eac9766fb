from sagedock_collectives.callbacks import *  # noqa: F403
