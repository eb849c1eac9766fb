"""A framework whose inputs are not arrays needs an adapter and nothing else."""

import pytest

from sagedock_serving.adapters import Adapter
from sagedock_serving.errors import HttpError
from sagedock_serving.handling.artifact import open_artifact
from sagedock_serving.handling.context import Context, HandlerExchange
from sagedock_serving.protocol import HttpRequest
from sagedock_serving.settings import Settings
from sagedock_serving.worker import batching
from sagedock_serving.worker.functions import FunctionHandler

WORDS = "text/x-words"


class Sorter(Adapter):
    def gpu_count(self):
        return 0

    def start_worker(self, gpu):
        pass

    def load_model(self, folder, named_file):
        return lambda words: sorted(words, key=int)

    def decode(self, body, content_type, file_layout):
        return body.decode().split()

    def predict(self, data, model):
        return model(data)

    def tensor_to_numpy(self, value):
        return value

    def is_misfit(self, error):
        return isinstance(error, ValueError)

    def choose_media_type(self, accepted):
        if WORDS not in accepted:
            raise HttpError(406, "Ask for words.")
        return WORDS

    def encode(self, prediction, media_type):
        return " ".join(prediction).encode()


@pytest.mark.parametrize("hooks", [{}, {"predict_fn": lambda data, model: model(data)}])
def test_its_formats_are_read_and_written_in_a_batch(tmp_path, hooks):
    settings = Settings.from_environment()
    artifact = open_artifact(tmp_path, tmp_path / "scratch", settings)
    context = Context("model", artifact, None, 4, {})
    handler = FunctionHandler(hooks, artifact, context, Sorter(), settings)
    requests = [(b"3 1 2", WORDS), (b"9 8", WORDS), (b"1", "text/csv"), (b"x", WORDS)]
    exchanges = [
        HandlerExchange(HttpRequest(str(number), [(b"accept", accept.encode())], body))
        for number, (body, accept) in enumerate(requests)
    ]
    outcomes = dict(batching.run(handler, exchanges, context))
    first, second, unacceptable, misfit = map(outcomes.get, exchanges)
    assert (first, second, unacceptable.status) == (b"1 2 3", b"8 9", 406)
    assert exchanges[0].response_headers == {"content-type": WORDS}
    assert isinstance(misfit, ValueError) if hooks else misfit.status == 400
