"""async-call-format-1.json is an accepted asynchronous call, as release 0.3.0 keeps it."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

from sagedock.platform.endpoints.async_calls import CallStore


def test_it_opens_whole(tmp_path):
    sample = Path(shutil.copy(Path(__file__).with_name("async-call-format-1.json"), tmp_path))
    [call] = CallStore(tmp_path, storage=None).load()
    assert asdict(call) | {"format": 1} == json.loads(sample.read_text()) | {"body": b"3,4\xff"}
