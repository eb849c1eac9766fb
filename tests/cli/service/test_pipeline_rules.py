"""What SageMaker refuses in a pipeline, how one fails, and its versions. No job runs."""

import json

import pytest

from support.service import BUCKET, ROLE, SKLEARN, refusal, unique

PARAMETERS = [{"Name": "Rate", "Type": "Float", "DefaultValue": 0.5}]
RATE = {"Get": "Parameters.Rate"}
AS_TEXT = {"Std:Join": {"On": "", "Values": [RATE]}}
CLUSTER = "ProcessingResources.ClusterConfig"
FAULT = {"ExceptionType": ["Step.SERVICE_FAULT"]}


def step(kind, arguments, name="A", **more):
    return {"Name": name, "Type": kind, "Arguments": arguments, **more}


def gate(*steps, conditions=(), name="Gate", **more):
    """Its steps never run."""
    return step("Condition", {"Conditions": list(conditions), "ElseSteps": steps}, name, **more)


def processing(*words, count=1, policy=None, **more):
    cluster = {"InstanceType": "ml.m5.large", "InstanceCount": count, "VolumeSizeInGB": 1}
    arguments = {
        "RoleArn": ROLE,
        "AppSpecification": {"ImageUri": SKLEARN, "ContainerArguments": words or ["x"]},
        "ProcessingResources": {"ClusterConfig": cluster},
    }
    return step("Processing", arguments | more, RetryPolicies=[policy] if policy else [])


def failing(message, name="Stop"):
    return step("Fail", {"ErrorMessage": message}, name)


def reading(path, **source):
    return failing({"Std:JsonGet": {"Path": path, **(source or {"S3Uri": f"s3://{BUCKET}/r"})}})


def calling(output_type="Integer", **inputs):
    outputs = [{"OutputName": "n", "OutputType": output_type}]
    return step("Lambda", inputs, FunctionArn="arn:function", OutputParameters=outputs)


def creation(steps, **more):
    definition = json.dumps({"Parameters": PARAMETERS, "Steps": steps, **more})
    return {"PipelineName": unique("rules"), "RoleArn": ROLE, "PipelineDefinition": definition}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([processing(RATE)], r"\[Parameters.Rate\] to argument of type \[String\].*to_string"),
        ([failing(RATE)], "to_string"),
        ([calling(), failing({"Get": "Steps.A.OutputParameters['n']"})], "to_string"),
        ([processing(), failing({"Get": f"Steps.A.{CLUSTER}.InstanceCount"})], "to_string"),
        ([processing(), failing({"Get": f"Steps.A.{CLUSTER}.Colour"})], "Unknown property"),
        ([processing(), failing({"Get": "Steps.A.RoleArn.Name"})], "DescribeProcessingJob"),
        ([gate(processing(Environment=AS_TEXT))], "Environment must be a map"),
        ([gate(processing(ProcessingInputs=RATE))], "Put it inside a list"),
        ([gate(processing(RoleArn=None))], "In the step A.*RoleArn must not be null"),
        ([gate(processing(count="many"))], "InstanceCount must be of type integer"),
        ([gate(processing(NetworkConfig={"Colour": 1}))], "Unknown Argument member 'Colour'"),
        ([gate(step("Model", {"PrimaryContainer": {"Image": SKLEARN}}))], "ExecutionRoleArn"),
        (
            [processing(), gate(reading("a", PropertyFile={"Get": "Steps.A.PropertyFiles.R"}))],
            r"Unknown property reference \[Steps.A.PropertyFiles.R\]",
        ),
        ([calling(), failing({"Get": "Steps.A.OutputParameters['m']"})], "Unknown property"),
        ([gate(gate(name="Inner"))], "branch of another"),
        ([failing(""), gate(DependsOn=["Stop"])], "Gate can not depends on Stop"),
        ([gate(conditions=[{"Type": "Not", "Expression": {"Type": "In"}}])], "key Condition"),
        ([gate(conditions=[{"Type": "Equals", "LeftValue": 0}])], "RightValue"),
        ([processing(policy={"ExceptionType": ["Any"]})], "ExceptionType"),
        ([processing(policy=FAULT | {"MaxAttempts": 99})], "at most 20"),
        ([processing(policy=FAULT | {"MaxAttempts": "2"})], "must be numbers"),
        ([processing(policy=FAULT | {"MaxAttempts": 2, "ExpireAfterMin": 2})], "not both"),
        ([reading("runs[?(@.auc > 0.5)].name")], "no filter"),
        ([reading("runs[0:1]")], "slice"),
        ([reading("runs.max()")], "other function"),
        ([reading("")], "needs a Path"),
        ([failing({"Std:Join": {"Values": []}})], "text in On"),
        ([calling(rows=[1])], "input rows is a list"),
        ([calling("List")], "Each output needs"),
        ([step("Lambda", {})], "FunctionArn"),
        ([step("Callback", {})], "SqsQueueUrl"),
        ([step("Fail", {}, RetryPolicies=3)], "Unable to parse"),
    ],
)
def test_a_step_is_checked_when_its_pipeline_is_created(idle, steps, message):
    with pytest.raises(idle.sagemaker.exceptions.ClientError, match=message):
        idle.sagemaker.create_pipeline(**creation(steps))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"Parameters": [{"Name": "a b", "Type": "String"}]}, "cannot name a parameter"),
        ({"Parameters": [{"Name": "a", "Type": "Float", "DefaultValue": "1"}]}, "type Float"),
        ({"MlflowConfig": {"MlflowResourceArn": "arn"}}, "support MlflowConfig"),
    ],
)
def test_the_rest_of_a_definition_is_checked(idle, more, message):
    assert message in refusal(idle.sagemaker.create_pipeline, **creation([gate()], **more))


def test_a_number_that_is_converted_is_accepted_and_an_update_is_checked_too(idle):
    request = creation([gate(processing(AS_TEXT, policy=FAULT | {"MaxAttempts": 20}))])
    idle.sagemaker.create_pipeline(**request)
    wrong = creation([processing(RATE)]) | {"PipelineName": request["PipelineName"]}
    assert "to_string" in refusal(idle.sagemaker.update_pipeline, **wrong)


@pytest.mark.parametrize(("message", "reason"), [(AS_TEXT, "0.5"), ("", None)])
def test_a_fail_step_ends_an_execution_for_good(idle, message, reason):
    execution = idle.start_pipeline(failing(message), parameters=PARAMETERS)
    record = idle.settled("PipelineExecution", execution, "Failed")
    assert record["FailureReason"] == "Step failure: One or multiple steps failed."
    assert idle.steps(execution)["Stop"].get("FailureReason") == reason
    retry = idle.sagemaker.retry_pipeline_execution
    assert "cannot be retried" in refusal(retry, PipelineExecutionArn=execution)


def test_json_get_names_what_a_file_lacks(idle):
    idle.put("r", json.dumps({"runs": ["first", "last"]}))
    for path, reason in (("runs[-1]", "last"), ("runs[2]", "no item 2")):
        idle.settled("PipelineExecution", execution := idle.start_pipeline(reading(path)), "Failed")
        assert reason in idle.steps(execution)["Stop"]["FailureReason"]


def test_each_update_is_a_version_that_can_be_read_and_run(idle):
    sagemaker, first = idle.sagemaker, creation([failing("first")])
    name = {"PipelineName": first["PipelineName"]}
    arn = sagemaker.create_pipeline(**first)["PipelineArn"]
    assert sagemaker.update_pipeline(**creation([gate()]) | name)["PipelineVersionId"] == 2
    sagemaker.update_pipeline_version(
        PipelineArn=arn, PipelineVersionId=1, PipelineVersionDescription="old"
    )
    described = sagemaker.describe_pipeline(**name, PipelineVersionId=1)
    assert described["PipelineDefinition"] == first["PipelineDefinition"]
    assert described["PipelineVersionDescription"] == "old"
    runs = []
    for version, status in (({"PipelineVersionId": 1}, "Failed"), ({}, "Succeeded")):
        runs.append(sagemaker.start_pipeline_execution(**name, **version)["PipelineExecutionArn"])
        assert idle.settled("PipelineExecution", runs[-1], status)["PipelineVersionId"] == len(runs)
    sagemaker.update_pipeline_execution(
        PipelineExecutionArn=runs[0], PipelineExecutionDescription="a try"
    )
    assert idle.describe("PipelineExecution", runs[0])["PipelineExecutionDescription"] == "a try"
    listed = sagemaker.list_pipeline_versions(**name)["PipelineVersionSummaries"]
    assert [each["LastExecutionPipelineExecutionArn"] for each in listed] == runs[::-1]
    assert "NotFound" in refusal(sagemaker.describe_pipeline, **name, PipelineVersionId=3)
    sagemaker.delete_pipeline(**name)
    sagemaker.create_pipeline(**first)
    assert len(sagemaker.list_pipeline_versions(**name)["PipelineVersionSummaries"]) == 1
