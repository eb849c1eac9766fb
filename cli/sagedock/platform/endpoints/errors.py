"""The failures of SageMaker's runtime API. A class's name is the code that clients see."""

from sagedock.containers.quotas import MESSAGE_CHARACTERS


class PlatformError(Exception):
    status: int

    def fields(self) -> dict[str, object]:
        return {"Message": str(self)[:MESSAGE_CHARACTERS]}


class ValidationError(PlatformError):
    status = 400


class AccessDeniedException(PlatformError):
    status = 403


class ModelNotReadyException(PlatformError):
    status = 429


class ThrottlingException(PlatformError):
    status = 429


class InternalFailure(PlatformError):
    status = 500


class ServiceUnavailable(PlatformError):
    status = 503


class InternalDependencyException(PlatformError):
    status = 530


class ModelError(PlatformError):
    """The container refused or failed. Its status is 0 when it gave no usable answer."""

    status = 424

    def __init__(
        self, original_status: int, original_message: str, container: str = "primary"
    ) -> None:
        self.original_status = original_status
        self.original_message = original_message[:MESSAGE_CHARACTERS]
        side = "client" if 400 <= original_status < 500 else "server"
        super().__init__(
            f"Received {side} error ({original_status}) from {container} "
            f'with message "{self.original_message}".'
        )

    def fields(self) -> dict[str, object]:
        return super().fields() | {
            "OriginalStatusCode": self.original_status,
            "OriginalMessage": self.original_message,
        }


def missed_deadline(error: ModelError) -> bool:
    return isinstance(error.__cause__, TimeoutError)
