"""A job with train.py and inference.py side by side, through check, serve and transform."""

import subprocess

import pytest

from sagedock import Endpoint, UserError
from sagedock.containers import client
from support.checks import assert_row, checked
from support.command import SAGEDOCK, sagedock
from support.files import write_tree
from support.hosting import Running, saying
from support.selection import sample_runners
from support.waiting import wait_until

pytestmark = pytest.mark.slow

TRAIN = "import os; open(os.environ['SM_MODEL_DIR'] + '/word.txt', 'w').write('trained')"
HANDLER = """
    from helper import ending
    def model_fn(folder): return open(folder + "/word.txt").read()
    def transform_fn(word, *_): return (word + ending).encode(), "text/plain"
"""
SOURCE = {"train.py": TRAIN, "inference.py": HANDLER, "helper.py": "ending = '!'"}


@pytest.fixture(scope="module")
def job(runtime, tmp_path_factory):
    folder = write_tree(tmp_path_factory.mktemp("project") / "src", SOURCE).parent
    done = sagedock("train", "src", "--name=first", "--runner=process", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "sagedock-jobs/first"


def ask(url):
    return client.invoke(url, b"1", "application/json", None, None)


def test_check_uses_the_jobs_source(job):
    rows = checked(job, "--runner=process", "--data=1")
    assert_row(rows["code"], "pass", "inference.py", "sagedock pack")
    assert_row(rows["request"], "pass", "trained!")


def test_transform_uses_the_source_of_a_job_in_s3(job, bucket, tmp_path):
    for path in filter(lambda path: path.is_file(), job.rglob("*")):
        bucket.upload_file(path, f"first/{path.relative_to(job)}")
    inputs = write_tree(tmp_path / "in", {"a.json": "1"})
    done = sagedock("transform", f"s3://{bucket.name}/first", inputs, tmp_path, "--runner=process")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "a.json.out").read_text() == "trained!"


def test_serve_uses_the_jobs_source(job):
    with Endpoint(job, runner="process") as endpoint:
        assert endpoint.invoke("1").body == b"trained!"


@sample_runners
def test_an_edit_is_reloaded_in_the_same_container(job, runner, tmp_path):
    code = write_tree(tmp_path / "src", SOURCE | {"requirements.txt": "numpy"})
    gates = write_tree(tmp_path / "gates", {})
    options = (f"--code={code}", "--reload", "--port=0", f"--runner={runner}", f"--volume={gates}")
    with Running(tmp_path, "serve", job, *options) as running:
        assert ask(running.url).body == b"trained!"
        assert "installing what requirements.txt" in running.log()
        for ending in "123":
            write_tree(code, {"helper.py": f"ending = '{ending}'"})
            assert ask(running.url).body == f"trained{ending}".encode()

        write_tree(code, {"helper.py": "raise ValueError('bad edit')"})
        running.await_log("bad edit.*start again when its files next change")
        assert (ask(running.url).status, b"bad edit" in ask(running.url).body) == (503, True)

        pause = f"while not os.path.exists('{gates}/go'): time.sleep(0.01)"
        write_tree(code, {"helper.py": f"import os, time\n{pause}\nending = '?'"})
        models = f"{running.url}/models"
        wait_until(lambda: client.request("GET", models).json()["loading"], "the reload")
        command = [*SAGEDOCK, "invoke", f"--url={running.url}", "--data=1"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as caller:
            assert caller.stderr.readline() == b"sagedock: Waiting for the reload\n"
            (gates / "go").touch()
            assert caller.stdout.read() == b"trained?"
        assert "A request waits for the reload" in running.log()
        # A new container would count from nothing.
        metrics = client.request("GET", f"{running.url}/metrics").body.decode()
        assert any('"200"' in line and line.endswith(" 5.0") for line in metrics.splitlines()), (
            metrics
        )


def test_a_first_load_that_fails_is_an_error_even_with_reload(runtime, tmp_path):
    model = write_tree(tmp_path, saying("", "raise ValueError('bad weights')"))
    with (
        pytest.raises(UserError, match="bad weights"),
        Endpoint(model, runner="process", reload=True),
    ):
        pass
