"""The caller's own registry in Amazon ECR."""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import boto3
from botocore import exceptions

from sagedock.events import say
from sagedock.images.pushing.client import Client, Login
from sagedock.images.pushing.refusals import POLICY
from sagedock.wording import option
from sagedock_contract.errors import UserError

_BAD_CREDENTIALS = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "UnrecognizedClientException",
}
_SIGN_IN = "Run aws configure or aws sso login, or set AWS_PROFILE."


class Ecr:
    def __init__(self, region: str | None) -> None:
        with _explained("sign in to ECR"):
            # boto3 itself reads only AWS_DEFAULT_REGION.
            region = region or os.environ.get("AWS_REGION") or None
            session = boto3.Session(region_name=region)
            if not session.region_name:
                raise UserError(
                    f"No AWS region is set. Give {option('region')}, or set AWS_REGION, "
                    "to the one where SageMaker will run the image."
                )
            self._api = session.client("ecr")
            [grant] = self._api.get_authorization_token()["authorizationData"]
        username, _, password = base64.b64decode(grant["authorizationToken"]).partition(b":")
        self.login: Login | None = Login(username.decode(), password.decode())

    def prepare(self, repository: str) -> str:
        errors = self._api.exceptions
        with _explained(f"find or create the repository {repository}"):
            with suppress(errors.RepositoryNotFoundException):
                return self._address_of(repository)
            # The builds of one batch share repositories, so another may get there first.
            with suppress(errors.RepositoryAlreadyExistsException):
                created = self._api.create_repository(repositoryName=repository)["repository"]
                say(f"Created the repository {repository} in {self._api.meta.region_name}")
                return str(created["repositoryUri"])
            return self._address_of(repository)

    def media_type(self, client: Client, address: str, digest: str) -> str:
        with _explained(f"confirm what was pushed to {address}"):
            [details] = self._api.describe_images(
                repositoryName=address.partition("/")[2], imageIds=[{"imageDigest": digest}]
            )["imageDetails"]
        return str(details.get("imageManifestMediaType", ""))

    def _address_of(self, repository: str) -> str:
        [found] = self._api.describe_repositories(repositoryNames=[repository])["repositories"]
        return str(found["repositoryUri"])


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except exceptions.NoCredentialsError as error:
        raise UserError(f"There are no AWS credentials. {_SIGN_IN}") from error
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code")
        said = str(error.response["Error"].get("Message") or code).rstrip(".")
        if code == "AccessDeniedException":
            cause = f"that needs the permission ecr:{error.operation_name}. Grant it: {POLICY}."
            raise UserError(f"Cannot {action}: {cause} AWS said: {said}.") from error
        if code in _BAD_CREDENTIALS:
            raise UserError(f"AWS refuses these credentials: {said}. {_SIGN_IN}") from error
        raise UserError(f"Cannot {action}: {said}.") from error
    except exceptions.BotoCoreError as error:
        raise UserError(
            f"Cannot {action}: {str(error).rstrip('.')}. "
            "Check the credentials, the region and the network."
        ) from error
