"""Volumes and network isolation."""

from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sagedock as api
from sagedock.containers.volumes import Volume
from support.containers import docker
from support.faults import leases
from support.files import write_tree
from support.waiting import wait_until

HANDLER = """
    def model_fn(model_dir):
        return open("/shared/note").read()

    def transform_fn(model, *_):
        return model
"""


def internal_networks():
    """This test's own."""
    found = docker("network", "ls", "--format={{.Name}} {{.Internal}}").splitlines()
    return {name for name in leases() if f"{name} true" in found}


def networks_of_containers():
    names = [name for name, kind in leases().items() if kind == "container"]
    template = "--format={{range $name, $_ := .NetworkSettings.Networks}}{{$name}} {{end}}"
    return set(docker("inspect", template, *names).split())


def test_an_isolated_endpoint_answers(tmp_path, pytorch_inference_image):
    write_tree(tmp_path, {"model/code/inference.py": HANDLER, "shared/note": "hello"})
    options = {"network": "none", "volumes": [f"{tmp_path}/shared:/shared:ro"]}
    with api.Endpoint(tmp_path / "model", **options) as endpoint:
        assert endpoint.invoke("[]").body == b"hello"
        assert networks_of_containers() == internal_networks() != set()


def test_isolated_hosts_meet_and_have_their_volumes(tmp_path, pytorch_training_image):
    script = """
        touch "/open/$SM_CURRENT_HOST" && ! touch /closed/written || exit 1
        until [ -e /open/end ]; do sleep 0.05; done
    """
    write_tree(tmp_path, {"run.sh": script, "open/a": "", "closed/a": ""})
    job = api.TrainingJob(
        source=tmp_path / "run.sh",
        jobs_folder=tmp_path,
        hosts=2,
        network="none",
        volumes=[f"{tmp_path}/open:/open", f"{tmp_path}/closed:/closed:ro"],
    )
    with api.start_training(job) as handle:
        wait_until((tmp_path / "open/algo-2").exists, "the second host")
        assert networks_of_containers() == internal_networks() != set()
        (tmp_path / "open/end").touch()
        assert handle.wait().status == "Completed"
    assert handle.wait().image_id == docker("inspect", "-f{{.Id}}", pytorch_training_image).strip()


@given(st.lists(st.sampled_from([*"/:.x", "..", "/opt", "/ml", ":ro", ":rw"])).map("".join))
def test_no_volume_hides_the_platforms_tree(text):
    try:
        volume = Volume.parse(f".:/{text}")
    except api.UserError:
        return
    assert ".." not in volume.target.parts
    assert volume.target.parts[:3] != ("/", "opt", "ml")
    assert volume.target not in (PurePosixPath("/"), PurePosixPath("/opt"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"volumes": ["nowhere:/x"]}, "names nothing on this machine"),
        ({"volumes": [".:/opt/ml/model"]}, "would hide"),
        ({"volumes": [".:/elsewhere"]}, "cannot show a folder under another path"),
        ({"network": "none"}, "cannot cut off the network"),
    ],
)
def test_a_mistake_is_explained(tmp_path, options, message):
    with pytest.raises(api.UserError, match=message):
        api.train(api.TrainingJob(jobs_folder=tmp_path, runner="process", **options))
