"""SDK v2 as for AWS: defines a pipeline with each kind of step and setting, and runs none."""

import json
from pathlib import Path

import sagemaker
from botocore.exceptions import ClientError
from sagemaker.debugger import Rule, rule_configs
from sagemaker.inputs import TrainingInput
from sagemaker.model_metrics import MetricsSource, ModelMetrics
from sagemaker.network import NetworkConfig
from sagemaker.processing import FrameworkProcessor, ProcessingInput, ProcessingOutput
from sagemaker.pytorch import PyTorch
from sagemaker.sklearn import SKLearn, SKLearnModel
from sagemaker.transformer import Transformer
from sagemaker.tuner import CategoricalParameter, ContinuousParameter, HyperparameterTuner
from sagemaker.workflow import conditions, parameters, retry
from sagemaker.workflow.condition_step import ConditionStep
from sagemaker.workflow.execution_variables import ExecutionVariables
from sagemaker.workflow.fail_step import FailStep
from sagemaker.workflow.functions import Join, JsonGet
from sagemaker.workflow.model_step import ModelStep
from sagemaker.workflow.pipeline import Pipeline
from sagemaker.workflow.pipeline_context import PipelineSession
from sagemaker.workflow.pipeline_definition_config import PipelineDefinitionConfig
from sagemaker.workflow.properties import PropertyFile
from sagemaker.workflow.steps import ProcessingStep, TrainingStep, TransformStep, TuningStep

session, role = PipelineSession(), sagemaker.get_execution_role()
bucket, common = session.default_bucket(), {"role": role, "sagemaker_session": session}
given = count, rate, spot, size, approval = [
    parameters.ParameterInteger("Count", 1),
    parameters.ParameterFloat("Rate", 0.5),
    parameters.ParameterBoolean("Spot", default_value=False),
    parameters.ParameterString("Size", "ml.m5.large"),
    parameters.ParameterString("Approval", "Approved", ["Approved", "Rejected"]),
]
machines = {"instance_type": size, "instance_count": count}
folder = Join("/", ["s3:/", bucket, ExecutionVariables.PIPELINE_EXECUTION_ID])
report = PropertyFile("Report", "out", "report.json")
policies = [
    retry.StepRetryPolicy(list(retry.StepExceptionTypeEnum), expire_after_mins=5),
    retry.SageMakerJobStepRetryPolicy(list(retry.SageMakerJobExceptionTypeEnum), max_attempts=2),
]


def preparing(argument, subnets):
    network = NetworkConfig(security_group_ids=["sg-1"], subnets=subnets)
    processor = FrameworkProcessor(SKLearn, "1.2-1", network_config=network, **machines, **common)
    job = processor.run(
        code="count.py",
        source_dir="scripts/sklearn",
        inputs=[ProcessingInput(folder, "/opt/ml/processing/rows")],
        outputs=[ProcessingOutput("/opt/ml/processing/out", output_name="out")],
        arguments=["--rate", argument],
    )
    return ProcessingStep("Prepare", job, property_files=[report], retry_policies=policies)


def estimator(**more):
    return PyTorch(
        "train.py",
        "2.1",
        "py310",
        "scripts/pytorch",
        {"rate": rate, "rows": JsonGet("Prepare", report, "rows"), "spot": spot},
        metric_definitions=[{"Name": "val:loss", "Regex": "loss=(.*)"}],
        output_path=folder,
        use_spot_instances=spot,
        max_wait=90_000,
        environment={"SIZE": size},
        tags=[{"Key": "size", "Value": size}],
        **machines | common | more,
    )


prepare = preparing(rate.to_string(), [size])
rows = prepare.properties.ProcessingOutputConfig.Outputs["out"].S3Output.S3Uri
watched = estimator(rules=[Rule.sagemaker(rule_configs.overfit())], checkpoint_s3_uri=folder)
train = TrainingStep("Train", watched.fit({"train": TrainingInput(rows)}), retry_policies=policies)
ranges = {"lr": ContinuousParameter(0.1, rate), "size": CategoricalParameter(["one", "other"])}
metrics = watched.metric_definitions
tuner = HyperparameterTuner(estimator(), "val:loss", ranges, metrics, max_jobs=count)
tune = TuningStep("Tune", tuner.fit({"train": TrainingInput(rows)}))


def model(data):
    return SKLearnModel(
        data, entry_point="scripts/sklearn/train.py", framework_version="1.2-1", **common
    )


create = ModelStep("Create", model(tune.get_top_model_s3_uri(0, bucket)).create("ml.m5.large"))
chain = sagemaker.PipelineModel([model(train.properties.ModelArtifacts.S3ModelArtifacts)], **common)
package = chain.register(
    ["text/csv"],
    ["text/csv"],
    [size],
    [size],
    model_package_group_name="all",
    approval_status=approval,
    model_metrics=ModelMetrics(MetricsSource("application/json", Join("/", [rows, "report.json"]))),
    customer_metadata_properties={"best": tune.properties.BestTrainingJob.TrainingJobName},
)
transformer = Transformer(
    create.properties.ModelName, count, size, output_path=folder, sagemaker_session=session
)
loss = train.properties.FinalMetricDataList["val:loss"].Value
either = [conditions.ConditionLessThan(loss, rate), conditions.ConditionEquals(spot, True)]
gate = ConditionStep(
    "Gate",
    conditions=[
        conditions.ConditionOr(either),
        conditions.ConditionNot(conditions.ConditionIn(size, ["a"])),
    ],
    if_steps=[create, TransformStep("Score", transformer.transform(rows, content_type="text/csv"))],
    else_steps=[ModelStep("Keep", package), FailStep("No", Join(" ", ["Loss", loss]))],
)


def outcome(*steps, **more):
    pipeline = Pipeline("all", given, steps=steps, sagemaker_session=session, **more)
    try:
        pipeline.upsert(role)
    except ClientError as error:
        return str(error)
    return pipeline.latest_pipeline_version_id


prefixed = PipelineDefinitionConfig(use_custom_job_prefix=True)
result = {
    "whole": outcome(prepare, train, tune, gate),
    "prefixed": outcome(prepare, train, tune, gate, pipeline_definition_config=prefixed),
    "number as text": outcome(preparing(rate, [size])),
    "value as list": outcome(preparing("1", size)),
}
Path("result.json").write_text(json.dumps(result))
