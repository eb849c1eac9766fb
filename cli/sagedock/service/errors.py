"""Refusals, with the codes that AWS's clients match."""


class ServiceError(Exception):
    """A refusal. Clients retry a status of 500 to 504, so use those only if that could help."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.code, self.status = code, status


def invalid(message: str) -> ServiceError:
    return ServiceError("ValidationException", message)


def unsupported(what: str) -> ServiceError:
    return ServiceError("UnsupportedOperation", f"sagedock does not support {what}.")
