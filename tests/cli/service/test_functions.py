"""Lambda's functions, and the steps that call them or wait for a callback."""

import base64
import io
import json
import os
import textwrap
import zipfile
from decimal import Decimal
from functools import partial

import boto3
import pytest

import sagedock
from sagedock.service.function_files import function_files
from sagedock.service.sagemaker.functions import runtime
from sagedock_contract.errors import UserError
from support.service import BUCKET, ROLE, Up, refusal, unique
from support.waiting import wait_until

ON_AWS = "arn:aws:lambda:eu-west-1:111122223333:function:theirs:live"
QUEUE_ON_AWS = "https://sqs.eu-west-1.amazonaws.com/111122223333/theirs"
WAITING = f"""
    import boto3
    def handler(event, context):
        s3 = boto3.client("s3")
        s3.put_object(Bucket={BUCKET!r}, Key=event["key"] + "-begun")
        s3.get_waiter("object_exists").wait(
            Bucket={BUCKET!r}, Key=event["key"], WaiterConfig={{"Delay": 0.2, "MaxAttempts": 500}})
"""


def zipped(code):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("main.py", textwrap.dedent(code))
    return buffer.getvalue()


def creation(code="", **more):
    fixed = {"Runtime": "python3.12", "Role": ROLE, "Handler": "main.handler", "Timeout": 100}
    return {"FunctionName": unique("f"), "Code": {"ZipFile": zipped(code)}, **fixed, **more}


def create(up, code, **more):
    return up.client("lambda").create_function(**creation(code, **more))["FunctionArn"]


def step(name, kind, arguments, outputs=(), **more):
    declared = [{"OutputName": key, "OutputType": value} for key, value in dict(outputs).items()]
    given = {"Name": name, "Type": kind, "Arguments": arguments}
    return given | {"OutputParameters": declared, **more}


def is_over_two(reference):
    test = {"Type": "GreaterThan", "LeftValue": {"Get": reference}, "RightValue": 2}
    return {"Name": "Gate", "Type": "Condition", "Arguments": {"Conditions": [test]}}


def token_of(up, execution):
    metadata = wait_until(lambda: up.steps(execution).get("Ask", {}).get("Metadata"), "the token")
    return metadata["Callback"]["CallbackToken"]


@pytest.fixture(scope="module")
def up(tmp_path_factory, image_of):
    """Functions need only the current image."""
    image_of("tabular", "training")
    with Up(tmp_path_factory.mktemp("up")) as service:
        yield service
    assert "Traceback" not in service.log()
    assert not list((service.home / "scratch").iterdir())


def test_a_function_has_its_event_context_variables_and_log_and_is_updated(up):
    code = """
        import logging, os
        logging.getLogger().setLevel(logging.INFO)
        def handler(event, context):
            logging.info("hello")
            left = context.get_remaining_time_in_millis()
            return [event, context.function_name, os.environ["WORD"], 0 < left <= 100_000]
    """
    client, arn = up.client("lambda"), create(up, code, Environment={"Variables": {"WORD": "w"}})
    name = arn.rpartition(":")[2]
    answer = client.invoke(FunctionName=arn, Payload='{"a": 1}', LogType="Tail")
    assert json.load(answer["Payload"]) == [{"a": 1}, name, "w", True]
    assert "FunctionError" not in answer
    assert b"\thello\nEND RequestId" in base64.b64decode(answer["LogResult"])
    logged = up.client("logs").filter_log_events(logGroupName=f"/aws/lambda/{name}")["events"]
    assert any(each["message"].startswith("[INFO]") for each in logged)

    up.put("code", zipped("import pandas"))
    client.update_function_code(FunctionName=name, S3Bucket=BUCKET, S3Key="code")
    answer = client.invoke(FunctionName=name)
    assert answer["FunctionError"] == "Unhandled"
    assert "No module named 'pandas'" in json.load(answer["Payload"])["errorMessage"]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("10**10**10", "Sandbox.Timedout"),
        ("raise SystemExit(3)", "Runtime.ExitError"),
        ("return 'x' * 7_000_000", "Function.ResponseSizeTooLarge"),
    ],
)
def test_a_function_is_held_to_lambdas_limits(up, line, kind):
    arn = create(up, f"def handler(event, context): {line}", Timeout=1 if "**" in line else 100)
    assert json.load(up.client("lambda").invoke(FunctionName=arn)["Payload"])["errorType"] == kind


def test_a_lambda_step_gives_typed_outputs_or_its_error(up):
    arn = create(up, "def handler(event, context): return {'n': 6 // event['by']}")
    runs = [
        up.start_pipeline(
            step("A", "Lambda", {"by": by}, {"n": kind}, FunctionArn=arn),
            is_over_two("Steps.A.OutputParameters['n']"),
        )
        for by, kind in ((2, "Integer"), (0, "Integer"), (2, "Boolean"))
    ]
    up.settled("PipelineExecution", runs[0], "Succeeded")
    steps = up.steps(runs[0])
    outputs = [{"Name": "n", "Value": "3"}]
    assert steps["A"]["Metadata"] == {"Lambda": {"Arn": arn, "OutputParameters": outputs}}
    assert steps["Gate"]["Metadata"]["Condition"]["Outcome"] == "True"
    for run, reason in zip(runs[1:], ("ZeroDivisionError", "type Boolean"), strict=True):
        up.settled("PipelineExecution", run, "Failed")
        assert reason in up.steps(run)["A"]["FailureReason"]


def test_a_nested_output_is_text_that_no_step_can_refer_to(up):
    arn = create(up, "def handler(event, context): return {'n': {'a': 1}}")
    execution = up.start_pipeline(
        step("A", "Lambda", {}, {"n": "String"}, FunctionArn=arn),
        is_over_two("Steps.A.OutputParameters['n']"),
    )
    up.settled("PipelineExecution", execution, "Failed")
    steps = up.steps(execution)
    assert steps["A"]["Metadata"]["Lambda"]["OutputParameters"][0]["Value"] == '{"a": 1}'
    assert "json.dumps" in steps["Gate"]["FailureReason"]


def test_the_context_manager_finds_a_functions_file_once(tmp_path, image_of, monkeypatch):
    image_of("tabular", "training")
    (path := tmp_path / "theirs.py").write_text("def run(event, context): return 1")
    monkeypatch.chdir(tmp_path)
    with sagedock.Service(functions={ON_AWS: "theirs.py:run"}):
        monkeypatch.chdir("/")
        invoke = partial(boto3.client("lambda").invoke, FunctionName=ON_AWS)
        path.write_text("def run(event, context): return 2")
        assert json.load(invoke()["Payload"]) == 2
        path.unlink()
        assert str(path) in json.load(invoke()["Payload"])["errorMessage"]


def test_a_stop_waits_for_the_function(up):
    key, arn = unique("go"), create(up, WAITING)
    execution = up.start_pipeline(step("A", "Lambda", {"key": key}, FunctionArn=arn))
    wait_until(lambda: up.keys(f"{key}-begun"), "the function")
    up.sagemaker.stop_pipeline_execution(PipelineExecutionArn=execution)
    up.put(key, "")
    up.settled("PipelineExecution", execution, "Stopped")
    assert up.steps(execution)["A"]["StepStatus"] == "Succeeded"


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_file_stands_in_for_a_function_and_both_steps_outlive_a_restart(tmp_path, image_of, end):
    image_of("tabular", "training")
    (tmp_path / "theirs.py").write_text(textwrap.dedent(WAITING))
    option = f"--function=theirs={tmp_path}/theirs.py:handler"
    with Up(tmp_path, option) as up:
        assert "Conflict" in refusal(create, up=up, code="", FunctionName="theirs")
        up.client("lambda").update_function_code(FunctionName=ON_AWS, ZipFile=zipped("1 / 0"))
        execution = up.start_pipeline(
            step("A", "Lambda", {"key": "go"}, FunctionArn=ON_AWS),
            step("Ask", "Callback", {}, SqsQueueUrl=QUEUE_ON_AWS),
        )
        token = token_of(up, execution)
        wait_until(lambda: up.keys("go-begun"), "the function")
        if end == "kill":
            up.kill()
    with Up(tmp_path, option) as up:
        up.put("go", "")
        up.sagemaker.send_pipeline_execution_step_success(CallbackToken=token)
        up.settled("PipelineExecution", execution, "Succeeded")
        assert up.steps(execution)["A"]["AttemptCount"] == 2
    assert not [*(up.home / "jobs").iterdir(), *(up.home / "scratch").iterdir()]


def test_an_event_is_run_later_and_leaves_nothing(up):
    key, arn = unique("event"), create(up, WAITING)
    request = {"FunctionName": arn, "Payload": json.dumps({"key": key})}
    assert up.client("lambda").invoke(**request, InvocationType="Event")["StatusCode"] == 202
    wait_until(lambda: up.keys(f"{key}-begun"), "the function")
    up.put(key, "")
    wait_until(lambda: not list((up.home / "jobs").glob("*.lambda")), "its end")


def test_a_function_is_read_changed_and_deleted(idle):
    client, request = idle.client("lambda"), creation()
    name = {"FunctionName": request["FunctionName"]}
    arn = client.create_function(**request)["FunctionArn"]
    assert "ResourceConflictException" in refusal(client.create_function, **request)
    client.update_function_configuration(FunctionName=arn, Timeout=7)
    client.get_waiter("function_active_v2").wait(**name)
    assert client.get_function_configuration(**name, Qualifier="$LATEST")["Timeout"] == 7
    assert "NotFound" in refusal(client.get_function, **name, Qualifier="live")
    assert client.invoke(**name, InvocationType="DryRun")["StatusCode"] == 204
    assert "into json" in refusal(client.invoke, **name, Payload="{")
    assert "TooLarge" in refusal(client.invoke, **name, Payload=" " * 7_000_000)
    assert "operation ListLayers" in refusal(client.list_layers)
    client.delete_function(**name)
    assert not list((idle.home / "functions").iterdir())
    execution = idle.start_pipeline(step("A", "Lambda", {}, FunctionArn=arn))
    idle.settled("PipelineExecution", execution, "Failed")
    assert "name its file with --function " in idle.steps(execution)["A"]["FailureReason"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"Code": {}}, "source for function code"),
        ({"Code": {"ZipFile": b"def handler(): ..."}}, "Could not unzip"),
        ({"Handler": None}, "mandatory"),
        ({"Runtime": "nodejs22.x"}, "runtime nodejs22.x"),
        ({"Timeout": 901}, "at most 900"),
        ({"Environment": {"Variables": {"AWS_REGION": "here"}}}, "reserved"),
        ({"Publish": True}, "support Publish"),
    ],
)
def test_a_function_that_could_not_run_is_refused(idle, fields, message):
    request = {key: value for key, value in creation(**fields).items() if value is not None}
    assert message in refusal(idle.client("lambda").create_function, **request)


def test_a_file_for_a_function_must_exist(tmp_path):
    (path := tmp_path / "deploy.py").touch()
    assert function_files({ON_AWS: path}) == {"theirs": (path, "lambda_handler")}
    with pytest.raises(UserError, match="no Python file"):
        function_files({"theirs": tmp_path / "absent.py"})
    with pytest.raises(UserError, match="theirs is given twice"):
        function_files({ON_AWS: path, "theirs": path})


def returning(event, context):
    return {"decimal": Decimal("1.5"), "bytes": b"a", "set": {1}}[event]


@pytest.mark.parametrize(
    ("handler", "event", "expected"),
    [
        (f"{__name__}.returning", "decimal", 1.5),
        (f"{__name__}.returning", "bytes", "a"),
        (f"{__name__}.returning", "set", "Runtime.MarshalError"),
        (f"{__name__}.returning", "other", "KeyError"),
        (f"{__name__}.absent", "", "Runtime.HandlerNotFound"),
        ("absent.handler", "", "Runtime.ImportModuleError"),
    ],
)
def test_the_runtime_answers_as_lambdas_does(handler, event, expected):
    call = {"handler": handler, "event": event, "timeout": 1, "context": {}, "hides_packages": True}
    with open(os.devnull, "wb") as ready:
        name, text = runtime.outcome_of(call, ready.fileno())
    assert (json.loads(text)["errorType"] if name == "error" else json.loads(text)) == expected


def next_message(up, queue):
    def receive():
        return up.client("sqs").receive_message(QueueUrl=queue).get("Messages")

    [message] = wait_until(receive, "a message")
    return json.loads(message["Body"])


def test_a_callback_step_tells_its_queue_and_takes_outputs(idle):
    queue = idle.client("sqs").create_queue(QueueName=unique("queue"))["QueueUrl"]
    execution = idle.start_pipeline(
        step("Ask", "Callback", {"rows": 5}, {"score": "Float"}, SqsQueueUrl=queue),
        is_over_two("Steps.Ask.OutputParameters['score']"),
    )
    token = token_of(idle, execution)
    assert next_message(idle, queue) == {
        "token": token,
        "pipelineExecutionArn": execution,
        "arguments": {"rows": 5},
        "status": "Executing",
    }
    succeed, outputs = (
        idle.sagemaker.send_pipeline_execution_step_success,
        [{"Name": "score", "Value": "2.5"}],
    )
    for _ in range(2):
        answer = succeed(CallbackToken=token, OutputParameters=outputs, ClientRequestToken="t" * 32)
        assert answer["PipelineExecutionArn"] == execution
    assert "ended already" in refusal(succeed, CallbackToken=token)
    assert "Could not find" in refusal(succeed, CallbackToken="a" * 10)
    idle.settled("PipelineExecution", execution, "Succeeded")
    steps = idle.steps(execution)
    assert steps["Ask"]["Metadata"]["Callback"]["OutputParameters"] == outputs
    assert steps["Gate"]["Metadata"]["Condition"]["Outcome"] == "True"
    idle.sagemaker.delete_pipeline(PipelineName=execution.split("/")[1])
    assert "Could not find" in refusal(succeed, CallbackToken=token)


def test_a_callback_step_hears_of_a_stop_and_has_a_new_token_when_it_is_retried(idle):
    queue = idle.client("sqs").create_queue(QueueName=unique("queue"))["QueueUrl"]
    execution = idle.start_pipeline(step("Ask", "Callback", {}, SqsQueueUrl=queue))
    token, fail = token_of(idle, execution), idle.sagemaker.send_pipeline_execution_step_failure
    next_message(idle, queue)
    idle.sagemaker.stop_pipeline_execution(PipelineExecutionArn=execution)
    assert next_message(idle, queue)["status"] == "Stopping"
    assert idle.describe("PipelineExecution", execution)["PipelineExecutionStatus"] == "Stopping"
    fail(CallbackToken=token)
    idle.settled("PipelineExecution", execution, "Stopped")
    idle.sagemaker.retry_pipeline_execution(PipelineExecutionArn=execution)
    fail(CallbackToken=next_message(idle, queue)["token"], FailureReason="Not approved")
    idle.settled("PipelineExecution", execution, "Failed")
    assert idle.steps(execution)["Ask"]["FailureReason"] == "Not approved"

    execution = idle.start_pipeline(step("Ask", "Callback", {}, SqsQueueUrl=f"{queue}-absent"))
    idle.settled("PipelineExecution", execution, "Failed")
    assert "Create the queue" in idle.steps(execution)["Ask"]["FailureReason"]
