"""Who is measured, and with which settings."""

from dataclasses import dataclass, field

from benchmarks.serving.containers import PACKAGE_ROOT, program

PEERS = "/opt/peers"
BATCH_SIZE, BATCH_DELAY_MS = "8", "1"


@dataclass(frozen=True)
class Server:
    """In settings, {port} and {spare[N]} stand for free ports, and {cores} for how many it has."""

    title: str
    command: list[str]
    settings: dict[str, str] = field(default_factory=dict)
    ours: bool = False
    needs_peers: bool = False
    has_jvm: bool = False


_OURS = {"SAGEDOCK_BIND_ADDRESS": "127.0.0.1", "SAGEMAKER_BIND_TO_PORT": "{port}"}
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# With no SAGEDOCK_HOME, the toolkits would find and import our stand-ins for other packages.
PEER_SETTINGS = {"PYTHONPATH": f"{PEERS}/python:{PACKAGE_ROOT}", "SAGEDOCK_HOME": "/nonexistent"}
_AWS_STOCK = PEER_SETTINGS | {
    "PATH": f"{PEERS}/python/bin:/opt/python/bin:/usr/bin:/bin",
    "JAVA_HOME": f"{PEERS}/java",
    "TS_INFERENCE_ADDRESS": "http://127.0.0.1:{port}",
    "TS_MANAGEMENT_ADDRESS": "http://127.0.0.1:{port}",
    "TS_METRICS_ADDRESS": "http://127.0.0.1:{spare[0]}",
    "TS_GRPC_INFERENCE_PORT": "{spare[1]}",
    "TS_GRPC_MANAGEMENT_PORT": "{spare[2]}",
    # The toolkit means to set this, but runs two lines of its file together.
    "TS_ENABLE_MODEL_API": "true",
    # A process that runs once a minute. After each pause it would be overdue, and run in a round.
    "TS_DISABLE_SYSTEM_METRICS": "true",
}
_TUNED = _ONE_THREAD | {"LOG_LEVEL": "warn"}
_AWS_TUNED = _AWS_STOCK | _TUNED
_AWS_BATCH = _AWS_TUNED | {
    "SAGEMAKER_TS_BATCH_SIZE": BATCH_SIZE,
    "SAGEMAKER_TS_MAX_BATCH_DELAY": BATCH_DELAY_MS,
    "SAGEMAKER_TS_MIN_WORKERS": "{cores}",
    "SAGEMAKER_TS_MAX_WORKERS": "{cores}",
}
_HUGGING_FACE_STOCK = PEER_SETTINGS | {
    "PYTHONPATH": f"{PEERS}/huggingface:{PACKAGE_ROOT}",
    "PATH": f"{PEERS}/huggingface/bin:/opt/python/bin:/usr/bin:/bin",
    "JAVA_HOME": f"{PEERS}/java",
    "MMS_INFERENCE_ADDRESS": "http://127.0.0.1:{port}",
    "MMS_MANAGEMENT_ADDRESS": "http://127.0.0.1:{port}",
    "MMS_METRIC_TIME_INTERVAL": "1000",  # minutes between runs of the same process as above
    "SAGEMAKER_MODEL_SERVER_WORKERS": "{cores}",
}
_HUGGING_FACE_TUNED = _HUGGING_FACE_STOCK | _TUNED | {"TOKENIZERS_PARALLELISM": "false"}
_MOSEC = {
    **PEER_SETTINGS,
    **_ONE_THREAD,
    "PYTHONUSERBASE": f"{PEERS}/python",  # where it looks for its Rust program
    "MOSEC_ADDRESS": "127.0.0.1",
    "MOSEC_PORT": "{port}",
    "MOSEC_TIMEOUT": "60000",
}
_MOSEC_BATCH = _MOSEC | {"BATCH_SIZE": BATCH_SIZE, "BATCH_DELAY_MS": BATCH_DELAY_MS}
_FLOOR = _ONE_THREAD | {"PYTHONPATH": PACKAGE_ROOT, "PORT": "{port}"}


def _aws(title: str, settings: dict[str, str]) -> Server:
    return Server(title, program("aws_server"), settings, needs_peers=True, has_jvm=True)


def _hugging_face(title: str, settings: dict[str, str]) -> Server:
    return Server(title, program("huggingface_server"), settings, needs_peers=True, has_jvm=True)


def _mosec(title: str, settings: dict[str, str]) -> Server:
    return Server(title, program("mosec_server"), settings, needs_peers=True)


HUGGING_FACE = {
    "huggingface-stock": _hugging_face("Hugging Face, stock", _HUGGING_FACE_STOCK),
    "huggingface-tuned": _hugging_face("Hugging Face, tuned", _HUGGING_FACE_TUNED),
}
SERVERS = {
    "sagedock": Server("sagedock", ["serve"], _OURS, ours=True),
    "sagedock-batch": Server(
        "sagedock, batching", ["serve"], _OURS | {"SAGEMAKER_TS_BATCH_SIZE": BATCH_SIZE}, ours=True
    ),
    "sagedock-optimized": Server("sagedock, optimized", ["serve"], _OURS, ours=True),
    "aws-stock": _aws("AWS, stock", _AWS_STOCK),
    "aws-tuned": _aws("AWS, tuned", _AWS_TUNED),
    "aws-batch": _aws("AWS, tuned, batching", _AWS_BATCH),
    **HUGGING_FACE,
    "mosec": _mosec("mosec", _MOSEC),
    "mosec-batch": _mosec("mosec, batching", _MOSEC_BATCH),
    "mosec-converted": _mosec("mosec, hand-converted", _MOSEC),
    "mosec-rewritten": Server(
        "mosec, rewritten", program("mosec_rewritten"), _MOSEC_BATCH, needs_peers=True
    ),
    "floor": Server("The floor", program("floor"), _FLOOR),
}


def title(name: str) -> str:
    """A series that is not a server's is named by its title."""
    return SERVERS[name].title if name in SERVERS else name
