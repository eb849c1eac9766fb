"""Failures that reach the caller."""

# Not one of HTTP's: it stands in the log for a reply that nobody was there to take.
CLIENT_LEFT = 499


class HttpError(Exception):
    """A failure with its status. The message is for the caller, so it says what to change."""

    def __init__(self, status: int, message: str, allow: tuple[str, ...] = ()) -> None:
        """`allow` lists the methods for a 405."""
        super().__init__(message)
        self.status = status
        self.message = message
        self.allow = allow


def excerpt(text: str, length: int = 60) -> str:
    """Quote a caller's text, so that it stays short and on one line."""
    return repr(text if len(text) <= length else f"{text[:length]}...")
