"""The variables that AWS's containers defined."""

import pytest

from sagedock_serving.settings import MIB, Settings, ignored_variables


@pytest.mark.parametrize(
    ("variables", "field", "value"),
    [
        ({"TS_MIN_WORKERS": "3"}, "workers", 3),
        ({"TS_MIN_WORKERS": "3", "MODEL_SERVER_WORKERS": "2"}, "workers", 2),
        ({"TS_RESPONSE_TIMEOUT": "9"}, "request_timeout", 9),
        ({"MODEL_SERVER_TIMEOUT": "9", "MODEL_SERVER_TIMEOUT_SECONDS": "8"}, "request_timeout", 8),
        ({"MAX_PAYLOAD_IN_MB": "0"}, "max_payload", 2047 * MIB),
        ({}, "max_payload", 25 * MIB),
        ({}, "transform_payload", 6 * MIB),
        ({"MAX_PAYLOAD_IN_MB": "1"}, "max_response", 25 * MIB),
        ({"MAX_PAYLOAD_IN_MB": "50"}, "max_response", 50 * MIB),
        ({"MAX_PAYLOAD_IN_MB": "1", "BATCH": "true"}, "max_response", 2047 * MIB),
        ({"BATCH": "true"}, "request_timeout", 600),
        ({"NGINX_PROXY_READ_TIMEOUT_SECONDS": "90"}, "request_timeout", 90),
        ({"TFS_MAX_BATCH_SIZE": "5"}, "batch_size", 1),
        ({"TFS_ENABLE_BATCHING": "true"}, "batch_size", 8),
        ({"TFS_ENABLE_BATCHING": "true", "TFS_MAX_BATCH_SIZE": "5"}, "batch_size", 5),
        ({"TFS_ENABLE_BATCHING": "true", "TFS_MAX_ENQUEUED_BATCHES": "3"}, "max_queued", 24),
        ({"CONTAINER_LOG_LEVEL": "30"}, "log_level", 30),
        ({"CONTAINER_LOG_LEVEL": "debug"}, "log_level", 10),
    ],
)
def test_awss_settings_keep_their_meaning(monkeypatch, variables, field, value):
    for name, text in variables.items():
        monkeypatch.setenv(f"SAGEMAKER_{name}", text)
    assert getattr(Settings.from_environment(), field) == value


def test_the_tensorflow_containers_timeout_is_honoured(monkeypatch):
    monkeypatch.setenv("SAGEMAKER_GUNICORN_TIMEOUT_SECONDS", "300")
    assert Settings.from_environment().request_timeout == 300


@pytest.mark.parametrize(
    ("name", "text", "field", "value"),
    [
        ("TS_MAX_REQUEST_SIZE", "100000000", "max_payload", 10**8),
        ("TS_MAX_RESPONSE_SIZE", "2147483647", "max_response", 2047 * MIB),
        ("TS_DEFAULT_RESPONSE_TIMEOUT", "1000", "request_timeout", 1000),
        ("TS_DEFAULT_WORKERS_PER_MODEL", "3", "workers", 3),
        ("OMP_NUM_THREADS", "4,2", "threads", 4),
        ("OMP_NUM_THREADS", " 3, 2, 1", "threads", 3),
    ],
)
def test_torchserves_and_openmps_own_settings(monkeypatch, name, text, field, value):
    monkeypatch.setenv(name, text)
    settings = Settings.from_environment()
    assert (getattr(settings, field), ignored_variables(settings)) == (value, [])


def test_what_only_awss_servers_read_is_named(monkeypatch):
    ignored = [
        "MMS_JOB_QUEUE_SIZE",
        "SAGEMAKER_GUNICORN_WORKERS",
        "SAGEMAKER_MODEL_SERVER_VMARGS",
        "SAGEMAKER_TFS_INSTANCE_COUNT",
        "SAGEMAKER_TS_MAX_BATCH_DELAY",
        "TS_JOB_QUEUE_SIZE",
    ]
    for name in (*ignored, "SAGEMAKER_TS_BATCH_SIZE", "SAGEMAKER_REGION"):
        monkeypatch.setenv(name, "2")
    assert ignored_variables(Settings.from_environment()) == ignored
