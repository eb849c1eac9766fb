"""The services that moto plays, and CloudWatch's own rules."""

import json
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import psutil
import pytest
import requests

from sagedock.service.errors import ServiceError
from sagedock.service.other_services import OtherServices
from sagedock.service.state.database import Database
from sagedock.service.state.logs import Logs
from support.service import Up, refusal, unique

NOW = datetime.now(UTC)


@pytest.fixture(scope="module")
def _answers_have_their_shapes():
    """Turns off that check, since moto leaves some members out."""


@pytest.fixture
def prefix(idle):
    """The region and the account, as an ARN has them."""
    account = idle.client("sts").get_caller_identity()["Account"]
    return f":{idle.variables['AWS_REGION']}:{account}:"


def test_keys_secrets_and_parameters_come_back(idle, prefix):
    kms, secrets, ssm = map(idle.client, ("kms", "secretsmanager", "ssm"))
    key = kms.create_key()["KeyMetadata"]["Arn"]
    sealed = kms.encrypt(KeyId=key, Plaintext=b"\xff\0")["CiphertextBlob"]
    assert kms.decrypt(CiphertextBlob=sealed)["Plaintext"] == b"\xff\0"
    secret = secrets.create_secret(Name="token", SecretString="é<")["ARN"]
    assert secrets.get_secret_value(SecretId="token")["SecretString"] == "é<"
    assert prefix in key
    assert prefix in secret
    ssm.put_parameter(Name="/team/bucket", Value="work", Type="String")
    assert ssm.get_parameter(Name="/team/bucket")["Parameter"]["Value"] == "work"
    with pytest.raises(ssm.exceptions.ParameterNotFound):
        ssm.get_parameter(Name="/absent")


def test_a_launcher_makes_a_role_and_gives_policies_to_any(idle):
    iam = idle.client("iam")
    trust = iam.get_role(RoleName="Any")["Role"]["AssumeRolePolicyDocument"]
    request = {"RoleName": unique("made"), "AssumeRolePolicyDocument": json.dumps(trust)}
    made = iam.create_role(**request)["Role"]
    assert iam.get_role(RoleName=made["RoleName"])["Role"]["Arn"] == made["Arn"]
    with pytest.raises(iam.exceptions.EntityAlreadyExistsException):
        iam.create_role(**request)
    policy = "arn:aws:iam::aws:policy/service-role/AWSLambdaBasicExecutionRole"
    for role in made["RoleName"], unique("never-made"):
        iam.attach_role_policy(RoleName=role, PolicyArn=policy)
        [attached] = iam.list_attached_role_policies(RoleName=role)["AttachedPolicies"]
        assert attached["PolicyArn"] == policy
    for wrong in policy + "s", policy.replace("service-role/", ""):
        with pytest.raises(iam.exceptions.NoSuchEntityException):
            iam.attach_role_policy(RoleName=made["RoleName"], PolicyArn=wrong)


def test_a_topic_delivers_to_queues_and_nowhere_else(idle, prefix):
    sns, sqs = idle.client("sns"), idle.client("sqs")
    topic = {"TopicArn": sns.create_topic(Name="done")["TopicArn"]}
    queue = {"QueueUrl": sqs.create_queue(QueueName="inbox")["QueueUrl"]}
    sns.subscribe(**topic, Protocol="sqs", Endpoint=f"arn:aws:sqs{prefix}inbox")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        assert "Subscribe a queue" in refusal(
            sns.subscribe, **topic, Protocol="http", Endpoint=address
        )
    sns.publish(**topic, Message="a&b=é +")
    [message] = sqs.receive_message(**queue)["Messages"]
    assert json.loads(message["Body"])["Message"] == "a&b=é +"
    with pytest.raises(sqs.exceptions.QueueDoesNotExist):
        sqs.get_queue_url(QueueName="absent")


def test_no_topic_or_secret_gets_a_function_to_run(idle, prefix):
    sns, secrets = idle.client("sns"), idle.client("secretsmanager")
    function, topic = f"arn:aws:lambda{prefix}function:f", sns.create_topic(Name="run")["TopicArn"]
    subscriber = {"TopicArn": topic, "Protocol": "lambda", "Endpoint": function}
    assert "Subscribe a queue" in refusal(sns.subscribe, **subscriber)
    secret = {"SecretId": secrets.create_secret(Name="rotated", SecretString="old")["ARN"]}
    assert "ResourceNotFound" in refusal(
        secrets.rotate_secret, **secret, RotationLambdaARN=function
    )
    assert secrets.get_secret_value(**secret)["SecretString"] == "old"


def test_an_endpoint_gets_a_scaling_policy_and_an_alarm(idle):
    scaling, cloudwatch = idle.client("application-autoscaling"), idle.client("cloudwatch")
    target = {
        "ServiceNamespace": "sagemaker",
        "ResourceId": "endpoint/a/variant/AllTraffic",
        "ScalableDimension": "sagemaker:variant:DesiredInstanceCount",
    }
    scaling.register_scalable_target(**target, MinCapacity=1, MaxCapacity=4)
    policy = scaling.put_scaling_policy(**target, PolicyName="up", PolicyType="StepScaling")
    cloudwatch.put_metric_alarm(
        AlarmName="busy",
        EvaluationPeriods=1,
        ComparisonOperator="GreaterThanThreshold",
        AlarmActions=[policy["PolicyARN"]],
    )
    [alarm] = cloudwatch.describe_alarms()["MetricAlarms"]
    assert alarm["AlarmActions"] == [policy["PolicyARN"]]
    [found] = scaling.describe_scalable_targets(ServiceNamespace="sagemaker")["ScalableTargets"]
    assert found["MaxCapacity"] == 4
    assert "operation ListMetrics" in refusal(cloudwatch.list_metrics)


@pytest.mark.slow
def test_ec2_has_a_default_network(idle):
    ec2 = idle.client("ec2")
    [network] = ec2.describe_vpcs()["Vpcs"]
    assert {each["VpcId"] for each in ec2.describe_subnets()["Subnets"]} == {network["VpcId"]}
    assert idle.client("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"] == []
    assert "SignatureDoesNotMatch" in refusal(idle.new_client("ec2", "wrong").describe_vpcs)


def test_only_signed_requests_reach_moto_and_it_has_no_port(idle):
    sqs, name = idle.client("sqs"), unique("queue")
    forged = idle.new_client("sqs", "wrong").create_queue
    assert "SignatureDoesNotMatch" in refusal(forged, QueueName=name)
    headers = {"X-Amz-Target": "AmazonSQS.CreateQueue"}
    assert requests.post(idle.url, json={"QueueName": name}, headers=headers).status_code == 403
    assert not sqs.list_queues(QueueNamePrefix=name).get("QueueUrls")
    ports = [c for c in psutil.Process(idle.process.pid).net_connections() if c.status == "LISTEN"]
    assert len(ports) == 1
    assert "moto, which plays kms here" in refusal(idle.client("kms").describe_custom_key_stores)


def test_the_services_own_client_keeps_to_its_account(monkeypatch):
    ours, theirs = (OtherServices(digit * 12, "eu-west-1").client("sqs") for digit in "12")
    queue = {"QueueUrl": ours.create_queue(QueueName=unique("queue"))["QueueUrl"]}
    assert f"eu-west-1.amazonaws.com/{'1' * 12}/" in queue["QueueUrl"]
    ours.send_message(**queue, MessageBody="token")
    assert "NonExistentQueue" in refusal(theirs.receive_message, **queue)
    assert ours.receive_message(**queue)["Messages"][0]["Body"] == "token"
    monkeypatch.setenv("MOTO_ACCOUNT_ID", "3" * 12)
    with pytest.raises(ServiceError, match="MOTO_ACCOUNT_ID"):
        ours.list_queues()


def test_moto_is_imported_only_when_needed_and_the_extra_is_named(tmp_path):
    program = f"""
import sys, boto3, sagedock
with sagedock.Service(home={str(tmp_path)!r}, runner="process"):
    boto3.client("sagemaker").list_models()
    assert "moto" not in sys.modules
    sys.modules["moto"] = None
    boto3.client("kms").list_keys()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "sagedock[moto]" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"Period": 90}, "multiple of 60"),
        ({"StartTime": NOW - timedelta(hours=25)}, "up to 1500 datapoints"),
        ({"Statistics": None}, "at least one"),
    ],
)
def test_statistics_that_cloudwatch_refuses(idle, fields, words):
    request = {
        "Namespace": "/aws/sagemaker/TrainingJobs",
        "MetricName": "loss",
        "Dimensions": [{"Name": "TrainingJobName", "Value": "a"}],
        "StartTime": NOW - timedelta(hours=1),
        "EndTime": NOW,
        "Period": 60,
        "Statistics": ["Sum"],
    } | fields
    given = {key: value for key, value in request.items() if value}
    assert words in refusal(idle.client("cloudwatch").get_metric_statistics, **given)


@pytest.mark.parametrize(
    ("operation", "fields"),
    [
        ("describe_log_groups", {"logGroupNamePrefix": "a", "logGroupNamePattern": "a"}),
        ("describe_log_streams", {"logStreamNamePrefix": "a", "orderBy": "LastEventTime"}),
        ("filter_log_events", {"logStreamNamePrefix": "a", "logStreamNames": ["a"]}),
    ],
)
def test_members_that_exclude_each_other(idle, operation, fields):
    call = getattr(idle.client("logs"), operation)
    assert refusal(call, **fields).startswith("InvalidParameterException")


def test_logs_are_found_by_a_part_of_their_name_and_read_newest_first(tmp_path):
    with Database(tmp_path / "home") as database, Logs(database) as stored:
        stored.writer("/other", "a")
        for word in "abc":
            stored.writer("/aws/Jobs", word)(word)
    with Up(tmp_path, "--runner=process") as up:
        logs = up.client("logs")
        [group] = logs.describe_log_groups(logGroupNamePattern="Job")["logGroups"]
        pages = logs.get_paginator("filter_log_events").paginate(
            **group, startTime=1_750_000_000_000, startFromHead=False, limit=2
        )
        assert list(pages.search("events[].message")) == ["c", "b", "a"]
