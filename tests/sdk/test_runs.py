"""The SDKs' `Run` and `load_run`, from a launcher and from inside its job."""

import json
import subprocess
from pathlib import Path

import pytest

from support.containers import CHECKOUT
from support.sdk import sdk_python
from support.service import Up

pytestmark = pytest.mark.slow

LAUNCHER = Path(__file__).parent / "cloud/runs.py"
INSIDE = """
from {}.run import load_run
with load_run() as run:
    run.log_parameter("inside", 1)
    run.log_metric("accuracy", 0.75)
"""


@pytest.mark.parametrize(
    ("version", "package"),
    [
        ("v2", "sagemaker.experiments"),
        pytest.param("v3", "sagemaker.core.experiments", marks=pytest.mark.rarely_changed),
    ],
)
def test_a_run_is_written_from_a_launcher_and_from_inside_its_job(tmp_path, version, package):
    python = [str(sdk_python(version)), "-E", str(CHECKOUT / "tests/support/launcher.py")]
    (tmp_path / "inside.py").write_text(INSIDE.format(package))
    command = [*python, str(tmp_path / "inside.py")]
    with Up(tmp_path, "--runner=process", "--current-versions") as up:
        request = up.training_request(f"import subprocess; subprocess.check_call({command})")
        subprocess.run(
            [*python, LAUNCHER, json.dumps(request)],
            cwd=tmp_path,
            env=up.variables | {"HOME": str(tmp_path)},
            check=True,
        )
        runs, charts, (second, first, job) = json.loads((tmp_path / "result.json").read_text())
        assert (runs, charts) == (["second", "first"], ["matrix"])
        assert (first["rate"], first["kind"], first["inside"]) == (0.5, "linear", 1)
        assert (first["loss - Count"], first["loss - Last"], second["loss - Last"]) == (12, 1, 0.25)
        assert (first["accuracy - Max"], first["data - Value"]) == (0.75, "s3://work/data")
        bucket, key = first["launcher - Value"].removeprefix("s3://").split("/", 1)
        assert key.startswith("team/")
        assert up.s3.get_object(Bucket=bucket, Key=key)["Body"].read() == LAUNCHER.read_bytes()
        assert job["TrialComponentName"] == "inside-aws-training-job"
        assert up.sagemaker.list_experiments()["ExperimentSummaries"] == []
        links = up.sagemaker.list_associations(DestinationType="ConfusionMatrix")
        assert links["AssociationSummaries"] == []
        assert "Experiment" not in "".join(n for n in up.log().splitlines() if "no effect" in n)
