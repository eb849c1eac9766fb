"""The zygote, and the workers that it forks to run users' handlers."""
