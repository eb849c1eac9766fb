"""The service's work reaches its own S3 from any thread, and never the user's."""

import contextvars

from sagedock.service.options import ServiceOptions
from sagedock.service.service import ServiceHandle
from support.service import ROLE, SKLEARN, archive
from support.waiting import wait_until


def test_a_job_started_with_no_context_uses_only_the_services_s3(tmp_path, bucket):
    """`bucket` is in the user's S3. The service has one of the same name, with other content."""
    script = "cp $SM_CHANNEL_TRAIN/data $SM_MODEL_DIR"
    bucket.put_object(Key="data", Body=b"the user's")
    address = f"s3://{bucket.name}"
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": f"{address}/data"}}
    request = {
        "TrainingJobName": "job",
        "RoleArn": ROLE,
        "AlgorithmSpecification": {"TrainingImage": SKLEARN, "TrainingInputMode": "File"},
        "HyperParameters": {
            "sagemaker_program": "main.sh",
            "sagemaker_submit_directory": f"{address}/code",
        },
        "InputDataConfig": [{"ChannelName": "train", "DataSource": source}],
        "CheckpointConfig": {"S3Uri": f"{address}/checkpoints"},
        "OutputDataConfig": {"S3OutputPath": address, "CompressionType": "NONE"},
        "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1},
        "StoppingCondition": {"MaxRuntimeInSeconds": 600},
    }
    with ServiceHandle(ServiceOptions(home=tmp_path, runner="process")).start() as service:
        service.wait_until_ready()
        account = service._account
        s3 = account.storage.client
        s3.create_bucket(Bucket=bucket.name)
        s3.put_object(Bucket=bucket.name, Key="data", Body=b"the service's")
        s3.put_object(Bucket=bucket.name, Key="code", Body=archive({"main.sh": script}))

        # The job's threads inherit this empty context, and nothing of the service's.
        contextvars.Context().run(account.call, "CreateTrainingJob", request)
        wait_until(lambda: not account.running, "the end of the job", seconds=300)

        job = account.call("DescribeTrainingJob", {"TrainingJobName": "job"})
        assert job["TrainingJobStatus"] == "Completed", job.get("FailureReason")
        assert account.storage.read(f"{address}/job/output/model/data", 100) == b"the service's"
    assert [each.key for each in bucket.objects.all()] == ["data"]
