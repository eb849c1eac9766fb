"""Messages between the front and a worker: MessagePack, each prefixed with its length."""

from collections.abc import Iterator

import msgspec

from sagedock_serving.errors import encodable

Headers = list[tuple[bytes, bytes]]
BODILESS = (204, 304)
"""Statuses whose replies end at their headers."""
ZYGOTE_READY = b"\0"
"""What a zygote sends once it is ready. Anything else is an error message."""
GPU_UNUSABLE = 86
"""The exit code of a worker after a CUDA error from which it cannot recover."""
STARTING_OVER = 87
"""The exit code of a worker that finds, during a request, that its model must load otherwise."""
EXECUTOR_PATIENCE = 0.5
"""The share of a request's time limit for which its worker bears with a silent executor."""
ORDINARY_WAY = "served-the-ordinary-way"
"""A file in a model's scratch folder, once its workers may no longer leave the GPU to executors."""
_PREFIX = 4


# Skipping an unknown field would recurse as deep as a damaged frame nests.
class _Message(msgspec.Struct, tag=True, array_like=True, gc=False, forbid_unknown_fields=True):
    pass


class Started(_Message):
    """A new worker's first message."""

    pid: int


class Load(_Message):
    name: str
    path: str
    scratch: str
    """A folder that this model's workers share, and that the front removes."""
    home: str
    """Stands in for a HOME that cannot be written."""
    serial: int
    """Which GPU to use, wrapped around those that the framework sees."""
    threads: int
    first: bool
    """Whether no worker has loaded this model yet."""
    tag: int
    """Marks the worker, and each process that it starts, as this model's."""
    weights: str = ""
    """The root of the container's `WeightFiles`."""


class ZygoteWanted(_Message):
    """A worker's answer to Load, if a derived zygote may serve better. A second Load declines."""

    key: str = ""
    """The same for models whose requirements are. Both fields are empty if it has none."""
    requirements_folder: str = ""


class Derive(_Message):
    """An order, in place of Load, to become a zygote with these requirements."""

    requirements_folder: str
    scratch: str
    home: str
    adopter: int | None


class Import(_Message):
    modules: list[str]
    then_fork: bool
    """Whether a worker's socket follows the answer."""


class Ready(_Message):
    """The answer to a Derive or an Import that succeeded."""


class Loaded(_Message):
    peak_memory: int
    lasting_memory: int
    """What the worker still has to itself, once it has shared its weights."""
    gpus: int
    batch_size: int
    """The most requests that the handler takes at once."""
    workers: int | None
    request_timeout: float
    """Like `workers`, the endpoint's setting unless the model has its own."""
    imported: list[str] = []
    """The modules that a derived zygote could have imported for it, and had not."""
    joins: bool = False
    """Whether its workers wait for the executor, which gains from having many calls at once."""
    uses_executor: bool = False
    hides_gpus: bool = False
    """Whether it leaves the GPU to the executor."""


class LoadFailed(_Message):
    status: int
    message: str


class SetThreads(_Message):
    threads: int


class LendCores(_Message):
    """Idle cores that the worker may use besides its own, until the next LendCores."""

    count: int


class HttpRequest(_Message):
    id: str
    headers: Headers
    body: bytes


class HttpResponse(_Message):
    status: int
    headers: Headers
    body: bytes


class JointBatch(_Message):
    """Requests to run together. A worker gets no more until it has finished all that it has."""

    requests: list[HttpRequest]


class SerialBatch(_Message):
    """Requests to run one by one, up to the first that streams."""

    requests: list[HttpRequest]
    start_by: float
    """Only the first may start later than this, by the monotonic clock that all processes share."""


class Skipped(_Message):
    """A report that the unanswered requests of a serial batch will not be run."""

    start_by: float


class RequestAnswer(_Message):
    id: str
    response: HttpResponse
    streams: bool = False
    """The response's body is the first chunk. Others follow, and then an End."""
    gpu_ran_out: bool = False


class Chunk(_Message):
    id: str
    body: bytes


class End(_Message):
    id: str
    failure: int | None
    gpu_ran_out: bool = False


class ModuleCalls(_Message):
    """The latest calls of optimized modules, by the engine that answered them."""

    counts: dict[str, int]
    batches: list[tuple[int, bool]] = []
    """For each that the executor ran, the calls in its batch and whether that was captured."""


class Cancel(_Message):
    """An order to end a stream whose rest nobody wants."""

    id: str


Order = Load | Derive | Import | SetThreads | LendCores | JointBatch | SerialBatch | Cancel
Progress = RequestAnswer | Chunk | End | Skipped
Report = Started | ZygoteWanted | Ready | Loaded | LoadFailed | ModuleCalls | Progress
Message = Order | Report
_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)


def json_response(status: int, content: object) -> HttpResponse:
    body = msgspec.json.encode(content) + b"\n"
    return HttpResponse(status, [(b"content-type", b"application/json")], body)


def error_response(status: int, message: str, request_id: str) -> HttpResponse:
    return json_response(status, {"error": encodable(message), "requestId": request_id})


def frame(message: Message) -> bytearray:
    data = bytearray(_PREFIX)
    _encoder.encode_into(message, data, _PREFIX)
    data[:_PREFIX] = (len(data) - _PREFIX).to_bytes(_PREFIX, "big")
    return data


class FrameReader:
    """Turns a stream's chunks, however they were cut, back into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Message]:
        buffer = self._buffer
        buffer += chunk
        while len(buffer) >= (end := _PREFIX + int.from_bytes(buffer[:_PREFIX], "big")):
            with memoryview(buffer) as view:
                message = _decoder.decode(view[_PREFIX:end])
            del buffer[:end]
            yield message
