"""Clears the way for a job that is run again, by a pipeline or a tuning job."""

from sagedock.service.account import Account
from sagedock.service.sagemaker import processing
from sagedock.service.sagemaker.addresses import as_s3
from sagedock.service.sagemaker.kinds import PROCESSING, TRAINING, TRANSFORM
from sagedock.service.sagemaker.training.inputs import job_address, outputs_of
from sagedock.storage.marks import MarkingStorage


def withdraw(account: Account, arn: str) -> None:
    """Delete from S3 what the job uploaded, and nothing else. This can be repeated."""
    for address in _addresses(account, arn):
        MarkingStorage(account.storage, arn).withdraw(address)


def _addresses(account: Account, arn: str) -> list[str]:
    if job := account.records.find(TRANSFORM, arn):
        return [as_s3(job["TransformOutput"]["S3OutputPath"])]
    if job := account.records.find(PROCESSING, arn):
        return [str(each.destination) for each in processing.outputs_of(job)]
    # One that completed is repeated only for its metrics, and its record names its model.
    if (job := account.records.find(TRAINING, arn)) and TRAINING.status_of(job) != "Completed":
        outputs = outputs_of(job, account.records.state(TRAINING, arn).framework)
        synced = [str(each.destination) for each in outputs if each.shared]
        # The next attempt resumes from checkpoints, unless they are under this one's name.
        own = [each for each in synced if TRAINING.name_of(job) in each.split("/")]
        return [job_address(job, job["OutputDataConfig"]["S3OutputPath"]), *own]
    return []
