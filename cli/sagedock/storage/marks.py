"""Marks objects in S3 with their writer, so that it can find them again after any kind of end."""

from collections.abc import Mapping
from pathlib import Path

from sagedock.storage.s3 import Storage
from sagedock_contract import aws

_KEY = "sagedock-writer"


class MarkingStorage(Storage):
    """The same S3, where each file that is uploaded names its writer in its metadata.

    The mark arrives with the object, and goes when another replaces it, so it is never wrong.
    """

    def __init__(self, storage: Storage, writer: str) -> None:
        super().__init__(lambda: storage.client)
        self._storage, self._writer = storage, writer

    def download_file(self, bucket: str, key: str, path: Path) -> None:
        self._storage.download_file(bucket, key, path)

    def upload_file(
        self, path: Path, bucket: str, key: str, metadata: Mapping[str, str] | None = None
    ) -> None:
        self._storage.upload_file(path, bucket, key, {**(metadata or {}), _KEY: self._writer})

    def written(self, address: str) -> list[str]:
        """The keys below the address that this writer wrote, or its parts: WRITER/PART."""
        bucket, prefix = aws.split_s3_folder(address)
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        with aws.explained(f"list {address}"):
            keys = (each["Key"] for page in pages for each in page.get("Contents", []))
            return [key for key in keys if self._wrote(bucket, key)]

    def withdraw(self, address: str) -> None:
        """Delete what this writer wrote below the address."""
        with aws.explained(f"delete from {address}"):
            for key in self.written(address):
                self.client.delete_object(Bucket=aws.split_s3_address(address)[0], Key=key)

    def _wrote(self, bucket: str, key: str) -> bool:
        try:
            mark = self.client.head_object(Bucket=bucket, Key=key)["Metadata"].get(_KEY)
        except self.client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] == "404":  # another writer has just deleted it
                return False
            raise
        return f"{mark}/".startswith(f"{self._writer}/")
