"""What must hold for every image, whether for CPUs or GPUs."""

import hashlib
import json
import re
from pathlib import Path

import pytest

from sagedock.images.building.labels import PREFIX
from sagedock.images.catalogue import Image
from sagedock.images.certificates import host_certificates
from support.containers import docker, output_of

MIB = 2**20
SURVEY = Path(__file__).with_name("image_survey.py")
# Debian's own records, and its security updates to a base that is some weeks old.
REPLACED_AT_MOST = 24 * MIB
ADDED_AT_MOST = 600 * MIB


def inspect(name):
    return json.loads(docker("image", "inspect", name))[0]


def base_of(name):
    return inspect(name)["Config"]["Labels"][f"{PREFIX}base.name"]


def layer_sizes(name):
    """Oldest first."""
    sizes = docker("history", "--human=false", "--format={{.Size}}", name).split()
    return [int(size) for size in reversed(sizes) if int(size)]


def check_size(image):
    sizes = layer_sizes(image.name)
    size = sum(sizes) / MIB
    # The docs' table is made from the matrix, so a saving must be recorded too.
    assert size == pytest.approx(image.row.facts["mebibytes"][image.job], rel=0.05), (
        f"{size:.0f} MiB"
    )
    assert size <= image.row.facts.get("budget", {}).get(image.job, size), f"{size:.0f} MiB"
    assert sizes[-1] < 4 * MIB, "the last layer should hold only our own code"


def survey(name, first="true", options=()):
    """`first` is a shell command to run beforehand."""
    bundle = host_certificates()
    digest = hashlib.sha256(bundle.read_bytes()).hexdigest() if bundle else "none"
    command = ["sh", "-ec", f'{first}\npython -c "$0" {digest}', SURVEY.read_text()]
    return json.loads(output_of(name, command, options))


def check_files(name):
    found = survey(name)
    hidden = sum(layer_sizes(name)) - found.pop("bytes")
    assert hidden < REPLACED_AT_MOST, f"later layers replace or delete {hidden // MIB} MiB"
    faults = {kind: value for kind, value in found.items() if value}
    assert not faults, faults


def check_shared_prefix(training, inference):
    def layers_up_to_the_largest(name):
        sizes = layer_sizes(name)
        return inspect(name)["RootFS"]["Layers"][: sizes.index(max(sizes)) + 1]

    assert layers_up_to_the_largest(training) == layers_up_to_the_largest(inference)


def check_addition(image):
    """It is its base's image with one more layer, whatever the code in the last."""
    base = Image.of(image.row.base, image.job)
    ours, theirs = (inspect(each.name)["RootFS"]["Layers"][:-1] for each in (image, base))
    [added] = set(ours) - set(theirs)
    assert [layer for layer in ours if layer != added] == theirs
    assert layer_sizes(image.name)[ours.index(added)] <= ADDED_AT_MOST
    return added


def check_imports(image):
    facts = image.row.facts
    dropped = [name.replace("-", "_") for name in facts.get("without", ())]
    modules = [name for name in (*facts["pypi"].values(), *facts["modules"]) if name not in dropped]
    script = f"import sagemaker_containers, {', '.join(modules)}; print('imported')"
    # A job always has /opt/ml. Without it AWS's toolkit makes one in the home folder on import.
    options = ["--user=4242", "--read-only", "--tmpfs=/tmp", "--tmpfs=/opt/ml"]
    assert output_of(image.name, ["python", "-c", script], options).endswith("imported\n")


def check_configuration(image):
    assert Image.identify(image.name) == image
    config = inspect(image.name)["Config"]
    labels = config["Labels"]
    for capability in ("accept-bind-to-port", "multi-models"):
        assert labels[f"com.amazonaws.sagemaker.capabilities.{capability}"] == "true"
    assert labels[f"{PREFIX}title"] == image.repository
    assert ("CUDA" in labels[f"{PREFIX}description"]) == (image.hardware == "gpu")
    assert config["Cmd"] == [{"training": "train", "inference": "serve"}[image.job]]

    # The process runner takes these from the matrix, so the two must agree.
    actual = dict(setting.split("=", 1) for setting in config["Env"])
    assert actual.pop("PATH").startswith("/opt/python/bin:")
    assert actual == image.environment, actual
    assert ("NVIDIA_VISIBLE_DEVICES" in actual) == (image.hardware == "gpu")


def check_version_tag(image):
    pattern = rf"{image.repository}:(.+)-py3(\d+)-{image.device}"
    tags = inspect(image.name)["RepoTags"]
    [(version, python)] = [match.groups() for tag in tags if (match := re.fullmatch(pattern, tag))]
    folder = f"/opt/python/lib/python3.{python}/site-packages"
    listing = output_of(image.name, ["ls", folder]).split()
    name = f"{image.distribution.replace('-', '_')}-{version}"
    assert any(re.fullmatch(rf"{name}(\.post\d+)?(\.dist|-py3.\d+\.egg)-info", f) for f in listing)
    assert version == image.locked_version(image.distribution)
