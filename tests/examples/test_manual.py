"""The commands of the README, the tutorial and the guides, as they are typed."""

import json
import re
import shutil

import pytest

from support.containers import CHECKOUT, docker
from support.service import BUCKET, ROLE, Up

pytestmark = pytest.mark.slow

FIVE = pytest.approx(5, abs=0.3)


def test_each_guide_has_a_test_here():
    pages = {page.stem.replace("-", "_") for page in CHECKOUT.glob("docs/*.md")} - {"index"}
    assert {f"test_{name}" for name in pages} <= set(globals())


def test_readme(user, tmp_path):
    with user.following("README.md", tmp_path) as printed:
        [demo] = printed["make"]
    shutil.rmtree(CHECKOUT / re.search(r"sagedock-jobs/demo-\S+", demo)[0])
    assert [float(score) > 85 for score in re.findall(r"tar.gz +([\d.]+)%", demo)] == [True] * 2
    assert json.loads(*printed["curl"]) == [[FIVE]]
    assert "test rows right" in printed["up"][0]


def test_tutorial(user, tmp_path):
    with user.following("docs/tutorial.md", tmp_path) as printed:
        before, after = printed["invoke"]
    assert re.findall(r"(?m)^(short|long)", *printed["jobs"]) == ["long", "short"]
    assert (json.loads(before), after) == ([[FIVE]], "The long side is 5\n")
    assert list(map(float, printed["cat"][-1].split())) == [FIVE, pytest.approx(1.4, abs=0.4)]
    assert "The long side is 5" in printed["check"][0]


def test_migrate(user, tmp_path):
    with user.following("docs/migrate.md", tmp_path) as printed:
        assert re.search(r"PASS +request +200", *printed["check"])


def test_many_models(user, tmp_path):
    with user.following("docs/many-models.md", tmp_path) as printed:
        rough, exact = map(json.loads, printed["invoke"])
    assert rough != exact == [[FIVE]]
    assert "rough.tar.gz: evicted" in (tmp_path / "serve.log").read_text()


def test_optimize(user, tmp_path):
    with user.following("docs/optimize.md", tmp_path) as printed:
        assert json.loads(*printed["invoke"])["label"] == "delivery"
    assert re.search(r"onnxruntime +[\d.]+ ms", *printed["optimize"])


def test_offline(user, tmp_path):
    with user.following("docs/offline.md", tmp_path) as printed:
        assert json.loads(re.search(r"Answer: (.*)", *printed["up"])[1]) == [[FIVE]]


def test_troubleshooting(user, tmp_path):
    with user.following("docs/troubleshooting.md", tmp_path) as printed:
        assert re.search(r"PASS +request +200", *printed["check"])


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
