"""Each asynchronous call that `serve` accepted gets one outcome, however it ends."""

import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from sagedock import Endpoint
from sagedock.platform.endpoints import async_queue
from sagedock.platform.endpoints.async_calls import AsyncCall, CallStore
from sagedock.storage.s3 import users_storage
from sagedock_contract.errors import UserError
from support.command import sagedock
from support.files import write_tree
from support.hosting import OBEDIENT, Running, plain_server, runtime_client
from support.waiting import wait_until

CALL = AsyncCall(
    id="ours",
    inference_id="theirs",
    location="",
    body=b"\xff\0",
    headers={"Accept": "a/b"},
    seconds=900,
    accepted=1.5,
    expires=61.5,
    output="",
    failure="",
)


@pytest.fixture
def model(runtime, tmp_path):
    return write_tree(tmp_path / "model", OBEDIENT)


@pytest.fixture
def serve(model, tmp_path):
    options = ["--runner=process", "--port=0", f"--async-output={tmp_path}/answers"]
    options.append(f"--env=PATH={plain_server(tmp_path / 'bin')['PATH']}")
    yield lambda: Running(tmp_path, "serve", model, *options)
    sagedock("clean", cwd=tmp_path)


@pytest.mark.parametrize("ending", ["two interrupts", "a kill and serve", "a kill and clean"])
def test_each_call_gets_one_outcome(serve, tmp_path, ending):
    with serve() as first:
        call = runtime_client(first.url).invoke_endpoint_async
        answered = Path(call(EndpointName="a", Body="request.reply(1)")["OutputLocation"])
        wait_until(answered.exists, "the first answer")
        stuck = [call(EndpointName="a", Body=f"wait('{tmp_path}/never')") for _ in range(6)]
        if ending == "two interrupts":
            first.interrupt()
            first.await_log("Stopping")
            first.interrupt()
        else:
            first.process.kill()
        first.wait()
    if ending == "a kill and serve":
        with serve() as second:
            assert second.url
    elif ending == "a kill and clean":
        assert sagedock("clean", cwd=tmp_path).returncode == 0
    failures = {Path(each["FailureLocation"]) for each in stuck}
    assert set((tmp_path / "answers").iterdir()) == {answered, *failures}
    assert not list(first.temp.glob("*/*.json"))


def test_a_failure_that_cannot_be_written_is_tried_again(model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(async_queue, "RETRY_SECONDS", 0.01)
    answers, environment = tmp_path / "answers", plain_server(tmp_path / "bin")
    with Endpoint(model, runner="process", environment=environment, async_output=answers) as served:
        aws = runtime_client(served.url)
        body = f"wait('{tmp_path}/gate'); request.reply(1)"
        failure = Path(aws.invoke_endpoint_async(EndpointName="a", Body=body)["FailureLocation"])
        answers.rmdir()
        write_tree(tmp_path, {"answers": "a file in its place", "gate": ""})
        wait_until(lambda: "not written" in capsys.readouterr().err, "the first try")
        with pytest.raises(aws.exceptions.ValidationError, match="Cannot make"):
            aws.invoke_endpoint_async(EndpointName="a", Body="1")
        answers.unlink()
        wait_until(failure.exists, "the failure")
        aws.close()


@pytest.mark.parametrize("outcome", ["answer", "failure"])
@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_a_call_that_was_killed_after_its_outcome_gets_no_other(request, tmp_path, place, outcome):
    root = f"s3://{request.getfixturevalue('bucket').name}" if place == "bucket" else tmp_path
    call = replace(CALL, output=f"{root}/a.out", failure=f"{root}/a-error.out")
    store = CallStore(tmp_path / "calls", users_storage())
    store.add(call)
    assert (store.remove_if_settled(call), store.load()) == (False, [call])
    shutil.copytree(store.folder, tmp_path / "before")
    store.answer(call, io.BytesIO(), "a/b") if outcome == "answer" else store.fail(call, "No")
    assert store.load() == []
    store = CallStore(tmp_path / "before", store.storage)
    assert (store.remove_if_settled(call), store.load()) == (True, [])


def test_another_object_of_its_name_is_not_a_calls_answer(bucket, tmp_path):
    bucket.put_object(Key="a.out", Body="another's")
    call = replace(CALL, output=f"s3://{bucket.name}/a.out", failure=f"s3://{bucket.name}/b.out")
    assert not CallStore(tmp_path, users_storage()).remove_if_settled(call)


def test_a_call_of_a_newer_format_is_refused(tmp_path):
    store = CallStore(tmp_path, users_storage())
    store.add(CALL)
    path = tmp_path / "ours.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(UserError, match="newer"):
        store.load()
