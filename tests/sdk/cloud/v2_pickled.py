"""SDK v2 as for AWS, sending pickled code: `@remote`, `@step` and `ModelBuilder`."""

import json
import sys
from pathlib import Path

import numpy as np
import sagemaker
from botocore.exceptions import ClientError
from sagemaker.exceptions import UnexpectedStatusException
from sagemaker.remote_function import remote
from sagemaker.serve import InferenceSpec, ModelBuilder, ModelServer, SchemaBuilder
from sagemaker.workflow.function_step import step
from sagemaker.workflow.parameters import ParameterInteger
from sagemaker.workflow.pipeline import Pipeline

settings = json.loads(sys.argv[1])
role, instance = sagemaker.get_execution_role(), "ml.m5.large"
job = {"image_uri": settings["training"], "role": role, "instance_type": instance}


def call_a_function():
    @remote(**job)
    def total(numbers, scale):
        return sum(numbers) * scale, Path("/opt/ml/input").exists()

    return total([1, 2, 4, 8], scale=0.5)


def run_steps():
    @step(**job)
    def count(last):
        return list(range(1, last + 1))

    @step(name="Add", **job)
    def add(numbers):
        return sum(numbers)

    last = ParameterInteger("Last", default_value=2)
    pipeline = Pipeline("functions", parameters=[last], steps=[add(count(last))])
    pipeline.upsert(role)
    execution = pipeline.start({"Last": 4})
    execution.wait(delay=1, max_attempts=600)
    return execution.result("Add")


class Scaling(InferenceSpec):
    def load(self, model_dir):
        return 7.5

    def invoke(self, input_object, model):
        return input_object * model


def build_a_model():
    model = ModelBuilder(
        inference_spec=Scaling(),
        schema_builder=SchemaBuilder(np.ones(2), np.ones(2)),
        image_uri=settings["inference"],
        model_server=ModelServer.TORCHSERVE,
        model_path="built",
        role_arn=role,
        dependencies={"auto": False},
        # The SDK always requires itself, with large extras. The image has what is needed.
        env_vars={"PIP_NO_DEPS": "1", "PIP_NO_INDEX": "1"},
    ).build()
    predictor = model.deploy(initial_instance_count=1, instance_type=instance)
    answer = predictor.predict(np.array([1.0, 2.0])).tolist()
    predictor.delete_endpoint()
    return answer


result = {}
for name in settings["parts"]:
    try:
        result[name] = globals()[name]()
    except (ClientError, UnexpectedStatusException) as error:
        result[name] = str(error)
Path("result.json").write_text(json.dumps(result))
