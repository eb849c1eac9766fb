"""All that happens before the script can start: the config, the code and its requirements."""
