"""Refusals, with the codes that AWS's clients match."""


class ServiceError(Exception):
    """Its status is below 500 wherever a retry could not help, since clients retry the rest."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.code, self.status = code, status


def invalid(message: str) -> ServiceError:
    return ServiceError("ValidationException", message)


def unsupported(what: str) -> ServiceError:
    return ServiceError("UnsupportedOperation", f"sagedock does not support {what}.")
