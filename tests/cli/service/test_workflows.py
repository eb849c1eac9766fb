"""Processing, tuning and pipelines through plain boto3."""

import json

import pytest

from support.service import BUCKET, ROLE, refusal, saying, unique, waiting_for
from support.waiting import wait_until


def get(path):
    return {"Get": path}


def step(name, kind, arguments, **more):
    return {"Name": name, "Type": kind, "Arguments": arguments, **more}


def failure_of(up, execution):
    up.settled("PipelineExecution", execution, "Failed")
    return up.steps(execution)["A"]["FailureReason"]


def shell_job(up, command):
    metrics = {"MetricDefinitions": [{"Name": "score", "Regex": r"score=(\S+)"}]}
    return up.training_request(f"#!/bin/sh\n{command}", algorithm=metrics)


def tuning_request(up, ranges, *, command="echo score=0; echo score=$2", **config):
    definition = shell_job(up, command)
    definition["StaticHyperParameters"] = definition.pop("HyperParameters")
    defaults = {
        "Strategy": "Grid",
        "HyperParameterTuningJobObjective": {"Type": "Minimize", "MetricName": "score"},
        "ResourceLimits": {"MaxParallelTrainingJobs": 2},
        "ParameterRanges": ranges,
    }
    return {"HyperParameterTuningJobConfig": defaults | config, "TrainingJobDefinition": definition}


def grid(*values):
    return {"CategoricalParameterRanges": [{"Name": "x", "Values": list(values)}]}


def tune(up, *arguments, **settings):
    name = unique("tune")
    request = tuning_request(up, *arguments, **settings)
    up.sagemaker.create_hyper_parameter_tuning_job(HyperParameterTuningJobName=name, **request)
    return name


def trials(up, name, **more):
    pages = up.sagemaker.get_paginator("list_training_jobs_for_hyper_parameter_tuning_job")
    listed = pages.paginate(
        HyperParameterTuningJobName=name, PaginationConfig={"PageSize": 2}, **more
    )
    return listed.build_full_result()["TrainingJobSummaries"]


def test_processing_on_two_hosts_with_nested_and_sharded_inputs(up):
    for name in "abc":
        up.put(f"raw/{name}", name)
    script = """
        import json, os, pathlib
        host = json.load(open("/opt/ml/config/resourceconfig.json"))["current_host"]
        job = json.load(open("/opt/ml/config/processingjobconfig.json"))["ProcessingJobName"]
        os.chdir("/opt/ml/processing")
        open("input/written", "w")
        pathlib.Path("out", host).write_text(" ".join([*sorted(os.listdir("input")), job]))
        os.symlink("/etc/hostname", "out/link")
        open("/opt/ml/output/message", "w").write(os.environ["WORD"] * 1000)
    """
    sharded = {"S3Uri": f"s3://{BUCKET}/raw", "S3DataDistributionType": "ShardedByS3Key"}
    request = up.processing_request(
        script,
        hosts=2,
        inputs={"input": sharded},
        outputs={"out": {"S3Uri": f"s3://{BUCKET}/processed"}},
        Environment={"WORD": "done"},
    )
    up.sagemaker.create_processing_job(ProcessingJobName="two", **request)
    assert up.settled("ProcessingJob", "two", "Completed")["ExitMessage"] == "done" * 256
    assert {key: up.get(f"processed/{key}") for key in up.keys("processed/")} == {
        "algo-1": b"a c code written two",
        "algo-2": b"b code written two",
    }
    outside = up.processing_request("", outputs={"../../../etc": {"S3Uri": f"s3://{BUCKET}/x"}})
    create = up.sagemaker.create_processing_job
    assert "not below /opt/ml/processing" in refusal(create, ProcessingJobName="out", **outside)


def test_a_continuous_output_appears_while_it_runs_and_a_stop_is_sigint(up):
    script = """
        import time
        try:
            open("/opt/ml/processing/out/early", "w").close()
            time.sleep(600)
        except KeyboardInterrupt:
            open("/opt/ml/processing/out/late", "w").close()
    """
    output = {"S3Uri": f"s3://{BUCKET}/continuous", "S3UploadMode": "Continuous"}
    request = up.processing_request(script, outputs={"out": output})
    up.sagemaker.create_processing_job(ProcessingJobName="slow", **request)
    wait_until(lambda: up.keys("continuous/"), "the first output")
    up.sagemaker.stop_processing_job(ProcessingJobName="slow")
    up.settled("ProcessingJob", "slow", "Stopped")
    assert up.keys("continuous/") == ["early", "late"]


def test_a_grid_tries_each_value_and_outlives_failed_trials(up):
    command = 'echo score=0; echo score=$2; [ "$2" != 0.5 ]'
    name = tune(up, grid("3", "1", "0.5", "nan", "2"), command=command)
    record = up.settled("HyperParameterTuningJob", name, "Completed")
    assert record["BestTrainingJob"]["TunedHyperParameters"] == {"x": "1"}
    assert record["TrainingJobStatusCounters"]["NonRetryableError"] == 1
    assert record["ObjectiveStatusCounters"] == {"Succeeded": 3, "Pending": 0, "Failed": 2}
    ordered = trials(up, name, SortBy="FinalObjectiveMetricValue", SortOrder="Ascending")
    assert [each["TunedHyperParameters"]["x"] for each in ordered] == ["1", "2", "3"]
    spans = [(each["CreationTime"], each["TrainingEndTime"]) for each in trials(up, name)]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) == 2
    child = up.describe("TrainingJob", ordered[0]["TrainingJobName"])
    assert child["HyperParameters"]["_tuning_objective_metric"] == "score"


def test_each_trial_has_checkpoints_of_its_own(up):
    alone = {"MaxParallelTrainingJobs": 1}
    command = "cd /opt/ml/checkpoints; touch $2; echo score=$(ls | wc -l)"
    request = tuning_request(up, grid("a", "b"), command=command, ResourceLimits=alone)
    request["TrainingJobDefinition"]["CheckpointConfig"] = {"S3Uri": f"s3://{BUCKET}/trials"}
    up.sagemaker.create_hyper_parameter_tuning_job(HyperParameterTuningJobName="own", **request)
    up.settled("HyperParameterTuningJob", "own", "Completed")
    tried = {t["TrainingJobName"]: t["TunedHyperParameters"]["x"] for t in trials(up, "own")}
    assert up.keys("trials/") == [f"{job}/{value}" for job, value in sorted(tried.items())]


def test_tuning_ends_at_its_target_when_it_is_stopped_or_with_no_objective(up):
    alone = {"ResourceLimits": {"MaxParallelTrainingJobs": 1}}
    target = {"TuningJobCompletionCriteria": {"TargetObjectiveMetricValue": 1}}
    reached = tune(up, grid("2", "1", "0"), **alone, **target)
    silent = tune(up, grid("1"), command="true")
    stopped = tune(
        up, grid("1", "2"), command="trap exit TERM; echo begun; sleep 600 & wait", **alone
    )
    up.settled("HyperParameterTuningJob", reached, "Completed")
    assert len(trials(up, reached)) == 2
    assert "objective" in up.settled("HyperParameterTuningJob", silent, "Failed")["FailureReason"]
    up.await_line(trials(up, stopped)[0]["TrainingJobName"], "begun")
    up.sagemaker.stop_hyper_parameter_tuning_job(HyperParameterTuningJobName=stopped)
    up.settled("HyperParameterTuningJob", stopped, "Stopped")
    assert [each["TrainingJobStatus"] for each in trials(up, stopped)] == ["Stopped"]


def test_a_pipeline_passes_values_along_takes_a_branch_and_caches(up):
    measuring = """
        import json, sys
        json.dump({"runs": [{"score": float(sys.argv[1])}]}, open("/opt/ml/processing/out/r", "w"))
    """
    place = {"On": "/", "Values": [f"s3://{BUCKET}", get("Execution.PipelineExecutionId")]}
    measure = up.processing_request(measuring, outputs={"out": {"S3Uri": {"Std:Join": place}}})
    measure["AppSpecification"]["ContainerArguments"] = [
        {"Std:Join": {"On": "", "Values": [get("Parameters.Score")]}}
    ]
    measure["ProcessingResources"]["ClusterConfig"]["InstanceCount"] = get("Parameters.Hosts")
    report = {"PropertyFileName": "Report", "OutputName": "out", "FilePath": "r"}
    score = {"PropertyFile": get("Steps.Measure.PropertyFiles.Report"), "Path": "runs[0].score"}
    measured = get("Steps.Measure.ProcessingOutputConfig.Outputs['out'].S3Output.S3Uri")
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": measured}}
    container = up.container(saying("!"))
    best = get("Steps.Tune.TrainingJobSummaries[0].TunedHyperParameters['x']")
    register = {"ModelPackageGroupName": "chosen", "CustomerMetadataProperties": {"x": best}}
    transform = {
        "ModelName": get("Steps.Model.ModelName"),
        "TransformInput": {"DataSource": source, "ContentType": "text/csv"},
        "TransformOutput": {"S3OutputPath": f"s3://{BUCKET}/scored"},
        "TransformResources": {"InstanceType": "ml.m5.large", "InstanceCount": 1},
    }
    is_low = {"Type": "LessThan", "LeftValue": {"Std:JsonGet": score}, "RightValue": 0.5}
    message = {"Std:Join": {"On": " ", "Values": ["Only", {"Std:JsonGet": score}]}}
    cached = {"CacheConfig": {"Enabled": True, "ExpireAfter": "PT1H"}}
    steps = [
        step("Measure", "Processing", measure, PropertyFiles=[report], **cached),
        step("Tune", "Tuning", tuning_request(up, grid("2", "1")), **cached),
        step(
            "Gate",
            "Condition",
            {
                "Conditions": [{"Type": "Not", "Condition": is_low}],
                "IfSteps": [
                    step("Register", "RegisterModel", register),
                    step(
                        "Model", "Model", {"PrimaryContainer": container, "ExecutionRoleArn": ROLE}
                    ),
                    step("Score", "Transform", transform),
                ],
                "ElseSteps": [step("Refuse", "Fail", {"ErrorMessage": message})],
            },
        ),
    ]
    parameters = [
        {"Name": "Score", "Type": "Float", "DefaultValue": 0.75},
        {"Name": "Hosts", "Type": "Integer", "DefaultValue": 1},
    ]
    first = up.start_pipeline(*steps, parameters=parameters)
    up.settled("PipelineExecution", first, "Succeeded")
    states = up.steps(first)
    assert states.keys() == {"Measure", "Tune", "Gate", "Register", "Model", "Score"}
    assert states["Tune"]["StartTime"] < states["Measure"]["EndTime"]
    assert up.get("scored/r.out") == b'{"runs": [{"score": 0.75}]}!'
    package = up.describe("ModelPackage", states["Register"]["Metadata"]["RegisterModel"]["Arn"])
    assert package["CustomerMetadataProperties"] == {"x": "1"}

    name = first.split("/")[1]
    # SageMaker's cache does not compare this.
    steps[1]["Arguments"]["TrainingJobDefinition"]["Environment"] = {"CHANGED": "yes"}
    second = up.start_pipeline(*steps, parameters=parameters, given={"Score": "0.25"}, name=name)
    up.settled("PipelineExecution", second, "Failed")
    states = up.steps(second)
    assert states["Refuse"]["FailureReason"] == "Only 0.25"
    assert states["Tune"]["CacheHitResult"] == {"SourcePipelineExecutionArn": first}
    assert "CacheHitResult" not in states["Measure"]
    assert "Register" not in states
    listed = up.sagemaker.list_pipeline_executions(PipelineName=name)["PipelineExecutionSummaries"]
    assert [each["PipelineExecutionArn"] for each in listed] == [second, first]
    values = up.sagemaker.list_pipeline_parameters_for_execution(PipelineExecutionArn=second)
    assert values["PipelineParameters"][0] == {"Name": "Score", "Value": "0.25"}
    wrong = {"PipelineName": name, "PipelineParameters": [{"Name": "Hosts", "Value": "two"}]}
    assert "type Integer" in refusal(up.sagemaker.start_pipeline_execution, **wrong)
    up.sagemaker.delete_pipeline(PipelineName=name)


def test_a_definition_in_s3_runs_one_step_at_a_time_if_it_is_told_to(up):
    steps = [step(name, "Training", shell_job(up, "true")) for name in "AB"]
    up.put("definition", json.dumps({"Steps": steps}))
    up.sagemaker.create_pipeline(
        PipelineName="serial",
        RoleArn=ROLE,
        PipelineDefinitionS3Location={"Bucket": BUCKET, "ObjectKey": "definition"},
        ParallelismConfiguration={"MaxParallelExecutionSteps": 1},
    )
    execution = up.sagemaker.start_pipeline_execution(PipelineName="serial")["PipelineExecutionArn"]
    up.settled("PipelineExecution", execution, "Succeeded")
    assert up.steps(execution)["A"]["EndTime"] <= up.steps(execution)["B"]["StartTime"]


def test_a_pipeline_stops_and_is_retried_from_where_it_was(up):
    key = unique("go")
    execution = up.start_pipeline(
        step("First", "Training", shell_job(up, "true")),
        step("Wait", "Processing", up.processing_request(waiting_for(key)), DependsOn=["First"]),
        step("Last", "Training", shell_job(up, "true"), DependsOn=["Wait"]),
    )
    made = wait_until(lambda: up.steps(execution).get("Wait", {}).get("Metadata"), "the step")
    up.await_line(made["ProcessingJob"]["Arn"].split("/")[1], "waiting", "ProcessingJobs")
    up.sagemaker.stop_pipeline_execution(PipelineExecutionArn=execution)
    up.settled("PipelineExecution", execution, "Stopped")
    before = up.steps(execution)
    assert {n: s["StepStatus"] for n, s in before.items()} == {
        "First": "Succeeded",
        "Wait": "Stopped",
    }
    up.put(key, "")
    up.sagemaker.retry_pipeline_execution(PipelineExecutionArn=execution)
    up.settled("PipelineExecution", execution, "Succeeded")
    assert up.steps(execution)["First"] == before["First"]


@pytest.mark.parametrize("keys", [["x" * 300], ["taken", "taken/below"]])
def test_a_key_that_cannot_be_a_file_name_is_not_retried(up, keys):
    folder = unique("keys")
    for key in keys:
        up.put(f"{folder}/{key}", "1")
    request = up.processing_request("", inputs={"data": {"S3Uri": f"s3://{BUCKET}/{folder}/"}})
    policy = {"ExceptionType": ["SageMaker.JOB_INTERNAL_ERROR"], "IntervalSeconds": 0}
    execution = up.start_pipeline(step("A", "Processing", request, RetryPolicies=[policy]))
    reason = failure_of(up, execution)
    assert "ClientError" in reason
    assert keys[0][:50] in reason
    assert up.steps(execution)["A"]["AttemptCount"] == 1


def test_a_transform_that_is_retried_first_withdraws_what_it_wrote(up):
    folder = f"s3://{BUCKET}/{unique('transform')}"
    prefix = folder.rpartition("/")[2]
    for name in ("in/good", "in/other", "out/mine"):
        up.put(f"{prefix}/{name}", name)
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": f"{folder}/in/"}}
    request = {
        "ModelName": up.model(up.container(saying("!", "assert 'other' not in body"))),
        "TransformInput": {"DataSource": source, "ContentType": "text/csv"},
        "TransformOutput": {"S3OutputPath": f"{folder}/out"},
        "TransformResources": {"InstanceType": "ml.m5.large", "InstanceCount": 1},
        "ModelClientConfig": {"InvocationsMaxRetries": 0},
    }
    execution = up.start_pipeline(step("A", "Transform", request))
    up.settled("PipelineExecution", execution, "Failed")
    assert up.keys(f"{folder}/out/") == ["good.out", "mine"]
    up.s3.delete_object(Bucket=BUCKET, Key=f"{prefix}/in/good")
    up.put(f"{prefix}/in/other", "mended")
    up.sagemaker.retry_pipeline_execution(PipelineExecutionArn=execution)
    up.settled("PipelineExecution", execution, "Succeeded")
    assert up.keys(f"{folder}/out/") == ["mine", "other.out"]


def test_a_policy_retries_the_services_faults_and_not_the_scripts(up):
    policy = {"ExceptionType": ["SageMaker.JOB_INTERNAL_ERROR"], "MaxAttempts": 3}
    retried = {"RetryPolicies": [policy | {"IntervalSeconds": 0}]}
    (jobs := up.home / "jobs").mkdir(exist_ok=True)
    jobs.rename(up.home / "away")
    jobs.touch()
    try:
        execution = up.start_pipeline(step("A", "Processing", up.processing_request(""), **retried))
        assert "InternalServerError" in failure_of(up, execution)
    finally:
        jobs.unlink()
        (up.home / "away").rename(jobs)
    assert up.steps(execution)["A"]["AttemptCount"] == 3
    execution = up.start_pipeline(
        step("A", "Processing", up.processing_request("1 / 0"), **retried)
    )
    assert "AlgorithmError" in failure_of(up, execution)
    assert up.steps(execution)["A"]["AttemptCount"] == 1


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (
            [step("A", "Condition", {"Conditions": [], "IfSteps": [step("B", "EMR", {})]})],
            "EMR, as B",
        ),
        (
            [step("A", "Fail", {"ErrorMessage": get("Parameters.Absent")})],
            "unknown Parameters.Absent",
        ),
        ([step("A", "Fail", {}, DependsOn=["A"])], "depend on each other"),
        ([step("A", "Fail", {}), step("A", "Fail", {})], "a name of its own"),
        ([step("A", "Training", {}, CacheConfig={"Enabled": True})], "ExpireAfter"),
        ([{"Name": "A"}], "lacks 'Type'"),
    ],
)
def test_a_pipeline_that_could_not_run_is_refused_when_it_is_created(idle, steps, message):
    request = {
        "PipelineName": "a",
        "RoleArn": ROLE,
        "PipelineDefinition": json.dumps({"Steps": steps}),
    }
    assert message in refusal(idle.sagemaker.create_pipeline, **request)
