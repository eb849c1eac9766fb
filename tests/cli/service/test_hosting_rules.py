"""What AWS refuses of models, endpoints, transforms and packages is refused here too."""

import pytest

from sagedock.service.sagemaker.addresses import as_s3
from support.service import BUCKET, REGISTRY, ROLE, SKLEARN, refusal, unique

ROOT = f"s3://{BUCKET}"
PLAIN = {"Image": SKLEARN}
SOURCE = {"S3Uri": f"{ROOT}/loose/", "S3DataType": "S3Prefix", "CompressionType": "None"}
LOOSE = PLAIN | {"ModelDataSource": {"S3DataSource": SOURCE}}
STORE = PLAIN | {"Mode": "MultiModel", "ModelDataUrl": f"{ROOT}/store/"}
SERVERLESS = {"MemorySizeInMB": 1024, "MaxConcurrency": 2}
ASYNC = {"AsyncInferenceConfig": {"OutputConfig": {"S3OutputPath": ROOT}}}
CAPTURE = {
    "InitialSamplingPercentage": 100,
    "DestinationS3Uri": ROOT,
    "CaptureOptions": [{"CaptureMode": "Input"}],
}
VARIABLES = {"Environment": {f"V{n}": "é" * 500 for n in range(17)}}


@pytest.fixture(scope="module", autouse=True)
def _data(idle):
    idle.put("loose/weights", "1")


def source(**changes):
    return PLAIN | {"ModelDataSource": {"S3DataSource": SOURCE | changes}}


@pytest.mark.parametrize(
    ("containers", "word"),
    [
        ([], "either PrimaryContainer or Containers"),
        ([{"Mode": "SingleModel"}], "needs an Image"),
        ([PLAIN, PLAIN | {"ContainerHostname": "a"}], "Only some containers"),
        ([PLAIN | VARIABLES] * 2, "32 KB"),
        ([source(S3Uri=f"{ROOT}/loose")], "end with a slash"),
        ([source(ManifestS3Uri=f"{ROOT}/list")], "UnsupportedOperation"),
        ([STORE | {"ModelDataUrl": f"{ROOT}/store"}], "ends with a slash"),
        ([LOOSE | {"Mode": "MultiModel"}], "cannot have a ModelDataSource"),
        ([STORE | {"MultiModelConfig": {"ModelCacheSetting": "Disabled"}}], "UnsupportedOperation"),
        ([{"Image": SKLEARN.replace("us-east-1", "eu-west-1")}], "is in eu-west-1"),
        ([PLAIN | {"ModelDataUrl": "https://example.com/model"}], "not an address in S3"),
    ],
)
def test_a_model_is_refused(idle, containers, word):
    request = {"ModelName": unique("m"), "ExecutionRoleArn": ROLE, "Containers": containers}
    assert word in refusal(idle.sagemaker.create_model, **request)


def test_a_model_lies_in_the_region_of_its_caller(idle):
    idle.s3.create_bucket(
        Bucket="irish", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"}
    )
    idle.s3.put_object(Bucket="irish", Key="model", Body="")
    container = PLAIN | {"ModelDataUrl": "s3://irish/model"}
    create, name = idle.sagemaker.create_model, unique("m")
    assert "irish is in eu-west-1" in refusal(create, ModelName=name, PrimaryContainer=container)
    irish = idle.new_client("sagemaker", region_name="eu-west-1")
    container["Image"] = SKLEARN.replace("us-east-1", "eu-west-1")
    irish.create_model(ModelName=name, PrimaryContainer=container)
    assert irish.describe_model(ModelName=name)["PrimaryContainer"] == container


@pytest.mark.parametrize(
    "address",
    [
        "https://a.b.s3.amazonaws.com/c/d%20e",
        "https://a.b.s3.us-west-2.amazonaws.com/c/d%20e",
        "https://s3-us-west-2.amazonaws.com/a.b/c/d%20e",
        "https://s3.cn-north-1.amazonaws.com.cn/a.b/c/d%20e",
        "s3://a.b/c/d e",
    ],
)
def test_each_spelling_of_an_address_names_the_same_object(address):
    assert as_s3(address) == "s3://a.b/c/d e"


@pytest.mark.parametrize(
    ("containers", "more", "word"),
    [
        ([STORE], {}, "multi-model"),
        ([PLAIN, PLAIN], {}, "only one container"),
        ([LOOSE], {}, "ModelDataSource"),
        ([PLAIN], {"EnableNetworkIsolation": True}, "isolation"),
        ([PLAIN], {"VpcConfig": {"SecurityGroupIds": ["a"], "Subnets": ["b"]}}, "VpcConfig"),
    ],
)
def test_a_model_runs_on_instances_only(idle, containers, more, word):
    variant = {"ModelName": idle.model(*containers, **more)}
    idle.config(variant)
    assert word in refusal(lambda: idle.config(variant | {"ServerlessConfig": SERVERLESS}))


def serverless(**changes):
    return {"ServerlessConfig": SERVERLESS | changes}


@pytest.mark.parametrize(
    ("variants", "more", "word"),
    [
        ([serverless(MemorySizeInMB=1500)], {}, "multiple of 1024"),
        ([serverless(ProvisionedConcurrency=3)], {}, "above MaxConcurrency"),
        ([serverless(), {"VariantName": "b"}], {}, "only one variant"),
        ([serverless() | {"InstanceType": "ml.m5.large"}], {}, "either an InstanceType"),
        ([serverless()], ASYNC, "cannot have an AsyncInferenceConfig"),
        ([serverless()], {"DataCaptureConfig": CAPTURE}, "cannot capture"),
        ([{}], ASYNC | {"DataCaptureConfig": CAPTURE}, "UnsupportedOperation"),
        (
            [{}],
            {"DataCaptureConfig": CAPTURE | {"DestinationS3Uri": "s3://absent"}},
            "NoSuchBucket",
        ),
        ([{}], {"AsyncInferenceConfig": {"OutputConfig": {}}}, "no S3OutputPath"),
        ([{}], {"ShadowProductionVariants": [{"VariantName": "b"}]}, "UnsupportedOperation"),
    ],
)
def test_a_config_is_refused(idle, variants, more, word):
    variants = [{"ModelName": idle.model(PLAIN)} | each for each in variants]
    assert word in refusal(lambda: idle.config(*variants, **more))


def test_a_store_captures_no_data(idle):
    variant = {"ModelName": idle.model(STORE)}
    idle.config(variant, DataCaptureConfig=CAPTURE | {"EnableCapture": False})
    assert "MultiModel mode" in refusal(lambda: idle.config(variant, DataCaptureConfig=CAPTURE))


def test_a_training_image_is_not_deployed(idle):
    config = idle.config({"ModelName": idle.model({"Image": f"{REGISTRY}/pytorch-training:2.9"})})
    create = idle.sagemaker.create_endpoint
    assert "a training image" in refusal(create, EndpointName="a", EndpointConfigName=config)


@pytest.mark.parametrize(
    ("container", "word"),
    [
        (LOOSE, "ModelDataSource"),
        (STORE, "takes one model"),
        ({"Image": f"{REGISTRY}/tensorflow-training:2.19"}, "a training image"),
    ],
)
def test_a_transform_is_refused(idle, container, word):
    assert word in refusal(
        idle.sagemaker.create_transform_job,
        TransformJobName="a",
        ModelName=idle.model(container),
        TransformInput={"DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": ROOT}}},
        TransformOutput={"S3OutputPath": ROOT},
        TransformResources={"InstanceType": "ml.m5.large", "InstanceCount": 1},
    )


def test_a_version_takes_no_tags_and_keeps_what_describes_it(idle):
    client, group = idle.sagemaker, {"ModelPackageGroupName": unique("group")}
    create, tags = client.create_model_package, [{"Key": "a", "Value": "b"}]
    client.create_model_package_group(**group, Tags=tags)
    assert "Tags are not supported" in refusal(create, **group, Tags=tags)
    assert "either ModelPackageName" in refusal(create, **group, ModelPackageName="a")
    assert "UnsupportedOperation" in refusal(create, **group, CertifyForMarketplace=True)
    listing = client.list_model_package_groups
    assert "other accounts" in refusal(listing, CrossAccountFilterOption="CrossAccount")
    first, second = ({"Name": name, "Containers": [PLAIN]} for name in "ab")
    arn = create(**group, AdditionalInferenceSpecifications=[first])["ModelPackageArn"]
    describe = client.describe_model_package
    assert "MetadataOnly" in refusal(describe, ModelPackageName=arn, IncludedData="MetadataOnly")
    client.update_model_package(
        ModelPackageArn=arn, AdditionalInferenceSpecificationsToAdd=[second]
    )
    assert idle.describe("ModelPackage", arn)["AdditionalInferenceSpecifications"] == [
        first,
        second,
    ]
