"""Failures that reach the caller."""

# Not a real HTTP status. It is logged when the client disconnects before the reply.
CLIENT_LEFT = 499
MAX_MESSAGE = 1000
"""The most characters of an exception's text that a caller gets."""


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


def encodable(text: str) -> str:
    """Escape lone surrogates, which UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()


def describe(error: BaseException) -> str:
    """An exception in one line. TorchScript's messages hold a traceback, with the cause last."""
    text = str(error).strip()
    if "Traceback" in text and "\n" in text:
        line = text.splitlines()[-1]
    else:
        line = f"{type(error).__name__}: {text}".removesuffix(": ")
    return " ".join(line[:MAX_MESSAGE].split())
