"""Volumes and network isolation."""

from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sagedock as api
from sagedock.containers.volumes import Volume
from support.command import files_in
from support.files import write_tree

# Looks at the routes and calls nobody. Any way out would be by a default one.
HANDLER = """
    import json

    def model_fn(model_dir):
        return [line.split()[1] for line in open("/proc/net/route")].count("00000000")

    def transform_fn(model, *_):
        return json.dumps({"ways out": model, "shared": open("/shared/note").read()})
"""


def test_an_isolated_endpoint_answers_and_has_no_way_out(tmp_path, pytorch_inference_image):
    write_tree(tmp_path, {"model/code/inference.py": HANDLER, "shared/note": "hello"})
    options = {"network": "none", "volumes": [f"{tmp_path}/shared:/shared:ro"]}
    with api.Endpoint(tmp_path / "model", **options) as endpoint:
        assert endpoint.invoke("[]").json() == {"ways out": 0, "shared": "hello"}


@pytest.mark.parametrize(("network", "hosts", "ways_out"), [(None, 1, "1"), ("none", 2, "0")])
def test_a_job_has_its_network_and_volumes(
    tmp_path, pytorch_training_image, network, hosts, ways_out
):
    script = """
        cut -f2 /proc/net/route | grep -c 00000000 >"$SM_MODEL_DIR/ways"
        touch /open/written && ! touch /closed/written
    """
    write_tree(tmp_path, {"run.sh": script, "open/a": "", "closed/a": ""})
    job = api.TrainingJob(
        source=tmp_path / "run.sh",
        jobs_folder=tmp_path,
        hosts=hosts,
        network=network,
        volumes=[f"{tmp_path}/open:/open", f"{tmp_path}/closed:/closed:ro"],
    )
    result = api.train(job)
    assert result.status == "Completed"
    assert result.image_id.startswith("sha256:")
    assert files_in(result.folder.model) == {"ways": f"{ways_out}\n"}
    assert (tmp_path / "open/written").exists()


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
