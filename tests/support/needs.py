"""A test that lacks something is skipped on a laptop, and fails in CI."""

import os

import pytest


def need(condition, reason):
    if condition:
        return
    if os.environ.get("SAGEDOCK_TEST_SKIP_NOTHING"):
        pytest.fail(f"nothing may be skipped here: {reason}", pytrace=False)
    pytest.skip(reason)
