"""`sagedock push` to ECR, with images of one file."""

import fnmatch
import itertools
import json
import re

import boto3
import pytest

import sagedock as api
from sagedock.images.catalogue import Image, frameworks, rows
from sagedock.images.pushing.client import Login, client_for
from support.command import one_line_error, sagedock
from support.containers import CHECKOUT, docker
from support.ecr import PASSWORD, USER
from support.selection import sample

VERSION = "1.0-py312-cpu"
PUSH_ACTIONS = [
    "GetAuthorizationToken",
    "DescribeRepositories",
    "CreateRepository",
    "BatchCheckLayerAvailability",
    "InitiateLayerUpload",
    "UploadLayerPart",
    "CompleteLayerUpload",
    "PutImage",
    "DescribeImages",
]


@pytest.fixture
def repository(namespace, tiny_image):
    name = f"sagedock/{namespace}"
    tiny_image(f"{name}:cpu", f"{name}:{VERSION}", f"{name}:scratch")
    return name


@pytest.fixture
def our_names(namespace, monkeypatch):
    """Lets tiny images pass for ours, whose real names other tests are using."""
    name = property(lambda image: f"{namespace}/{image.framework}-{image.job}")
    monkeypatch.setattr(Image, "repository", name)


def names_of(image):
    [found] = json.loads(docker("image", "inspect", image))
    return sorted(found["RepoTags"] + found["RepoDigests"])


def failure(**options):
    with pytest.raises(api.UserError) as caught:
        api.push_images(**options)
    return str(caught.value)


def test_an_image_goes_under_both_tags_and_comes_back(ecr, namespace, tiny_image, tmp_path):
    repository = f"sagedock/{namespace}"
    local = [f"{repository}:{VERSION}", f"{repository}:cpu"]
    mark = tiny_image(*local)
    before = names_of(local[0])

    done = sagedock("push", "--image", f"{repository}:cpu")
    assert done.returncode == 0, done.stderr
    digest = ecr.tags(repository)["cpu"]
    assert ecr.tags(repository) == {"cpu": digest, VERSION: digest}
    assert done.stdout.splitlines() == [f"{ecr.host}/{name}  {digest}" for name in local]
    assert f"Created the repository {repository} in us-east-1" in done.stderr
    assert names_of(local[0]) == before

    docker("rmi", *local)
    with client_for(ecr.host, Login(USER, PASSWORD)) as client:
        assert "Pull complete" in client.run("pull", f"{ecr.host}/{repository}:cpu").stdout
    container = docker("create", "--pull=never", f"{ecr.host}/{repository}@{digest}", "unused")
    docker("cp", f"{container}:/mark", tmp_path / "mark")
    docker("rm", container)
    assert (tmp_path / "mark").read_text() == mark


def test_a_rebuilt_image_moves_the_tags(ecr, repository, tiny_image):
    [first] = api.push_images(image=f"{repository}:cpu")
    docker("tag", f"{repository}:cpu", f"{repository}:old")
    tiny_image(f"{repository}:cpu", f"{repository}:2.0-py313-cpu")
    [second] = api.push_images(image=f"{repository}:cpu")
    assert first.digest != second.digest
    assert second.pinned_uri == f"{ecr.host}/{repository}@{second.digest}"
    assert ecr.tags(repository) == {
        VERSION: first.digest,
        "2.0-py313-cpu": second.digest,
        "cpu": second.digest,
    }


def test_the_documented_policy_allows_a_push_and_no_more(ecr, repository):
    page = (CHECKOUT / "docs/aws.md").read_text()
    statements = json.loads(re.search(r"(?s)```json\n(.*?)```", page)[1])["Statement"]
    grants = {action: entry["Resource"] for entry in statements for action in entry["Action"]}

    def allows(action, name):
        resource = f"arn:aws:ecr:REGION:ACCOUNT:repository/{name}" if name else "*"
        return fnmatch.fnmatchcase(resource, grants.get(action, ""))

    ecr.allows = allows
    api.push_images(image=f"{repository}:cpu")
    used = {action for action, _ in ecr.calls}
    assert used >= {f"ecr:{action}" for action in PUSH_ACTIONS}
    # Only an engine with the containerd image store asks for a manifest before it sends one.
    assert set(grants) == used | {"ecr:BatchGetImage"}
    assert [action for action in grants if allows(action, "other")] == ["ecr:GetAuthorizationToken"]


@pytest.mark.parametrize(
    "action", sample(PUSH_ACTIONS, "CreateRepository", "BatchCheckLayerAvailability", "PutImage")
)
def test_a_missing_permission_is_named(ecr, repository, action):
    ecr.allows = lambda asked, _: asked != f"ecr:{action}"
    message = failure(image=f"{repository}:cpu")
    # The answer to a HEAD request has no body in which to name the action.
    if action == "BatchCheckLayerAvailability":
        assert "lacks a permission" in message
    else:
        assert f"needs the permission ecr:{action}" in message
    assert not [name for name in names_of(f"{repository}:cpu") if ecr.host in name]


@pytest.mark.parametrize(
    ("unset", "words"),
    [
        (["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "There are no AWS credentials. Run aws"),
        (["AWS_SECRET_ACCESS_KEY"], "missing: AWS_SECRET_ACCESS_KEY"),
        (["AWS_DEFAULT_REGION"], "No AWS region is set. Give --region"),
    ],
)
def test_missing_settings_are_named(ecr, repository, monkeypatch, unset, words):
    for name in unset:
        monkeypatch.delenv(name)
    assert words in one_line_error(sagedock("push", "--image", f"{repository}:cpu"))
    assert ecr.calls == []


def test_expired_credentials_are_named(ecr, repository, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    ecr.faults["GetAuthorizationToken"] = itertools.repeat("ExpiredTokenException")
    assert failure(image=f"{repository}:cpu").startswith("AWS refuses these credentials")


@pytest.mark.parametrize(("option", "region"), [(None, "eu-west-1"), ("eu-north-1", "eu-north-1")])
def test_the_region_is_the_options_or_else_the_variables(
    ecr, repository, monkeypatch, s3_server, option, region
):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    ecr.api = boto3.client("ecr", endpoint_url=s3_server, region_name=region)
    api.push_images(image=f"{repository}:cpu", region=option)
    assert set(ecr.tags(repository)) == {"cpu", VERSION}


def test_an_immutable_tag_stays_and_another_can_be_given(ecr, repository, tiny_image):
    ecr.api.create_repository(repositoryName=repository, imageTagMutability="IMMUTABLE")
    [first] = api.push_images(image=f"{repository}:cpu")
    tiny_image(f"{repository}:cpu", f"{repository}:{VERSION}")
    message = failure(image=f"{repository}:cpu")
    assert f"{repository}:{VERSION} exists already" in message
    assert "`tags`" in message
    [second] = api.push_images(image=f"{repository}:cpu", tags=["build-2"])
    assert ecr.tags(repository) == {
        VERSION: first.digest,
        "cpu": first.digest,
        "build-2": second.digest,
    }


def test_a_repository_that_another_build_has_just_made_is_used(ecr, repository):
    ecr.api.create_repository(repositoryName=repository)
    ecr.faults["DescribeRepositories"] = iter(["RepositoryNotFoundException"])
    api.push_images(image=f"{repository}:cpu")
    assert ("ecr:CreateRepository", repository) in ecr.calls
    assert set(ecr.tags(repository)) == {"cpu", VERSION}


def test_an_older_row_goes_under_its_own_tags(ecr, our_names, namespace, tiny_image):
    repository, tags = f"{namespace}/pytorch-training", ["1.13.1-py310-cpu", "1.13-cpu"]
    tiny_image(*(f"{repository}:{tag}" for tag in tags))
    tiny_image(f"{repository}:cpu")
    [pushed] = api.push_images("pytorch", framework_version="1.8.1", job="training")
    assert ecr.tags(repository) == dict.fromkeys(tags, pushed.digest)


def test_an_oci_manifest_never_gets_the_moving_tag(ecr, repository):
    ecr.media_type = "application/vnd.oci.image.index.v1+json"
    assert f"as {ecr.media_type}, but SageMaker needs" in failure(image=f"{repository}:cpu")
    assert list(ecr.tags(repository)) == [VERSION]


@pytest.mark.parametrize("device", [row.device for row in rows("chainer")])
def test_nothing_is_pushed_until_every_image_is_built(
    ecr, our_names, namespace, tiny_image, device
):
    option = "" if device == "cpu" else f" --device {device}"
    training, inference = (f"{namespace}/chainer-{job}" for job in ("training", "inference"))
    tiny_image(f"{training}:{device}")
    with pytest.raises(api.UserError, match=f"{inference}:{device} .* build chainer{option}$"):
        api.push_images("chainer", device=device)
    assert ecr.calls == []
    [pushed] = api.push_images("chainer", device=device, job="training")
    assert ecr.tags(training) == {device: pushed.digest}


def test_it_stops_at_the_first_failure(ecr, our_names, namespace, tiny_image):
    repositories = [f"{namespace}/{name}-training" for name in frameworks()]
    tiny_image(*(f"{name}:cpu" for name in repositories))
    ecr.allows = lambda _, name: name != repositories[1]
    pushed = []
    assert repositories[1] in failure(job="training", on_pushed=pushed.append)
    assert [image.name for image in pushed] == [f"{repositories[0]}:cpu"]
    assert {name for _, name in ecr.calls}.isdisjoint(repositories[2:])


def test_an_image_that_goes_during_the_push_is_named(ecr, our_names, namespace, tiny_image):
    training, inference = (f"{namespace}/chainer-{job}:cpu" for job in ("training", "inference"))
    tiny_image(training)
    tiny_image(inference)
    with pytest.raises(api.UserError, match=f"{inference} was rebuilt or removed"):
        api.push_images("chainer", on_pushed=lambda _: docker("rmi", inference))


def test_an_image_must_be_given_by_name(ecr, repository):
    image_id = docker("image", "inspect", "--format={{.Id}}", f"{repository}:cpu")
    assert "docker tag" in failure(image=image_id)
    assert "There is no image" in failure(image=f"{repository}:absent")
    assert ecr.calls == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"job": "training"}, "`image` takes no"),
        ({"username": "me", "password": "secret"}, "need `registry`"),
        ({"tags": ["a b"]}, "cannot be a tag"),
    ],
)
def test_options_that_cannot_work_are_refused(ecr, namespace, options, words):
    assert words in failure(image=namespace, **options)
