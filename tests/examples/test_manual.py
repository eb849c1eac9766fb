"""The commands of the README, the tutorial, the guides and the examples, as they are typed.

One user types them all, with a wheel that is installed outside the checkout and a cache that
starts empty. Some download real models.
"""

import json
import re
import shutil

import boto3
import pytest

from support.containers import CHECKOUT, Container, docker
from support.installation import run
from support.service import BUCKET, ROLE, Up
from support.user import User

pytestmark = pytest.mark.slow

FIVE = pytest.approx(5, abs=0.3)


@pytest.fixture(scope="module")
def user(tmp_path_factory, runtime, pytorch_training_image, pytorch_inference_image):
    return User(tmp_path_factory.mktemp("user"), runtime.bin / "aws")


@pytest.fixture
def folder(request, tmp_path):
    """The copy of the example that the test is named after."""
    return tmp_path / "examples" / request.node.name.removeprefix("test_").replace("_", "-")


@pytest.fixture(scope="module")
def huggingface_image(image_of):
    image_of("huggingface", "training")
    return image_of("huggingface", "inference")


@pytest.fixture(scope="module")
def text_classifier(user, tmp_path_factory, huggingface_image):
    """The example's folder after its commands, and what they printed."""
    folder = tmp_path_factory.mktemp("text") / "examples/text-classifier"
    with following(user, folder) as printed:
        return folder, printed


def following(user, folder):
    return user.following(f"examples/{folder.name}/README.md", folder.parents[1], folder)


def typed_in(example, command):
    """A slow command that a page may leave out, because this example has it too."""
    assert command in (CHECKOUT / "examples" / example / "README.md").read_text().splitlines()
    return command


def test_each_guide_and_example_has_a_test_here():
    guides = {page.stem for page in CHECKOUT.glob("docs/*.md")} - {"index", "architecture"}
    examples = {page.parent.name for page in CHECKOUT.glob("examples/*/README.md")}
    assert len(examples) >= 4
    assert {f"test_{name.replace('-', '_')}" for name in guides | examples} <= set(globals())


@pytest.mark.rarely_changed
def test_readme(user, tmp_path):
    pipeline = typed_in("pipeline", "sagedock up -- python pipeline.py")
    with user.following("README.md", tmp_path, without=pipeline) as printed:
        [demo] = printed["make"]
    shutil.rmtree(CHECKOUT / re.search(r"sagedock-jobs/demo-\S+", demo)[0])
    one_epoch, defaults = map(float, re.findall(r"tar.gz +([\d.]+)%", demo))
    assert one_epoch > 85
    assert defaults >= 90
    assert json.loads(*printed["curl"]) == [[FIVE]]


def test_tutorial(user, tmp_path):
    with user.following("docs/tutorial.md", tmp_path) as printed:
        before, after = printed["invoke"]
    assert re.findall(r"(?m)^(short|long)", *printed["jobs"]) == ["long", "short"]
    assert (json.loads(before), after) == ([[FIVE]], "The long side is 5\n")
    assert list(map(float, printed["cat"][-1].split())) == [FIVE, pytest.approx(1.4, abs=0.4)]
    assert "The long side is 5" in printed["check"][0]


@pytest.mark.rarely_changed
def test_migrate(user, tmp_path):
    with user.following("docs/migrate.md", tmp_path) as printed:
        assert re.search(r"PASS +request +200", *printed["check"])


@pytest.mark.rarely_changed
def test_many_models(user, tmp_path):
    with user.following("docs/many-models.md", tmp_path) as printed:
        rough, exact = map(json.loads, printed["invoke"])
    assert rough != exact == [[FIVE]]
    assert "rough.tar.gz: evicted" in (tmp_path / "serve.log").read_text()


@pytest.mark.rarely_changed
def test_optimize(user, tmp_path, text_classifier):
    training = "sagedock train src --framework huggingface --name tickets --channel train=data"
    typed_in("text-classifier", training)
    jobs = text_classifier[0] / "sagedock-jobs"
    shutil.copytree(jobs, tmp_path / "examples/text-classifier/sagedock-jobs")
    with user.following("docs/optimize.md", tmp_path, without=training) as printed:
        assert json.loads(*printed["invoke"])["label"] == "delivery"
    assert re.search(r"onnxruntime +[\d.]+ ms", *printed["optimize"])


@pytest.mark.rarely_changed
def test_huggingface(user, tmp_path, huggingface_image):
    with user.following("docs/huggingface.md", tmp_path) as printed:
        assert [each["label"] for each in json.loads(*printed["invoke"])] == [
            "POSITIVE",
            "NEGATIVE",
        ]
    assert json.loads((tmp_path / "moods/days.jsonl.out").read_text())[0]["label"] == "NEGATIVE"
    assert re.search(r"PASS +request +200.*POSITIVE", *printed["check"])


@pytest.mark.rarely_changed
def test_offline(user, tmp_path):
    with user.following("docs/offline.md", tmp_path) as printed:
        assert json.loads(re.search(r"Answer: (.*)", *printed["up"])[1]) == [[FIVE]]


@pytest.mark.rarely_changed
def test_troubleshooting(user, tmp_path):
    own_cache = {"SAGEDOCK_RUN_CACHE_DIR": str(tmp_path / "cache")}  # since the page clears it
    with user.following("docs/troubleshooting.md", tmp_path, **own_cache) as printed:
        assert re.search(r"PASS +request +200", *printed["check"])


@pytest.mark.rarely_changed
def test_aws(user, tmp_path, ecr, request):
    baked = [f"sagedock/tabular-{role}:triangles" for role in ("training", "inference")]
    request.addfinalizer(lambda: docker("rmi", *baked, check=False))
    with Up(tmp_path) as up:
        account = {"AWS_ENDPOINT_URL_ECR": f"http://{ecr.host}", "BUCKET": BUCKET, "ROLE": ROLE}
        with user.following("docs/aws.md", tmp_path, **up.variables, **account) as printed:
            assert json.loads(printed["python"][-1]) == [FIVE]
        assert "triangles" in ecr.tags("sagedock/tabular-inference")
        assert up.sagemaker.list_models()["Models"] == []
        log = "\n".join(up.lines("TrainingJobs"))
    assert "| mean" in log
    assert "installing" not in log.lower()


@pytest.mark.rarely_changed
def test_regression(user, folder):
    with following(user, folder) as printed:
        assert json.loads(*printed["invoke"]) == [[FIVE]]
    packed = run("tar", "-tzf", folder / "model.tar.gz").split()
    assert {"model.pth", "code/inference.py", "code/model.py"} <= set(packed)


@pytest.mark.rarely_changed
def test_text_classifier(user, text_classifier, huggingface_image):
    folder, printed = text_classifier
    before, after = map(json.loads, printed["invoke"])
    assert before["label"] in ("account", "billing", "delivery")
    assert after == {"label": "unsure", "score": before["score"]}
    assert re.search(r"PASS +request +200", *printed["check"])
    lines = map(json.loads, (folder / "labels/new.jsonl.out").read_text().splitlines())
    labels = {line["id"]: line["SageMakerOutput"]["label"] for line in lines}
    assert labels == {"t-101": "billing", "t-102": "delivery", "t-103": "account"}

    model = folder / "model"
    model.mkdir()
    run("tar", "-xzf", folder / "model.tar.gz", "-C", model)
    [question] = set(re.findall(r"--data '(.*)'", (folder / "README.md").read_text()))
    options = ["--network=none", f"--volume={model}:/opt/ml/model:ro"]
    with Container(huggingface_image, "serve", options) as container:
        retrying = ["--fail", "--retry", "300", "--retry-delay", "1", "--retry-all-errors"]
        container.exec("curl", *retrying, "localhost:8080/ping")
        answer = container.exec("curl", "--json", question, "localhost:8080/invocations")
    assert json.loads(answer) == after


@pytest.mark.rarely_changed
def test_streaming(user, folder, huggingface_image):
    with following(user, folder) as printed:
        [request] = re.findall(r"--data '(.*)'", (folder / "README.md").read_text())
        runtime = boto3.client("sagemaker-runtime", endpoint_url=user.url)
        reply = runtime.invoke_endpoint_with_response_stream(EndpointName="any", Body=request)
        pieces = [event["PayloadPart"]["Bytes"].decode() for event in reply["Body"]]
    assert len(pieces) > 1
    assert ["".join(pieces)] == printed["invoke"]
    assert len(printed["invoke"][0].split()) >= 5


@pytest.mark.rarely_changed
def test_model_store(user, folder):
    with following(user, folder) as printed:
        answers = list(map(json.loads, printed["invoke"]))
    assert [answer["model"] for answer in answers] == ["resnet18.a1_in1k", "resnet50.a1_in1k"]
    assert all("clock" in answer["label"] for answer in answers)
    assert user.installations_of("timm") == 1


@pytest.mark.rarely_changed
def test_pipeline(user, folder):
    with following(user, folder) as printed:
        first, second = printed["up"]
    for version, (text, note) in enumerate(((first, ""), (second, "(cached)")), 1):
        for step in ("Prepare", "Tune", "Evaluate"):
            assert f"{step}: Succeeded {note}\n" in text
        assert int(re.search(rf"Version {version} gets (\d+) of 114", text)[1]) >= 104
