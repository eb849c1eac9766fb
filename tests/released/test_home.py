"""home/ is what `sagedock up` of release 0.2.0 left, with its database as SQL, less its keys."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from support.service import BUCKET, Up

SAMPLE = Path(__file__).with_name("home")


def test_it_opens_whole_and_its_work_goes_on(tmp_path, image_of):
    image_of("tabular", "inference")
    shutil.copytree(SAMPLE / "objects", tmp_path / "home/objects")
    with closing(sqlite3.connect(tmp_path / "home/state.sqlite")) as database:
        database.executescript((SAMPLE / "state.sql").read_text())

    with Up(tmp_path) as up:
        note = up.s3.get_object(Bucket=BUCKET, Key="notes/é.txt")
        assert (note["Body"].read(), note["Metadata"]) == (b"kept", {"by": "test"})

        [tuning] = up.sagemaker.list_hyper_parameter_tuning_jobs()[
            "HyperParameterTuningJobSummaries"
        ]
        tuning = up.describe("HyperParameterTuningJob", tuning["HyperParameterTuningJobName"])
        best = up.describe("TrainingJob", tuning["BestTrainingJob"]["TrainingJobName"])
        assert best["FinalMetricDataList"][0]["Value"] == 2
        assert up.unpacked(best["ModelArtifacts"]["S3ModelArtifacts"]) == {"x": b"2\n"}
        assert "score=2" in up.lines("TrainingJobs", best["TrainingJobName"])

        [pipeline] = up.sagemaker.list_pipelines()["PipelineSummaries"]
        again = up.sagemaker.start_pipeline_execution(PipelineName=pipeline["PipelineName"])
        up.settled("PipelineExecution", again["PipelineExecutionArn"], "Succeeded")
        assert "CacheHitResult" in up.steps(again["PipelineExecutionArn"])["Tune"]

        group = up.describe("ModelPackageGroup", "group")["ModelPackageGroupArn"]
        assert up.sagemaker.list_tags(ResourceArn=group)["Tags"] == [{"Key": "team", "Value": "a"}]
        packages = up.sagemaker.list_model_packages(ModelPackageGroupName="group")
        assert packages["ModelPackageSummaryList"][0]["ModelApprovalStatus"] == "Approved"

        [endpoint] = up.sagemaker.list_endpoints()["Endpoints"]
        assert up.invoke(endpoint["EndpointName"]) == "back"
