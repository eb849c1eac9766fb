"""Capture samples, is bounded, and outlasts a storage that fails."""

import json
import random

from sagedock.platform.endpoints import capture
from sagedock.platform.endpoints.capture import Capture, HttpMessage
from sagedock.platform.endpoints.spec import CaptureSpec
from support.waiting import wait_until


class Bucket:
    def __init__(self):
        self.records, self.is_full = [], False

    def upload_file(self, path, bucket, key):
        if self.is_full:
            raise OSError("No space left")
        self.records += map(json.loads, path.read_text().splitlines())


def offer(taker, body):
    taker.offer(HttpMessage({}, b"asked"), HttpMessage({"Content-Type": "text/csv"}, body))


def test_the_percentage_and_the_mode_choose_what_is_kept(monkeypatch):
    monkeypatch.setattr(capture, "random", random.Random(0))
    for percentage, least, most in ((0, 0, 0), (20, 150, 250), (100, 1000, 1000)):
        with Capture(CaptureSpec("s3://a/b", percentage, ["Output"]), s3 := Bucket(), print) as on:
            for _ in range(1000):
                offer(on, b"1")
        assert least <= len(s3.records) <= most
        assert all(list(each["captureData"]) == ["endpointOutput"] for each in s3.records)


def test_while_storage_fails_a_bounded_amount_waits(monkeypatch):
    for name, value in {"MAX_HELD_BYTES": 250_000, "WRITE_SECONDS": 0.01}.items():
        monkeypatch.setattr(capture, name, value)
    monkeypatch.setattr(capture, "RETRY_SECONDS", 0.01)
    s3, said = Bucket(), []
    s3.is_full = True
    with Capture(CaptureSpec("s3://a/b", 100, ["Output"], ["text/csv"]), s3, said.append) as on:
        for digit in b"123":
            offer(on, bytes([digit]) * 100_000)
        wait_until(lambda: any("1 invocations were not captured" in s for s in said), "the notice")
        wait_until(lambda: any("2 captured invocations wait" in s for s in said), "the failure")
        s3.is_full = False
        wait_until(lambda: s3.records, "the retry")
        offer(on, b"4")
    assert [each["captureData"]["endpointOutput"]["data"][0] for each in s3.records] == [*"124"]
