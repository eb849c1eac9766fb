"""Two runs of an experiment. The first is also written from inside a job."""

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path

request = json.loads(sys.argv[1])
image, role = request["AlgorithmSpecification"]["TrainingImage"], request["RoleArn"]

if version("sagemaker").startswith("2"):
    from sagemaker import Session
    from sagemaker.analytics import ExperimentAnalytics
    from sagemaker.estimator import Estimator
    from sagemaker.experiments import Experiment, Run, list_runs

    def train(run):
        given = {"hyperparameters": request["HyperParameters"], "sagemaker_session": session}
        Estimator(image, role, 1, "ml.m5.large", **given).fit(job_name="inside", logs=False)
else:
    from sagemaker.core.analytics import ExperimentAnalytics
    from sagemaker.core.experiments.experiment import Experiment
    from sagemaker.core.experiments.run import Run, list_runs
    from sagemaker.core.helper.session_helper import Session

    def train(run):
        client, name = session.sagemaker_client, {"TrainingJobName": "inside"}
        client.create_training_job(**name, **request, ExperimentConfig=run.experiment_config)
        client.get_waiter("training_job_completed_or_stopped").wait(
            **name, WaiterConfig={"Delay": 1, "MaxAttempts": 600}
        )


# With a prefix, the SDK expects its default bucket to exist.
session = Session(default_bucket_prefix="team")
with Run(experiment_name="Study", run_name="first", sagemaker_session=session) as run:
    run.log_parameters({"rate": 0.5, "kind": "linear"})
    run.log_file(__file__, name="launcher")
    run.log_artifact("data", "s3://work/data", is_output=False)
    for step in range(12):
        run.log_metric("loss", 12 - step, step=step)
    train(run)
with Run(experiment_name="study", run_name="second", sagemaker_session=session) as run:
    run.log_metric("loss", 0.25)
    # What log_confusion_matrix does, without scikit-learn.
    run._log_graph_artifact({"confusionMatrix": [[1]]}, "ConfusionMatrix", True, "matrix")
order = {"sort_by": "metrics.loss.last", "sort_order": "Ascending"}
table = ExperimentAnalytics("study", **order).dataframe()
runs = [each.run_name for each in list_runs("study")]
links = session.sagemaker_client.list_associations(DestinationType="ConfusionMatrix")
charts = [each["DestinationName"] for each in links["AssociationSummaries"]]
time.sleep = lambda _: None  # it waits between deletions
Experiment.load("study")._delete_all("--force")
rows = json.loads(table.to_json(orient="records"))
Path("result.json").write_text(json.dumps([runs, charts, rows]))
