"""`docker build` by itself, with none of the command's help."""

import os
import shutil
import uuid

import pytest

from sagedock.images.building.log import MIRROR_SETTINGS
from sagedock.images.catalogue import JOBS
from sagedock.images.certificates import host_certificates
from support.checks import assert_row, checked
from support.containers import CHECKOUT, docker
from support.image_checks import base_of, check_files, inspect, layer_sizes

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]


@pytest.fixture
def plain(image_of, tmp_path):
    """Chainer's pair, built as docs/reference/building.md says for a closed network."""
    root = tmp_path / "root"
    shutil.copytree(CHECKOUT, root, symlinks=True, ignore=shutil.ignore_patterns(".venv", ".git"))
    shutil.copyfile(host_certificates(), root / "docker/host-certificates.pem")
    arguments = [f"BASE_IMAGE={base_of(image_of('chainer', 'training'))}"]
    arguments += [name for name in MIRROR_SETTINGS if name in os.environ]
    names = {job: f"sagedock-test/{uuid.uuid4().hex}" for job in JOBS}
    try:
        for job, name in names.items():
            docker(
                *("build", "--force-rm", f"--file={root}/docker/chainer/Dockerfile"),
                *(f"--build-arg={argument}" for argument in arguments),
                *(f"--target={job}", f"--tag={name}", root),
            )
        yield names
    finally:
        docker("image", "rm", *names.values(), check=False)


def test_it_passes_the_checks_and_matches_what_sagedock_builds(plain, image_of):
    for job, name in plain.items():
        rows = checked("--image", name)
        assert not [row for row in rows.values() if "fail: " in row]
        assert_row(rows["platform"], "pass")

        ours = image_of("chainer", job)
        theirs, assembled = (inspect(each)["Config"] for each in (name, ours))
        assert sorted(theirs["Env"]) == sorted(assembled["Env"])
        assert theirs["Labels"].items() < assembled["Labels"].items()
        for key in ("Cmd", "ExposedPorts"):
            assert theirs[key] == assembled[key]
        assert sum(layer_sizes(name)) == pytest.approx(sum(layer_sizes(ours)), rel=0.01)
    check_files(plain["training"])
