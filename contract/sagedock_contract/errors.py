"""The one kind of error that is the user's to fix."""


class UserError(Exception):
    """An error that is shown without a traceback. Its message names the cause and the fix."""
