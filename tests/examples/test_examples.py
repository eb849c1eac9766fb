"""The commands in each example's README, run with a wheel that is installed outside the checkout.

They download real models, and share one cache that starts empty.
"""

import json
import re

import boto3
import pytest

from support.containers import CHECKOUT, Container
from support.installation import run

pytestmark = pytest.mark.slow

EXAMPLES = CHECKOUT / "examples"


@pytest.fixture
def folder(request, tmp_path):
    """The copy of the example that the test is named after."""
    return tmp_path / "examples" / request.node.name.removeprefix("test_").replace("_", "-")


def following(user, folder):
    return user.following(f"examples/{folder.name}/README.md", folder.parents[1], folder)


def test_each_example_has_a_test_here():
    found = {readme.parent.name.replace("-", "_") for readme in EXAMPLES.glob("*/README.md")}
    assert len(found) >= 4
    assert {f"test_{name}" for name in found} <= set(globals())


def test_regression(user, folder):
    with following(user, folder) as printed:
        assert json.loads(*printed["invoke"]) == [[pytest.approx(5, abs=0.3)]]
    packed = run("tar", "-tzf", folder / "model.tar.gz").split()
    assert {"model.pth", "code/inference.py", "code/model.py"} <= set(packed)


def test_text_classifier(user, folder, pytorch_inference_image):
    with following(user, folder) as printed:
        before, after = map(json.loads, printed["invoke"])
    assert before["label"] in ("account", "billing", "delivery")
    assert after == {"label": "unsure", "score": before["score"]}
    assert "requirements" in printed["check"][0].lower()
    lines = map(json.loads, (folder / "labels/new.jsonl.out").read_text().splitlines())
    labels = {line["id"]: line["SageMakerOutput"]["label"] for line in lines}
    assert labels == {"t-101": "billing", "t-102": "delivery", "t-103": "account"}
    assert user.installations_of("transformers") == 1

    model = folder / "model"
    model.mkdir()
    run("tar", "-xzf", folder / "model.tar.gz", "-C", model)
    [question] = set(re.findall(r"--data '(.*)'", (folder / "README.md").read_text()))
    options = ["--network=none", f"--volume={model}:/opt/ml/model:ro"]
    with Container(pytorch_inference_image, "serve", options) as container:
        retrying = ["--fail", "--retry", "300", "--retry-delay", "1", "--retry-all-errors"]
        container.exec("curl", *retrying, "localhost:8080/ping")
        answer = container.exec("curl", "--json", question, "localhost:8080/invocations")
    assert json.loads(answer) == after


def test_streaming(user, folder):
    with following(user, folder) as printed:
        [request] = re.findall(r"--data '(.*)'", (folder / "README.md").read_text())
        runtime = boto3.client("sagemaker-runtime", endpoint_url=user.url)
        reply = runtime.invoke_endpoint_with_response_stream(EndpointName="any", Body=request)
        pieces = [event["PayloadPart"]["Bytes"].decode() for event in reply["Body"]]
    assert len(pieces) > 1
    assert ["".join(pieces)] == printed["invoke"]
    assert len(printed["invoke"][0].split()) >= 5
    # Its pins are the text classifier's, so whichever ran first installed them for both.
    assert user.installations_of("transformers") == 1


def test_model_store(user, folder):
    with following(user, folder) as printed:
        answers = list(map(json.loads, printed["invoke"]))
    assert [answer["model"] for answer in answers] == ["resnet18.a1_in1k", "resnet50.a1_in1k"]
    assert all("clock" in answer["label"] for answer in answers)
    assert user.installations_of("timm") == 1


def test_pipeline(user, folder):
    with following(user, folder) as printed:
        first, second = printed["up"]
    for version, (text, note) in enumerate(((first, ""), (second, "(cached)")), 1):
        for step in ("Prepare", "Tune", "Evaluate"):
            assert f"{step}: Succeeded {note}\n" in text
        assert int(re.search(rf"Version {version} gets (\d+) of 114", text)[1]) >= 104
