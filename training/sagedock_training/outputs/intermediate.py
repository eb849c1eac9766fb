"""Copies output/intermediate to `sagemaker_s3_output` while the job runs."""

import os
import stat
import threading
from pathlib import Path

from sagedock_contract import aws
from sagedock_contract.errors import UserError
from sagedock_training import log

_INTERVAL_SECONDS = 2


class IntermediateSync:
    def __init__(self, folder: Path, s3_output: str) -> None:
        self._folder = folder
        self._bucket, prefix = aws.split_s3_address(s3_output)
        parts = (prefix.strip("/"), os.environ.get("TRAINING_JOB_NAME"), "output/intermediate")
        self._prefix = "/".join(part for part in parts if part)
        self._copied: dict[Path, tuple[int, int]] = {}
        self._warned = False
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._finishing.set()
        self._thread.join()

    def _run(self) -> None:
        last_round = False
        while not last_round:
            last_round = self._finishing.wait(_INTERVAL_SECONDS)
            try:
                self._copy_changes()
            except (UserError, OSError) as error:
                if not self._warned:
                    log.warn(str(error))
                self._warned = True

    def _copy_changes(self) -> None:
        client = None
        for path in self._folder.rglob("*"):
            try:
                status = path.stat()
                version = (status.st_mtime_ns, status.st_size)
                if not stat.S_ISREG(status.st_mode) or self._copied.get(path) == version:
                    continue
                key = f"{self._prefix}/{path.relative_to(self._folder)}"
                with aws.explained(f"copy {path} to s3://{self._bucket}/{key}"):
                    client = client or aws.s3_client()
                    client.upload_file(str(path), self._bucket, key)
                self._copied[path] = version
            except FileNotFoundError:
                continue  # The script has renamed or removed it since we looked.
