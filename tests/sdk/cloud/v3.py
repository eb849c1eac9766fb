"""SDK v3 as for AWS: a trainer on two hosts, a model builder, and a pipeline."""

import io
import json
import tarfile
from pathlib import Path

from sagemaker.core import image_uris
from sagemaker.core.helper.session_helper import Session, get_execution_role
from sagemaker.core.processing import ScriptProcessor
from sagemaker.core.s3 import S3Downloader
from sagemaker.core.shapes import (
    ProcessingInput,
    ProcessingOutput,
    ProcessingS3Input,
    ProcessingS3Output,
)
from sagemaker.core.workflow.conditions import ConditionEquals
from sagemaker.core.workflow.functions import JsonGet
from sagemaker.core.workflow.pipeline_context import PipelineSession
from sagemaker.core.workflow.properties import PropertyFile
from sagemaker.mlops.workflow.condition_step import ConditionStep
from sagemaker.mlops.workflow.pipeline import Pipeline
from sagemaker.mlops.workflow.steps import ProcessingStep, TrainingStep
from sagemaker.serve import ModelBuilder
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, InputData, SourceCode
from sagemaker.train.distributed import Torchrun

session, role, result = Session(), get_execution_role(), {}
region, bucket = session.boto_region_name, session.default_bucket()

trainer = ModelTrainer(
    training_image=image_uris.retrieve(
        "pytorch", region, "2.1", "py310", "ml.g5.xlarge", image_scope="training"
    ),
    source_code=SourceCode(source_dir="scripts/pytorch", entry_script="train.py"),
    distributed=Torchrun(process_count_per_node=1),
    compute=Compute(instance_type="ml.g5.xlarge", instance_count=2),
    hyperparameters={"scale": 0.5},
)
trainer.train([InputData(channel_name="train", data_source="numbers")])
artifact = trainer._latest_training_job.model_artifacts.s3_model_artifacts
with tarfile.open(fileobj=io.BytesIO(S3Downloader.read_bytes(artifact))) as archive:
    result["summary"] = json.load(archive.extractfile("summary.json"))

image, data = image_uris.retrieve("sklearn", region, "1.2-1"), session.upload_data("line")
deferred = {"role": role, "sagemaker_session": PipelineSession()}
code = SourceCode(source_dir="scripts/sklearn", entry_script="train.py")
rows = ProcessingS3Input(s3_uri=data, local_path="/opt/ml/processing/rows", s3_data_type="S3Prefix")
counts = ProcessingS3Output(
    s3_uri=f"s3://{bucket}/counts",
    local_path="/opt/ml/processing/counts",
    s3_upload_mode="EndOfJob",
)
counting = ScriptProcessor(
    image_uri=image, command=["python3"], instance_type="ml.m5.large", instance_count=1, **deferred
).run(
    "scripts/sklearn/count.py",
    inputs=[ProcessingInput(input_name="rows", s3_input=rows)],
    outputs=[ProcessingOutput(output_name="counts", s3_output=counts)],
)
report = PropertyFile("Report", output_name="counts", path="algo-1.json")
training = ModelTrainer(training_image=image, source_code=code, **deferred).train(
    [InputData(channel_name="train", data_source=data)]
)
gate = ConditionStep(
    "Enough",
    conditions=[ConditionEquals(JsonGet("Count", report, "rows"), 5)],
    if_steps=[TrainingStep("Train", step_args=training)],
)
steps = [ProcessingStep("Count", step_args=counting, property_files=[report]), gate]
pipeline = Pipeline("small", steps=steps, sagemaker_session=deferred["sagemaker_session"])
pipeline.upsert(role)
execution = pipeline.start()
execution.wait(delay=1, max_attempts=600)
result["steps"] = {each["StepName"]: each["StepStatus"] for each in execution.list_steps()}

[job] = session.sagemaker_client.list_training_jobs(NameContains="pipelines")[
    "TrainingJobSummaries"
]
described = session.sagemaker_client.describe_training_job(TrainingJobName=job["TrainingJobName"])
builder = ModelBuilder(
    s3_model_data_url=described["ModelArtifacts"]["S3ModelArtifacts"],
    image_uri=image,
    source_code=code,
    role_arn=role,
)
builder.build()
endpoint = builder.deploy(instance_type="ml.m5.large", initial_instance_count=1)
reply = endpoint.invoke(body="10", content_type="text/csv", accept="application/json")
result["answer"] = json.load(reply.body)
endpoint.delete()
Path("result.json").write_text(json.dumps(result))
