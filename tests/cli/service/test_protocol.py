"""Who may call, what a request may hold, and the operations that every kind of record has."""

import json
import os
import sqlite3
import sys
from contextlib import closing

import boto3
import psutil
import pytest
import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st

import sagedock
from sagedock.service.errors import ServiceError
from sagedock.service.protocol import rules, shapes
from sagedock.service.service import OPERATIONS
from support import command
from support.service import BUCKET, REGISTRY, ROLE, SKLEARN, channel, refusal, unique


def signed(up, operation, body):
    headers = {"X-Amz-Target": f"SageMaker.{operation}"}
    request = AWSRequest("POST", f"{up.url}/", headers, body)
    key = Credentials(up.variables["AWS_ACCESS_KEY_ID"], up.variables["AWS_SECRET_ACCESS_KEY"])
    SigV4Auth(key, "sagemaker", "us-east-1").add_auth(request)
    return dict(request.headers)


def post(up, operation, body, **headers):
    return requests.post(up.url, body, headers=signed(up, operation, body) | headers)


def test_only_the_key_is_let_in(idle):
    stranger = boto3.client("sagemaker", endpoint_url=idle.url)
    assert "InvalidAccessKeyId" in refusal(stranger.list_models)
    for service, call in (
        ("sagemaker", "list_models"),
        ("s3", "list_buckets"),
        ("sts", "get_caller_identity"),
    ):
        guesser = idle.new_client(service, secret="guessed")
        assert "SignatureDoesNotMatch" in refusal(getattr(guesser, call))
    assert requests.get(f"{idle.url}/{BUCKET}").status_code == 403
    changed = requests.post(idle.url, '{"MaxResults": 1}', headers=signed(idle, "ListModels", "{}"))
    assert changed.status_code == 403


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://site.example"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "site.example"}],
)
def test_what_a_web_page_could_send_is_refused(idle, headers):
    assert post(idle, "ListModels", "{}").ok
    for answer in (
        post(idle, "ListModels", "{}", **headers),
        requests.get(idle.console, headers=headers),
    ):
        assert answer.status_code == 403
        assert "Signature" not in answer.text


def test_it_listens_on_loopback_and_keeps_its_home_private(idle):
    sockets = psutil.Process(idle.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    assert idle.home.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"TrainingJobName": "../up"}, "TrainingJobName must match"),
        ({"TrainingJobName": "n" * 64}, "TrainingJobName must have a length of at most 63"),
        ({"ResourceConfig": {"InstanceType": "local"}}, "InstanceType must be one of"),
        ({"ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": "2"}}, "type integer"),
        ({"OutputDataConfig": {}}, "OutputDataConfig.S3OutputPath must not be null"),
        ({"OutputDataConfig": {"S3OutputPath": "https://host/x"}}, "not an address in S3"),
        ({"OutputDataConfig": {"S3OutputPath": "s3://absent/x"}}, "NoSuchBucket"),
        ({"InputDataConfig": [channel("a", f"s3://{BUCKET}/absent")]}, "No S3 objects found"),
        ({"InputDataConfig": [channel("..", f"s3://{BUCKET}/")]}, "cannot name a channel"),
        ({"CheckpointConfig": {"S3Uri": f"s3://{BUCKET}/c", "LocalPath": "/x/.."}}, "LocalPath"),
        ({"Environment": {"A": "\0"}}, "no NUL"),
        ({"ServerlessJobConfig": {"BaseModelArn": "x"}}, "does not support ServerlessJobConfig"),
        ({"algorithm": {"TrainingImage": f"{REGISTRY}/mxnet-training:1"}}, "mxnet-training"),
        ({"algorithm": {"MetricDefinitions": [{"Name": "a", "Regex": "("}]}}, "regular expression"),
    ],
)
def test_a_job_that_could_not_run_is_refused_at_once(idle, change, message):
    request = {"TrainingJobName": "refused"} | idle.training_request("", **change)
    answer = post(idle, "CreateTrainingJob", json.dumps(request))
    assert answer.status_code == 400
    assert message in answer.json()["message"]
    assert idle.sagemaker.list_training_jobs()["TrainingJobSummaries"] == []


def test_a_body_that_is_no_request_gets_a_400(idle):
    for body in ("[", "[]", "[" * 100_000, " " * 5_000_000, b"\xff{", "1" * 5000):
        assert post(idle, "ListModels", body).status_code == 400


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["Tags", "Key", "ModelName", "Containers", "Image", "x"]), inner
        )
    ),
    max_leaves=8,
)


@given(JSON)
def test_any_json_is_read_or_refused(value):
    shape = shapes.model_of("sagemaker").operation_model("CreateModel").input_shape
    try:
        read = shapes.ShapeReader().read(value, shape)
    except ServiceError as error:
        assert error.status == 400  # noqa: PT017
    else:
        assert read["ModelName"] == value["ModelName"]


def test_the_table_of_members_covers_the_operations_and_names_only_real_members():
    reached = {}

    def visit(shape):
        if shape.type_name == "list":
            visit(shape.member)
        elif shape.type_name == "map":
            visit(shape.value)
        elif shape.type_name == "structure" and shape.name not in reached:
            reached[shape.name] = set(shape.members) | {"*"}
            assert shape.name in rules.members("used") | rules.members("refused")
            for name in set(rules.members("used").get(shape.name, [])) - {"*"}:
                visit(shape.members[name])

    for service, operations in OPERATIONS.items():
        for name in operations:
            visit(shapes.model_of(service).operation_model(name).input_shape)
    for table in map(rules.members, ("used", "refused")):
        assert all(set(names) <= reached[shape] for shape, names in table.items())


def test_what_has_no_effect_is_named_once_and_what_is_unknown_is_refused(idle):
    network = {"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]}
    for _ in range(2):
        name = idle.model({"Image": SKLEARN}, VpcConfig=network)
    assert idle.describe("Model", name)["VpcConfig"] == network
    post(idle, "ListModels", '{"FromANewerClient": 1}').raise_for_status()
    idle.await_log("In ListModels, these have no effect here: FromANewerClient")
    assert idle.log().count("VpcConfig") == 1
    assert "support the operation ListDomains" in refusal(idle.sagemaker.list_domains)
    assert "the operation GetSessionToken" in refusal(idle.client("sts").get_session_token)
    assert "DescribeRepositories of ecr" in refusal(idle.client("ecr").describe_repositories)


def test_errors_are_the_ones_that_clients_match(idle):
    name, client = idle.model({"Image": SKLEARN}), idle.sagemaker
    taken = refusal(
        client.create_model, ModelName=name.upper(), PrimaryContainer={"Image": SKLEARN}
    )
    assert taken.startswith("ValidationException: Cannot create already existing model")
    assert "Could not find endpoint" in refusal(client.describe_endpoint, EndpointName="a")
    missing = refusal(client.describe_training_job, TrainingJobName="a")
    assert missing.startswith("ValidationException: Requested resource not found")
    assert refusal(client.describe_pipeline, PipelineName="a").startswith("ResourceNotFound")
    client.get_waiter("endpoint_deleted").wait(EndpointName="a")


def test_lists_filter_sort_and_page(idle):
    stem = unique("paged")
    names = [f"{stem}-{letter}" for letter in "cadbe"]
    for name in names:
        idle.sagemaker.create_model(ModelName=name, PrimaryContainer={"Image": SKLEARN})

    def listed(**request):
        pages = idle.sagemaker.get_paginator("list_models").paginate(
            NameContains=stem, PaginationConfig={"PageSize": 2}, **request
        )
        return [[each["ModelName"] for each in page["Models"]] for page in pages]

    assert listed() == [names[:2:-1], names[2:0:-1], names[:1]]
    assert listed(SortBy="Name", SortOrder="Ascending")[0] == sorted(names)[:2]
    assert listed(CreationTimeBefore="2001-01-01") == [[]]
    assert "token is not valid" in refusal(idle.sagemaker.list_models, NextToken="5b5d")


def test_tags(idle):
    client = idle.sagemaker
    name = idle.model({"Image": SKLEARN}, Tags=[{"Key": "a", "Value": "1"}])
    arn = {"ResourceArn": idle.describe("Model", name)["ModelArn"]}
    client.add_tags(**arn, Tags=[{"Key": "a", "Value": "2"}, {"Key": "b", "Value": "3"}])
    client.delete_tags(**arn, TagKeys=["b"])
    assert client.list_tags(**arn)["Tags"] == [{"Key": "a", "Value": "2"}]
    many = [{"Key": str(number), "Value": ""} for number in range(50)]
    assert "50 tags" in refusal(client.add_tags, **arn, Tags=many)


def test_the_registry_numbers_packages_and_deploys_only_approved_ones(idle):
    client, group = idle.sagemaker, {"ModelPackageGroupName": unique("group")}
    client.create_model_package_group(**group)
    assert "already exists" in refusal(client.create_model_package_group, **group)
    package = group | {"InferenceSpecification": {"Containers": [{"Image": SKLEARN}]}}
    first, again, second = (
        client.create_model_package(**package, ClientToken=token)["ModelPackageArn"]
        for token in "aab"
    )
    assert (again, second) == (first, f"{first[:-1]}2")
    model = {"ModelName": unique("m"), "PrimaryContainer": {"ModelPackageName": second}}
    assert "PendingManualApproval" in refusal(client.create_model, **model)
    client.update_model_package(ModelPackageArn=second, ModelApprovalStatus="Approved")
    model["PrimaryContainer"]["ModelDataUrl"] = f"s3://{BUCKET}/other"
    client.create_model(**model)
    idle.await_log("no effect here: ModelDataUrl beside ModelPackageName")
    source = {"S3Uri": "s3://a/b/", "S3DataType": "S3Prefix", "CompressionType": "None"}
    more = {"AdditionalModelDataSources": [{"ChannelName": "a", "S3DataSource": source}]}
    changed = {"InferenceSpecification": {"Containers": [{"Image": SKLEARN, **more}]}}
    client.update_model_package(ModelPackageArn=second, **changed)
    assert "AdditionalModelDataSources" in refusal(client.create_model, **model)
    approved = client.list_model_packages(**group, ModelApprovalStatus="Approved")
    assert [each["ModelPackageVersion"] for each in approved["ModelPackageSummaryList"]] == [2]
    assert client.list_model_packages()["ModelPackageSummaryList"] == []
    wanted = {"Filters": [{"Name": "ModelApprovalStatus", "Value": "PendingManualApproval"}]}
    [found] = client.search(Resource="ModelPackage", SearchExpression=wanted)["Results"]
    assert found["ModelPackage"]["ModelPackageArn"] == first
    assert "still contains" in refusal(client.delete_model_package_group, **group)
    for arn in (first, second):
        client.delete_model_package(ModelPackageName=arn)
    client.delete_model_package_group(**group)


def test_a_command_runs_against_the_service_and_gives_its_exit_code(tmp_path):
    program = (
        "import boto3, os; print('AWS_PROFILE' in os.environ, boto3.client('sts', endpoint_url="
        "'https://sts.invalid').get_caller_identity()['Arn']); exit(7)"
    )
    theirs = {"AWS_PROFILE": "absent", "AWS_ENDPOINT_URL_STS": "http://127.0.0.1:9"}
    done = command.sagedock(
        "up", "--home", tmp_path, "--", sys.executable, "-c", program, environment=theirs
    )
    assert done.returncode == 7, done.stderr
    assert done.stdout.startswith("False arn:aws:sts::")
    absent = command.sagedock("up", "--home", tmp_path, "--", "no-such-program")
    assert absent.returncode == 127
    assert "Cannot run no-such-program" in absent.stderr


def test_a_home_that_is_busy_foreign_or_newer_is_refused(idle, tmp_path):
    def error(home):
        return command.one_line_error(command.sagedock("up", "--home", home, "--", "true"))

    assert "Another service is using" in error(idle.home)
    (tmp_path / "notes.txt").touch()
    assert "holds other files" in error(tmp_path)
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    assert "newer sagedock" in error(tmp_path)
    (tmp_path / "state.sqlite").write_text("damaged" * 100)
    assert "Cannot open" in error(tmp_path)


def test_the_context_manager_aims_this_process_at_a_service_and_then_back():
    before = dict(os.environ)
    with sagedock.Service(runner="process") as service:
        boto3.client("s3").create_bucket(Bucket="mine")
        assert boto3.client("s3").meta.endpoint_url == service.url
        assert boto3.client("iam").get_role(RoleName="Any")["Role"]["Arn"].endswith(ROLE[-9:])
        assert requests.get(service.console).ok
    assert dict(os.environ) == before
    with sagedock.Service():
        assert boto3.client("s3").list_buckets()["Buckets"] == []
