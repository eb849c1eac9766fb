"""Describes a training job."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sagedock.images.catalogue import Image
from sagedock.platform.jobs.creation import name_folder
from sagedock.platform.jobs.description import JobDescription, JobHost, JobInput, RuleSet
from sagedock.platform.jobs.hyperparameters import distribution_settings, encode
from sagedock.platform.jobs.request import TrainingJob
from sagedock.platform.jobs.rules import hook_configs
from sagedock.platform.jobs.source import choose_entry_point
from sagedock.storage import s3
from sagedock.storage.job_folder import (
    ARCHIVES,
    OTHER_OUTPUT,
    JobOutput,
    JobResult,
    find_job,
    shared_output,
)
from sagedock.wording import command, option
from sagedock_contract import config
from sagedock_contract.errors import UserError

_PART_OF_A_JOB = re.compile(r"(.+):(model|output)")


def describe_training(job: TrainingJob) -> JobDescription:
    folder = name_folder(job.jobs_folder, job.name)
    inputs = [_channel(job, name, str(location)) for name, location in job.channels.items()]
    hook_files = hook_configs(job.rules, job.hook_config)
    if job.shell and job.image and not Image.identify(job.image):
        raise UserError(
            f"{job.image} is not built on a sagedock image, so it would train rather than "
            f"open a shell. Leave out {option('shell')}."
        )

    def config_files(host: JobHost) -> dict[str, object]:
        reserved = distribution_settings(job.distribution, job.processes_per_host)
        if host.entry_point:
            reserved["sagemaker_program"] = host.entry_point
        given = encode(job.hyperparameters, for_toolkit=job.source is not None or job.image is None)
        files = {
            config.HYPERPARAMETERS_FILE: encode(reserved, for_toolkit=True) | given,
            config.RESOURCE_CONFIG_FILE: resource_config(host, job.host_names, "local"),
            config.INPUT_DATA_CONFIG_FILE: {
                name: channel_config(each) for name, each in zip(job.channels, inputs, strict=True)
            },
        }
        return in_config_folder({**files, **hook_files})

    def entry_point(code: Path) -> str | None:
        return job.entry_point if job.source is None else choose_entry_point(code, job.entry_point)

    return JobDescription(
        kind="training",
        folder=folder,
        options=job,
        config_files=config_files,
        reuse_name=job.reuse_name,
        hosts=job.hosts,
        environment=training_environment(folder.name, job.hosts),
        source=job.source,
        choose_entry_point=entry_point,
        hyperparameters=encode(job.hyperparameters, for_toolkit=False),
        inputs=inputs,
        outputs=_outputs(job, folder.name),
        metrics=job.metrics,
        rule_sets=[RuleSet(job.rules, lambda _: job.stop_on_rule)] if job.rules else [],
        max_run=job.max_run,
        interrupt_after=job.interrupt_after,
        quiet=job.quiet,
        shell=job.shell,
    )


def training_environment(name: str, hosts: int) -> dict[str, str]:
    # These hosts share their cores, so a rank that waits must not spin.
    return {"TRAINING_JOB_NAME": name} | (
        {"OMPI_MCA_mpi_yield_when_idle": "1"} if hosts > 1 else {}
    )


def in_config_folder(files: Mapping[str, object]) -> dict[str, object]:
    return {f"input/config/{name}": content for name, content in files.items()}


def resource_config(host: JobHost, hosts: list[str], instance_type: str) -> dict[str, object]:
    return {
        "current_host": host.name,
        "hosts": hosts,
        "network_interface_name": config.DEFAULT_INTERFACE,
        "current_instance_type": instance_type,
    }


def channel_config(channel: JobInput, mode: str = "File") -> dict[str, str]:
    return {
        "TrainingInputMode": mode,
        "S3DistributionType": "ShardedByS3Key" if channel.sharded else "FullyReplicated",
        "RecordWrapperType": "RecordIO" if channel.record_io else "None",
    }


def _channel(job: TrainingJob, name: str, location: str) -> JobInput:
    config.validate_channel_name(name)
    archive = None
    if not (s3.is_address(location) or Path(location).expanduser().exists()):
        if not (match := _PART_OF_A_JOB.fullmatch(location)):
            raise UserError(
                f"There is no folder {location} for the channel {name}. Check the path."
            )
        earlier = JobResult.load(find_job(match[1], job.jobs_folder)).folder
        if not (archive := earlier.model if match[2] == "model" else earlier.output).is_file():
            raise UserError(
                f"The job {match[1]} has no {archive.name}. Wait for it, or run: {command('clean')}"
            )
    path, sharded = f"input/data/{name}", name in job.shard
    return JobInput(path, location, "mount", sharded, fills_every_shard=True, archive=archive)


def _outputs(job: TrainingJob, name: str) -> list[JobOutput]:
    checkpoints = shared_output("checkpoints", "checkpoints")
    if job.checkpoints and s3.is_address(job.checkpoints):
        checkpoints = replace(checkpoints, destination=str(job.checkpoints), restored=True)
    elif job.checkpoints:
        if (local := Path(job.checkpoints).expanduser().absolute()).is_file():
            raise UserError(f"{job.checkpoints} is a file. Give the checkpoints' folder.")
        checkpoints = replace(checkpoints, shared=str(local))
    address = job.upload and f"{job.upload.rstrip('/')}/{name}/output"
    archives = (
        replace(each, destination=address and f"{address}/{each.name}") for each in ARCHIVES
    )
    return [checkpoints, shared_output("tensors", "output/tensors"), *archives, OTHER_OUTPUT]
