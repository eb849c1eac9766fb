"""What every image holds, and what it must not."""

import json
import re

import pytest

from sagedock.building.matrix import JOBS, Image, read_matrix
from support.containers import docker, output_of


@pytest.fixture(params=JOBS)
def image(request, framework, image_of):
    image_of(framework, request.param)
    return Image(framework, request.param)


def inspect(name):
    return json.loads(docker("image", "inspect", name))[0]


def test_every_listed_package_imports_for_any_user(framework, inference_image):
    matrix = read_matrix()
    own = matrix["frameworks"][framework]
    sections = [matrix["common"], own, own["devices"]["cpu"]]
    modules = [module for section in sections for module in section.get("pypi", {}).values()]
    modules += {"pytorch": ["torch", "torchvision"]}.get(framework, [framework])
    script = f"import sagemaker_containers, {', '.join(modules)}; print('imported')"
    options = ["--user=4242", "--read-only", "--tmpfs=/tmp"]
    assert output_of(inference_image, ["python", "-c", script], options).endswith("imported\n")


def test_pip_check_passes(inference_image):
    assert "No broken requirements" in output_of(inference_image, ["pip", "check"])


def test_a_pair_shares_its_python_prefix(training_image, inference_image):
    def layers_up_to_the_largest(name):
        sizes = docker("history", "--human=false", "--format={{.Size}}", name).split()
        sizes = [int(size) for size in reversed(sizes) if int(size)]
        return inspect(name)["RootFS"]["Layers"][: sizes.index(max(sizes)) + 1]

    assert layers_up_to_the_largest(training_image) == layers_up_to_the_largest(inference_image)


def test_labels_command_and_environment(image):
    config = inspect(image.name)["Config"]
    for capability in ("accept-bind-to-port", "multi-models"):
        assert config["Labels"][f"com.amazonaws.sagemaker.capabilities.{capability}"] == "true"
    assert config["Cmd"] == [{"training": "train", "inference": "serve"}[image.job]]

    # The process runner takes these from the matrix, so the two must agree.
    settings = read_matrix()["frameworks"][image.framework]
    expected = settings.get("environment", {}) | settings.get(f"{image.job}-environment", {})
    actual = dict(setting.split("=", 1) for setting in config["Env"])
    for name in ("LANG", "PATH", "PIP_ROOT_USER_ACTION", "PYTHONUNBUFFERED"):
        del actual[name]
    assert actual == expected | {"SAGEDOCK_FRAMEWORK": image.framework}


def test_the_version_tag_names_what_is_inside(image):
    tags = inspect(image.name)["RepoTags"]
    [tag] = [tag for tag in tags if tag.startswith(image.repository) and "-py3" in tag]
    version, python = re.fullmatch(rf"{image.repository}:(.+)-py3(\d+)-cpu", tag).groups()
    folder = f"/opt/python/lib/python3.{python}/site-packages"
    listing = output_of(image.name, ["ls", folder]).split()
    assert f"{image.distribution.replace('-', '_')}-{version}.dist-info" in listing


def test_programs_and_leftovers(image):
    survey = """
        for program in g++ git java mpirun sshd; do command -v $program; done
        find /root /tmp /var/cache/apt /var/lib/apt/lists /usr/local/share/ca-certificates \
            -type f ! -name .bashrc ! -name .profile ! -name lock
        find /etc /opt/sagedock /opt/python/lib/python3.??/site-packages/ts \
            -name 'ssh_host_*' -o -name '*host-certificates*' -o -name '*.jar' 2>/dev/null
        test -f /opt/sagedock/serving/sagedock_serving/__pycache__/main.*.pyc
    """
    found = output_of(image.name, ["sh", "-c", survey]).split()
    programs = ["g++", "git", "mpirun", "sshd"] if image.job == "training" else []
    assert [path.rpartition("/")[2] for path in found] == programs
