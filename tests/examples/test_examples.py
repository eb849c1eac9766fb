"""The commands in each example's README, run with a wheel that is installed outside the checkout.

They download real models, and share one cache that starts empty.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import boto3
import pytest

from support.containers import CHECKOUT, Container
from support.installation import install, run, wheel
from support.sdk import launcher_variables
from support.waiting import wait_until

pytestmark = pytest.mark.slow

EXAMPLES = CHECKOUT / "examples"
RUN_AN_IMAGE = ("train", "check", "serve", "transform", "pack")


class User:
    """Types a README's commands, adding only a free port, variables and a log of what pip does."""

    def __init__(self, folder):
        self.sagedock = install(wheel, folder) / "sagedock"
        self.environment = {"SAGEDOCK_RUN_CACHE_DIR": str(folder / "cache")}
        self.pip_log = folder / "pip/log"
        self.pip_log.parent.mkdir()
        self.pip_log.touch()
        self.options = [f"--env={name}" for name in os.environ if name.startswith("HF_HUB_")]
        self.options += [f"--volume={self.pip_log.parent}:/pip", "--env=PIP_LOG=/pip/log"]
        self.url = None

    def installations_of(self, package):
        return len(re.findall(rf"Successfully installed .*\b{package}-", self.pip_log.read_text()))

    @contextmanager
    def following(self, example, folder):
        """Gives what the commands printed, by their names. The endpoint lasts for the block."""
        ignore = shutil.ignore_patterns("sagedock-jobs", "labels", "*.tar.gz")
        shutil.copytree(EXAMPLES / example, folder, ignore=ignore, dirs_exist_ok=True)
        blocks = re.findall(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
        printed = {}
        with ExitStack() as stack:
            for line in "".join(blocks).splitlines():
                words = shlex.split(line, comments=True)
                name = words[1] if words[0] == "sagedock" else words[0]
                words[0] = self.sagedock if words[0] == "sagedock" else words[0]
                words += self.options if name in RUN_AN_IMAGE else []
                words += [f"--url={self.url}"] if name == "invoke" else []
                settings = {"cwd": folder, "env": os.environ | self.environment, "text": True}
                if name == "serve":
                    log = folder / "serve.log"
                    self.url = stack.enter_context(serving(words, log, settings))
                else:
                    done = subprocess.run(words, capture_output=True, **settings)
                    print("$", line, "\n", done.stdout, done.stderr)  # shown if the test fails
                    assert done.returncode == 0
                    printed.setdefault(name, []).append(done.stdout)
            yield printed


@contextmanager
def serving(words, log, settings):
    def address():
        assert process.poll() is None
        return re.search(r"Ready at (\S+)", log.read_text())

    with log.open("w") as file:
        process = subprocess.Popen([*words, "--port=0"], stdout=file, stderr=file, **settings)
    try:
        yield wait_until(address, "the endpoint", seconds=600)[1]
    finally:
        process.send_signal(signal.SIGTERM)
        code = process.wait(120)
        print(log.read_text())
    assert code == 0


@pytest.fixture(scope="module")
def user(tmp_path_factory, pytorch_training_image, pytorch_inference_image):
    return User(tmp_path_factory.mktemp("user"))


def test_each_example_has_a_test_here():
    found = {readme.parent.name.replace("-", "_") for readme in EXAMPLES.glob("*/README.md")}
    assert len(found) >= 4
    assert {f"test_{name}" for name in found} <= set(globals())


def test_regression(user, tmp_path):
    with user.following("regression", tmp_path) as printed:
        assert json.loads(*printed["invoke"]) == [[pytest.approx(5, abs=0.3)]]
    packed = run("tar", "-tzf", tmp_path / "model.tar.gz").split()
    assert {"model.pth", "code/inference.py", "code/model.py"} <= set(packed)


def test_text_classifier(user, tmp_path, pytorch_inference_image):
    with user.following("text-classifier", tmp_path) as printed:
        before, after = map(json.loads, printed["invoke"])
    assert before["label"] in ("account", "billing", "delivery")
    assert after == {"label": "unsure", "score": before["score"]}
    assert "requirements" in printed["check"][0].lower()
    lines = map(json.loads, (tmp_path / "labels/new.jsonl.out").read_text().splitlines())
    labels = {line["id"]: line["SageMakerOutput"]["label"] for line in lines}
    assert labels == {"t-101": "billing", "t-102": "delivery", "t-103": "account"}
    assert user.installations_of("transformers") == 1

    model = tmp_path / "model"
    model.mkdir()
    run("tar", "-xzf", tmp_path / "model.tar.gz", "-C", model)
    [question] = set(re.findall(r"--data '(.*)'", (tmp_path / "README.md").read_text()))
    options = ["--network=none", f"--volume={model}:/opt/ml/model:ro"]
    with Container(pytorch_inference_image, "serve", options) as container:
        retrying = ["--fail", "--retry", "300", "--retry-delay", "1", "--retry-all-errors"]
        container.exec("curl", *retrying, "localhost:8080/ping")
        answer = container.exec("curl", "--json", question, "localhost:8080/invocations")
    assert json.loads(answer) == after


def test_streaming(user, tmp_path):
    with user.following("streaming", tmp_path) as printed:
        [request] = re.findall(r"--data '(.*)'", (tmp_path / "README.md").read_text())
        runtime = boto3.client("sagemaker-runtime", endpoint_url=user.url)
        reply = runtime.invoke_endpoint_with_response_stream(EndpointName="any", Body=request)
        pieces = [event["PayloadPart"]["Bytes"].decode() for event in reply["Body"]]
    assert len(pieces) > 1
    assert ["".join(pieces)] == printed["invoke"]
    assert len(printed["invoke"][0].split()) >= 5
    # Its pins are the text classifier's, so whichever ran first installed them for both.
    assert user.installations_of("transformers") == 1


def test_model_store(user, tmp_path):
    with user.following("model-store", tmp_path) as printed:
        answers = list(map(json.loads, printed["invoke"]))
    assert [answer["model"] for answer in answers] == ["resnet18.a1_in1k", "resnet50.a1_in1k"]
    assert all("clock" in answer["label"] for answer in answers)
    assert user.installations_of("timm") == 1


def test_pipeline(user, tmp_path, monkeypatch):
    for name, value in launcher_variables("v2", tmp_path / "bin").items():
        monkeypatch.setenv(name, value)
    with user.following("pipeline", tmp_path) as printed:
        first, second = printed["up"]
    for version, (text, note) in enumerate(((first, ""), (second, "(cached)")), 1):
        for step in ("Prepare", "Tune", "Evaluate"):
            assert f"{step}: Succeeded {note}\n" in text
        assert int(re.search(rf"Version {version} gets (\d+) of 114", text)[1]) >= 104
