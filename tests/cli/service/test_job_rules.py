"""What AWS refuses in training, tuning and processing jobs, and what it makes of the rest."""

import json
from types import SimpleNamespace

import pytest

from sagedock.platform.jobs import finishing
from sagedock.service.sagemaker.tuning.criteria import Stagnation
from sagedock.service.sagemaker.tuning.early_stopping import MedianRule
from support.service import BUCKET, SKLEARN, XGBOOST, channel, refusal, unique

SCORE = {"MetricDefinitions": [{"Name": "score", "Regex": r"score=(\S+)"}]}
FAST = {"InputMode": "FastFile"}
SPOT = {"EnableManagedSpotTraining": True}
FOLDER = f"s3://{BUCKET}/rows-01"
ROUND = r"printf '[0]\ttrain-logloss:0.5\tvalidation-logloss:0.25\n'"


def shell(command):
    return f"#!/bin/sh\n{command}"


def limits(run, **wait):
    return {"StoppingCondition": {"MaxRuntimeInSeconds": run, **wait}}


def choices(*names, values=("1",)):
    return {"CategoricalParameterRanges": [{"Name": n, "Values": list(values)} for n in names]}


def objective(name, direction="Minimize"):
    return {"HyperParameterTuningJobObjective": {"Type": direction, "MetricName": name}}


def budget(strategy, trials, at_once=1):
    given = {"MaxNumberOfTrainingJobs": trials, "MaxParallelTrainingJobs": at_once}
    return {"Strategy": strategy, "ResourceLimits": given}


def tuning(up, command="", job=None, **config):
    definition = up.training_request(shell(command), **job or {"algorithm": SCORE})
    definition["StaticHyperParameters"] = definition.pop("HyperParameters")
    defaults = {"Strategy": "Grid", "ResourceLimits": {"MaxParallelTrainingJobs": 1}}
    defaults |= {"ParameterRanges": choices("eta"), **objective("score")}
    return {
        "HyperParameterTuningJobName": unique("tune"),
        "HyperParameterTuningJobConfig": defaults | config,
        "TrainingJobDefinition": definition,
    }


def tuned(up, request, expected="Completed"):
    up.sagemaker.create_hyper_parameter_tuning_job(**request)
    return up.settled("HyperParameterTuningJob", request["HyperParameterTuningJobName"], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": XGBOOST, "algorithm": SCORE}, "can't override the metric definitions"),
        (limits(100 * 86_400), "28 days"),
        (SPOT, "needs StoppingCondition.MaxWaitTimeInSeconds"),
        (
            SPOT | limits(600, MaxWaitTimeInSeconds=599),
            "at least MaxRuntimeInSeconds, which is 600",
        ),
        (SPOT | {"StoppingCondition": {"MaxWaitTimeInSeconds": 600}}, "which is 86400"),
        (limits(600, MaxWaitTimeInSeconds=600), "only supported when EnableManagedSpotTraining"),
        ({"InputDataConfig": [channel("a", FOLDER[:-1], **FAST)]}, "partway through a name"),
        ({"InputDataConfig": [channel("a", FOLDER, CompressionType="Gzip")]}, "need Pipe mode"),
        (
            {
                "InputDataConfig": [
                    channel("a", f"{FOLDER}/a", source={"S3DataType": "ManifestFile"}, **FAST)
                ]
            },
            "takes no manifest",
        ),
        (
            {"InputDataConfig": [channel("a", FOLDER, source={"InstanceGroupNames": ["a"]})]},
            "does not support InputDataConfig[0].DataSource.S3DataSource.InstanceGroupNames",
        ),
        (
            {"ModelPackageConfig": {"ModelPackageGroupArn": "a"}},
            "does not support ModelPackageConfig",
        ),
        ({"image": XGBOOST.replace("us-east-1", "eu-west-1")}, "eu-west-1"),
        ({"Tags": [{"Key": "columns", "Value": "[a, b]"}]}, "Tags[0].Value must match"),
    ],
)
def test_a_training_job_that_aws_refuses_is_refused(idle, change, message):
    idle.put("rows-01/a", "1")
    request = idle.training_request("", **change)
    assert message in refusal(idle.sagemaker.create_training_job, TrainingJobName="a", **request)


LOGLOSS = {"job": {"image": XGBOOST}, **objective("validation:logloss")}
MANY = {
    **choices(*(f"c{n}" for n in range(20))),
    "IntegerParameterRanges": [
        {"Name": f"i{n}", "MinValue": "1", "MaxValue": "2"} for n in range(11)
    ],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (LOGLOSS | {"job": {"image": XGBOOST, "algorithm": SCORE}}, "can't override"),
        (LOGLOSS | objective("validation:profit"), "validation:profit is not a metric"),
        (LOGLOSS | objective("logloss"), "logloss is not a metric"),
        (LOGLOSS | objective("validation:rmse", "Maximize"), "Use Minimize"),
        (LOGLOSS | {"ParameterRanges": choices("eta", "scale_pos_weight")}, "untunable"),
        (objective("validation:logloss"), "Add validation:logloss to MetricDefinitions"),
        ({"ParameterRanges": MANY}, "30 hyperparameters, not 31"),
        (budget("Bayesian", 751), "at most 750"),
        (
            {"ParameterRanges": choices("a", "b", "c", values="0123456789")},
            "750 training jobs, not 1000",
        ),
        (budget("Random", 10_001), "at most 10,000"),
        (budget("Random", 200, 101), "at most 100 training jobs at once"),
        ({"job": {"algorithm": {"MetricDefinitions": SCORE["MetricDefinitions"] * 21}}}, "have 20"),
        ({"job": {"algorithm": SCORE, **SPOT}}, "Spot training needs"),
        ({"job": {"HyperParameterRanges": choices("a")}}, "support TrainingJobDefinition.Hyper"),
    ],
)
def test_a_tuning_job_that_aws_refuses_is_refused(idle, change, message):
    create = idle.sagemaker.create_hyper_parameter_tuning_job
    assert message in refusal(create, **tuning(idle, **change))


def test_a_job_that_saves_no_model_has_no_artifact_and_says_so(up):
    up.put("rows-01/a", "1")
    rule = {"RuleConfigurationName": "a", "RuleEvaluatorImage": "any"}
    job = up.train(
        shell("cat /opt/ml/input/data/a/a"),
        InputDataConfig=[channel("a", f"https://{BUCKET}.s3.amazonaws.com/rows-01", **FAST)],
        ProfilerConfig={"S3OutputPath": f"s3://{BUCKET}/profile"},
        DebugRuleConfigurations=[rule],
        **SPOT | limits(600, MaxWaitTimeInSeconds=600),
    )
    record = up.settled("TrainingJob", job, "Completed")
    assert up.keys(f"jobs/{job}/output/") == []
    assert "saved nothing in /opt/ml/model" in "\n".join(up.lines("TrainingJobs", job))
    container = {
        "Image": record["AlgorithmSpecification"]["TrainingImage"],
        "ModelDataUrl": record["ModelArtifacts"]["S3ModelArtifacts"],
    }
    assert "Could not find model data" in refusal(lambda: up.model(container))

    assert record["ProfilingStatus"] == "Enabled"
    assert record["ProfilerConfig"]["ProfilingIntervalInMilliseconds"] == 500
    assert record["DebugRuleConfigurations"] == [rule | {"VolumeSizeInGB": 0}]
    assert record["InputDataConfig"][0]["CompressionType"] == "None"


def test_a_job_runs_in_the_region_of_its_caller(up):
    irish, job = up.new_client("sagemaker", region_name="eu-west-1"), unique("irish")
    script = shell("echo in $AWS_REGION and $AWS_DEFAULT_REGION")
    request = up.training_request(script, image=SKLEARN.replace("us-east-1", "eu-west-1"))
    irish.create_training_job(TrainingJobName=job, **request)
    up.settled("TrainingJob", job, "Completed")
    assert "in eu-west-1 and eu-west-1" in up.lines("TrainingJobs", job)


def test_a_script_on_xgboosts_image_is_tuned_by_the_images_own_metrics(up):
    best = tuned(up, tuning(up, ROUND, **LOGLOSS))["BestTrainingJob"]
    assert best["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] == 0.25


def test_a_trial_that_runs_out_of_time_keeps_its_objective(up):
    command = "trap exit TERM; echo score=7; sleep 600 & wait"
    request = tuning(up, command, job={"algorithm": SCORE, **limits(10)})
    best = tuned(up, request)["BestTrainingJob"]
    assert best["TrainingJobStatus"] == "Stopped"
    assert best["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] == 7


def test_a_trial_that_lags_behind_the_median_is_stopped_and_keeps_its_objective(up):
    command = """trap exit TERM; echo score=$2
        if [ $2 = 9 ]; then sleep 500 & wait; else echo score=$2; fi"""
    ranges = choices("x", values=("5", "9", "2"))
    request = tuning(up, command, ParameterRanges=ranges, TrainingJobEarlyStoppingType="Auto")
    listed = up.sagemaker.list_training_jobs_for_hyper_parameter_tuning_job(
        HyperParameterTuningJobName=tuned(up, request)["HyperParameterTuningJobName"],
        SortBy="CreationTime",
        SortOrder="Ascending",
    )
    assert [
        (each["TrainingJobStatus"], each["FinalHyperParameterTuningJobObjectiveMetric"]["Value"])
        for each in listed["TrainingJobSummaries"]
    ] == [("Completed", 5), ("Stopped", 9), ("Completed", 2)]


@pytest.mark.parametrize(
    ("values", "direction", "is_stopped"),
    [
        ([], "Maximize", False),
        ([1], "Maximize", True),
        ([2], "Maximize", False),
        ([0, 3], "Maximize", False),  # the averages by then are 2, 3 and 50
        ([9, 2.9], "Maximize", True),
        ([0, 3.1], "Minimize", True),
        ([0, 0, 0], "Maximize", False),  # the others ended there
    ],
)
def test_the_median_is_that_of_the_running_averages(values, direction, is_stopped):
    curves = {"a": [1, 3, 9], "b": [2, 4, 9], "c": [50, 50, 50], "short": [-9], "new": values}

    def readings(job, _):
        both = ((("algo-1", value), ("algo-2", -99)) for value in curves[job])
        return [(0, *each) for pair in both for each in pair]

    rule = MedianRule(SimpleNamespace(readings=readings), {"MetricName": "m", "Type": direction})
    assert rule.stops("new", ["a", "b", "c", "short"]) == is_stopped
    assert not rule.stops("new", [])


def test_tuning_ends_when_it_stops_improving(up):
    criteria = {"BestObjectiveNotImproving": {"MaxNumberOfTrainingJobsNotImproving": 3}}
    ranges = choices("x", values=("100", "99.5", "200", "99.4", "1"))
    request = tuning(
        up, "echo score=$2", ParameterRanges=ranges, TuningJobCompletionCriteria=criteria
    )
    record = tuned(up, request)
    assert record["TrainingJobStatusCounters"]["Completed"] == 4
    assert record["BestTrainingJob"]["TunedHyperParameters"] == {"x": "99.4"}
    assert record["TuningJobCompletionDetails"] == {"NumberOfTrainingJobsObjectiveNotImproving": 3}
    assert record["ConsumedResources"]["RuntimeInSeconds"] > 0


@pytest.mark.parametrize(
    ("scores", "count", "converged_at"),
    [
        ([], 0, None),
        ([0, 0, 0], 2, None),
        ([100, 100.5, 101], 2, None),
        ([-100, -200, -98], 0, None),
        ([1] * 10, 9, None),
        ([1] * 12 + [2], 0, 10),
    ],
)
def test_convergence_is_ten_trials_without_an_improvement(scores, count, converged_at):
    found = Stagnation.of(reversed(list(enumerate(scores))))
    assert found.details["NumberOfTrainingJobsObjectiveNotImproving"] == count
    assert found.details.get("ConvergenceDetectedTime") == converged_at
    for flag in ("Enabled", "Disabled"):
        criteria = {"ConvergenceDetected": {"CompleteOnConvergence": flag}}
        assert found.meets(criteria) == bool(converged_at and flag == "Enabled")


def test_the_hosts_exit_messages_are_joined_and_must_be_utf_8(up):
    script = """
        import json, os
        host = json.load(open("/opt/ml/config/resourceconfig.json"))["current_host"]
        print(json.dumps(json.load(open("/opt/ml/config/processingjobconfig.json"))))
        text = host + "!" + "é" * 400 * int(host[-1])  # the second is cut within a character
        open("/opt/ml/output/message", "w", encoding=os.environ["AS"]).write(text)
    """
    good, bad = unique("good"), unique("bad")
    for name, hosts, encoding in ((good, 2, "utf-8"), (bad, 1, "latin-1")):
        request = up.processing_request(script, hosts=hosts, Environment={"AS": encoding})
        up.sagemaker.create_processing_job(ProcessingJobName=name, **request)
    message = up.settled("ProcessingJob", good, "Completed")["ExitMessage"]
    assert message == f"algo-1!{'é' * 400}algo-2!{'é' * 105}"
    reason = up.settled("ProcessingJob", bad, "Failed")["FailureReason"]
    assert reason == f"ClientError: {finishing.NOT_TEXT}"
    told = json.loads(next(each for each in up.lines("ProcessingJobs", bad) if each[:1] == "{"))
    assert told["AppSpecification"]["ContainerArguments"] is None
    assert told["ProcessingInputs"][0]["S3Input"]["S3InputMode"] == "File"
    assert told["StoppingCondition"] == {"MaxRuntimeInSeconds": 86_400}
