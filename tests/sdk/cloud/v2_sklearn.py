"""SDK v2 as for AWS: the three processors, a tuner, and the other kinds of endpoint."""

import json
from pathlib import Path

import sagemaker
from sagemaker.async_inference import AsyncInferenceConfig
from sagemaker.processing import (
    FrameworkProcessor,
    ProcessingInput,
    ProcessingOutput,
    ScriptProcessor,
)
from sagemaker.s3 import S3Downloader
from sagemaker.serverless import ServerlessInferenceConfig
from sagemaker.sklearn import SKLearn, SKLearnProcessor
from sagemaker.tuner import ContinuousParameter, HyperparameterTuner

session, result = sagemaker.Session(), {"counts": []}
common = {"role": sagemaker.get_execution_role(), "instance_type": "ml.m5.large"}
data = session.upload_data("line")
image = sagemaker.image_uris.retrieve("xgboost", session.boto_region_name, "1.7-1")

for processor, code in (
    (SKLearnProcessor("1.0-1", instance_count=2, **common), {}),
    (ScriptProcessor(image_uri=image, command=["python3"], instance_count=1, **common), {}),
    (
        FrameworkProcessor(SKLearn, "1.0-1", instance_count=1, **common),
        {"code": "count.py", "source_dir": "scripts/sklearn"},
    ),
):
    rows = ProcessingInput(
        data, "/opt/ml/processing/rows", s3_data_distribution_type="ShardedByS3Key"
    )
    processor.run(
        **code or {"code": "scripts/sklearn/count.py"},
        inputs=[rows],
        outputs=[ProcessingOutput("/opt/ml/processing/counts")],
    )
    job = processor.latest_job.describe()
    files = S3Downloader.list(job["ProcessingOutputConfig"]["Outputs"][0]["S3Output"]["S3Uri"])
    counts = [json.loads(S3Downloader.read_file(each))["rows"] for each in files]
    result["counts"].append([job["ExitMessage"], *counts])

metrics = [{"Name": "r2", "Regex": r"r2=(\S+)"}]
estimator = SKLearn("scripts/sklearn/train.py", "1.0-1", metric_definitions=metrics, **common)
ranges = {"alpha": ContinuousParameter(1e-4, 1e-2)}
tuner = HyperparameterTuner(estimator, "r2", ranges, metrics, max_jobs=3, max_parallel_jobs=2)
tuner.fit({"train": data})
trials = tuner.analytics().dataframe().sort_values("alpha")
result["trials"] = trials[["alpha", "FinalObjectiveValue"]].values.tolist()
result["best is mildest"] = tuner.best_training_job() == trials["TrainingJobName"].iloc[0]
best = tuner.best_estimator()
result["curve"] = best.training_job_analytics.dataframe()["value"].tolist()

predictor = tuner.deploy(1, "ml.m5.large")
answers = result["answers"] = [predictor.predict([[10]])]
predictor.update_endpoint(2, "ml.c5.xlarge")
answers.append(predictor.predict([[10]]))
predictor.delete_endpoint()
for options in (
    {"serverless_inference_config": ServerlessInferenceConfig()},
    {"async_inference_config": AsyncInferenceConfig()},
):
    predictor = best.create_model().deploy(1, "ml.m5.large", **options)
    answers.append(predictor.predict([[10]]))
    predictor.delete_endpoint()
Path("result.json").write_text(json.dumps(result, default=lambda array: array.item()))
