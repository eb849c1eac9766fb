"""Refuses an image or a model that lies outside the region of the call that names it."""

import re
from contextvars import ContextVar

from sagedock.service.account import Account
from sagedock.service.protocol import rules
from sagedock_contract import aws

CALLERS = ContextVar[str | None]("region", default=None)
"""The region that the call was signed for, since the service answers for all of them.

Work inherits it from the call that started it. After a restart it is unknown.
"""
_ECR = re.compile(r"\d{12}\.dkr\.ecr(?:-fips)?\.([a-z0-9-]+)\.")


def check_image(uri: str) -> None:
    if (region := CALLERS.get()) and (match := _ECR.match(uri)):
        rules.check("location", {"what": uri, "found": match[1], "region": region})


def check_bucket(account: Account, address: str) -> None:
    # Another S3's regions need not be AWS's.
    if (region := CALLERS.get()) and not account.options.s3_endpoint:
        bucket, _ = aws.split_s3_address(address)
        with aws.explained(f"locate {address}"):
            found = account.storage.client.get_bucket_location(Bucket=bucket)["LocationConstraint"]
        facts = {"what": f"The bucket {bucket}", "found": found or "us-east-1", "region": region}
        rules.check("location", facts)
