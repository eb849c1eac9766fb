"""`sagedock clean` ends what a killed command of release 0.2.0 left, from the leases it wrote."""

import json
import os
import subprocess

from sagedock.images.engine import chosen_engine
from sagedock.storage.leases import leases_folder, unique_name
from support.command import sagedock
from support.containers import docker
from support.faults import labelled, leases


def leave(kind, **facts):
    leases_folder().mkdir(parents=True, exist_ok=True)
    content = json.dumps({"format": 1, "kind": kind, "facts": facts}, default=str)
    (leases_folder() / f"{(name := unique_name())}.json").write_text(content)
    return name


def test_a_process_and_a_folder_are_removed(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    leave("folder", path=folder)
    name = leave("process", base=folder / "ml", owner=tmp_path)
    with subprocess.Popen(["sleep", "60"], env=os.environ | {"SAGEDOCK_LEASE": name}) as process:
        assert sagedock("clean", cwd=tmp_path).returncode == 0
    assert (process.returncode, folder.exists(), leases()) == (-15, False, {})


def test_containers_and_their_network_are_removed(tmp_path, image_of):
    image, engine = image_of("tabular", "training"), chosen_engine()
    network, of_a_build = leave("network", engine=engine), leave("container", engine=engine)
    facts = {"image": image, "platform": "linux/amd64", "base": tmp_path, "shared": []}
    host = leave("container", engine=engine, **facts)
    docker("network", "create", f"--label=sagedock.lease={network}", network)
    for name in (host, of_a_build):
        options = [f"--name={name}", f"--label=sagedock.lease={name}", f"--network={network}"]
        docker("create", "--init", "--entrypoint=sleep", *options, image, "60")
    docker("start", host)
    assert sagedock("clean", cwd=tmp_path).returncode == 0
    assert (labelled([network, host, of_a_build]), leases()) == (set(), {})


def test_what_is_on_another_engine_is_left_and_named(tmp_path):
    name = leave("container", engine="another-context")
    done = sagedock("clean", cwd=tmp_path)
    assert (done.returncode, list(leases())) == (1, [name])
    assert "another-context" in done.stderr
