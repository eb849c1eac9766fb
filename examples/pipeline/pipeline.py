"""Prepare, tune, evaluate, register and deploy. Nothing here is particular to sagedock."""

from typing import Any

import sagemaker
from sagemaker.deserializers import CSVDeserializer
from sagemaker.inputs import TrainingInput
from sagemaker.processing import ProcessingInput, ProcessingOutput, ScriptProcessor
from sagemaker.s3 import S3Downloader
from sagemaker.serializers import CSVSerializer
from sagemaker.sklearn import SKLearnProcessor
from sagemaker.tuner import ContinuousParameter, HyperparameterTuner, IntegerParameter
from sagemaker.workflow.condition_step import ConditionStep
from sagemaker.workflow.conditions import ConditionGreaterThanOrEqualTo
from sagemaker.workflow.fail_step import FailStep
from sagemaker.workflow.functions import JsonGet
from sagemaker.workflow.model_step import ModelStep
from sagemaker.workflow.parameters import ParameterFloat
from sagemaker.workflow.pipeline import Pipeline
from sagemaker.workflow.pipeline_context import PipelineSession
from sagemaker.workflow.properties import PropertyFile
from sagemaker.workflow.steps import CacheConfig, ProcessingStep, TuningStep

NAME, ROOT = "breast-cancer", "/opt/ml/processing"
CACHE = CacheConfig(enable_caching=True, expire_after="P30D")

session, role = PipelineSession(), sagemaker.get_execution_role()
bucket = session.default_bucket()
xgboost = sagemaker.image_uris.retrieve("xgboost", session.boto_region_name, "1.7-1")
machine = {"instance_type": "ml.m5.large", "instance_count": 1}
common = {"role": role, "sagemaker_session": session}


def output(name: str) -> Any:
    return ProcessingOutput(f"{ROOT}/{name}", f"s3://{bucket}/{NAME}/{name}", name)


def preparing() -> Any:
    processor = SKLearnProcessor("1.2-1", **machine, **common)
    outputs = [output(name) for name in ("train", "validation", "test")]
    # The SDK hashes the script for the cache only if `code` is given by name.
    job = processor.run(code="src/prepare.py", outputs=outputs)
    return ProcessingStep("Prepare", job, cache_config=CACHE)


def tuning(data: Any) -> Any:
    estimator = sagemaker.estimator.Estimator(
        xgboost,
        output_path=f"s3://{bucket}/{NAME}/models",
        hyperparameters={"objective": "binary:logistic", "num_round": 60},
        **machine,
        **common,
    )
    ranges = {"eta": ContinuousParameter(0.05, 0.5), "max_depth": IntegerParameter(2, 6)}
    tuner = HyperparameterTuner(
        estimator,
        "validation:logloss",
        ranges,
        objective_type="Minimize",
        max_jobs=4,
        max_parallel_jobs=2,
    )
    channels = {
        name: TrainingInput(data[name].S3Output.S3Uri, content_type="text/csv")
        for name in ("train", "validation")
    }
    return TuningStep("Tune", tuner.fit(channels), cache_config=CACHE)


def evaluating(artifact: Any, data: Any, report: Any) -> Any:
    job = ScriptProcessor(image_uri=xgboost, command=["python3"], **machine, **common).run(
        code="src/evaluate.py",
        inputs=[
            ProcessingInput(artifact, f"{ROOT}/model"),
            ProcessingInput(data["test"].S3Output.S3Uri, f"{ROOT}/test"),
        ],
        outputs=[output("report")],
    )
    return ProcessingStep("Evaluate", job, property_files=[report], cache_config=CACHE)


def define() -> Any:
    least_auc = ParameterFloat("LeastAuc", 0.95)
    report = PropertyFile("Report", output_name="report", path="report.json")
    prepare = preparing()
    data = prepare.properties.ProcessingOutputConfig.Outputs
    tune = tuning(data)
    best = tune.get_top_model_s3_uri(0, bucket, f"{NAME}/models")
    package = sagemaker.Model(xgboost, best, **common).register(
        ["text/csv"], ["text/csv"], model_package_group_name=NAME, approval_status="Approved"
    )
    gate = ConditionStep(
        "GoodEnough",
        conditions=[ConditionGreaterThanOrEqualTo(JsonGet("Evaluate", report, "auc"), least_auc)],
        if_steps=[ModelStep("Keep", package)],
        else_steps=[FailStep("Reject", "The test AUC is too low.")],
    )
    steps = [prepare, tune, evaluating(best, data, report), gate]
    return Pipeline(NAME, [least_auc], None, steps, session)


def deploy_and_test() -> None:
    packages = session.sagemaker_client.list_model_packages(
        ModelPackageGroupName=NAME, SortBy="CreationTime", SortOrder="Descending"
    )
    newest = packages["ModelPackageSummaryList"][0]["ModelPackageArn"]
    model = sagemaker.ModelPackage(role, model_package_arn=newest)
    model.deploy(1, "ml.m5.large")
    predictor = sagemaker.Predictor(
        model.endpoint_name, serializer=CSVSerializer(), deserializer=CSVDeserializer()
    )
    try:
        text = S3Downloader.read_file(f"s3://{bucket}/{NAME}/test/test.csv")
        rows = [line.split(",") for line in text.splitlines()]
        scores = predictor.predict([row[1:] for row in rows])
    finally:
        predictor.delete_endpoint()
    right = sum(round(float(s)) == int(row[0]) for [s], row in zip(scores, rows, strict=True))
    print(f"Version {newest.rpartition('/')[2]} gets {right} of {len(rows)} test rows right")


if __name__ == "__main__":
    pipeline = define()
    pipeline.upsert(role)
    execution = pipeline.start()
    try:
        execution.wait(delay=2, max_attempts=1800)
    finally:
        for step in reversed(execution.list_steps()):
            note = "(cached)" if "CacheHitResult" in step else step.get("FailureReason", "")
            print(f"{step['StepName']}: {step['StepStatus']} {note}")
    deploy_and_test()
