"""Pipelines that SDK v2 defines: what is accepted, and the steps that call the user's code."""

import json
import shutil
from pathlib import Path

import pytest

from support.command import sagedock
from support.sdk import launcher_variables

pytestmark = [pytest.mark.slow, pytest.mark.rarely_changed]

HERE = Path(__file__).parent


def launch(folder, name, *options):
    variables = launcher_variables("v2", folder / "bin")
    command = ["python", HERE / "cloud" / name]
    done = sagedock("up", *options, "--", *command, cwd=folder, environment=variables)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "result.json").read_text())


def test_what_the_sdk_defines_is_accepted_but_for_its_users_mistakes(tmp_path):
    shutil.copytree(HERE / "scripts", tmp_path / "scripts")
    result = launch(tmp_path, "v2_definitions.py", "--runner=process")
    assert (result["whole"], result["prefixed"]) == (1, 2)
    assert "[Parameters.Rate] to argument of type [String]" in result["number as text"]
    assert "Subnets must be a list" in result["value as list"]


def test_lambda_steps_and_a_callback_step_pass_values_along(tmp_path, image_of):
    image_of("tabular", "training")
    (tmp_path / "register.py").write_text(
        "import boto3\n"
        "def lambda_handler(event, context):\n"
        "    client, name = boto3.client('sagemaker'), event['who']\n"
        "    client.create_model_package_group(ModelPackageGroupName=name)\n"
        "    return {'body': context.invoked_function_arn}\n"
    )
    assert launch(tmp_path, "v2_calls.py", "--function=register=register.py") == {
        "asked": {"n": 42},
        "groups": ["ada"],
        "registered by": "arn:aws:lambda:us-east-1:111122223333:function:register",
        "invoked": {"n": 0},
        "version": 2,
        "experiment": "calls",
    }
