"""Each row has one set of tiny models and one endpoint, since importing transformers is slow."""

import pytest

from sagedock.images.prefix import ensure_prefix
from support import tiny_transformers
from support.endpoints import LocalEndpoint
from support.selection import sample

ROWS = sample(["current", "4.49", "4.37", "4.26"], "current")


@pytest.fixture(scope="session", params=ROWS)
def row(request):
    return request.param


@pytest.fixture(scope="session")
def runtime(row):
    return ensure_prefix("huggingface", version=None if row == "current" else row)


@pytest.fixture(scope="session")
def models(runtime, tmp_path_factory):
    return tiny_transformers.build(runtime, tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def endpoint(runtime, tmp_path_factory):
    # A multi-model endpoint ignores HF_MODEL_ID.
    env = {"SAGEMAKER_MULTI_MODEL": "true", "HF_MODEL_ID": "no/model", "HF_HUB_OFFLINE": 1}
    base = tmp_path_factory.mktemp("huggingface")
    with LocalEndpoint(runtime, base, env | {"OMP_NUM_THREADS": 1}) as shared:
        yield shared.ready()


@pytest.fixture(scope="session")
def files_of(models):
    """files_of(name, script) gives a tiny model's files."""

    def read(name, script=None):
        files = {path.name: path.read_bytes() for path in (models / name).iterdir()}
        return files | ({"code/inference.py": script} if script else {})

    return read
