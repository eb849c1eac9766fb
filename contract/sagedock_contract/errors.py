"""The one kind of error that is the user's to fix."""


class UserError(Exception):
    """Shown without a traceback, so the message names both the cause and the fix."""
