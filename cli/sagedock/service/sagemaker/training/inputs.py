"""Translates a CreateTrainingJob request into a job's inputs, outputs and config files."""

import json
import posixpath
from dataclasses import replace
from pathlib import PurePosixPath

from sagedock.containers.hosts import host_names
from sagedock.platform.jobs.description import InputMode, JobHost, JobInput
from sagedock.platform.jobs.training import channel_config, in_config_folder, resource_config
from sagedock.service.errors import invalid
from sagedock.service.sagemaker.addresses import as_s3
from sagedock.service.state.records import Record
from sagedock.storage import s3
from sagedock.storage.job_folder import ARCHIVES, GATHERED, JOB_REPORT, JobOutput, shared_output
from sagedock_contract import config
from sagedock_contract.hyperparameters import Hyperparameter
from sagedock_contract.paths import DEFAULT_BASE, Layout

_MODEL_DIR = "model_dir"
_MODES: dict[str, InputMode] = {"File": "copy", "FastFile": "mount", "Pipe": "pipe"}
_SYNCED = {
    "checkpoints": "CheckpointConfig",
    "tensors": "DebugHookConfig",
    "tensorboard": "TensorBoardOutputConfig",
}


def job_address(record: Record, base: str) -> str:
    return f"{as_s3(base).rstrip('/')}/{record['TrainingJobName']}"


def report_address(record: Record) -> str:
    address = job_address(record, record["OutputDataConfig"]["S3OutputPath"])
    return f"{address}/rule-output/{JOB_REPORT}"


def hyperparameter(record: Record, name: str) -> str:
    return Hyperparameter.decode(record.get("HyperParameters", {}).get(name, "")).text


def mode_of(record: Record, channel: Record) -> str:
    return str(channel.get("InputMode") or record["AlgorithmSpecification"]["TrainingInputMode"])


def input_of(record: Record, channel: Record) -> JobInput:
    source = channel["DataSource"]["S3DataSource"]
    return JobInput(
        f"input/data/{channel['ChannelName']}",
        as_s3(source["S3Uri"]),
        _MODES[mode_of(record, channel)],
        sharded=source.get("S3DataDistributionType") == "ShardedByS3Key",
        is_manifest=source["S3DataType"] == "ManifestFile",
        shuffle_seed=channel.get("ShuffleConfig", {}).get("Seed"),
        gzipped=channel.get("CompressionType") == "Gzip",
        record_io=channel.get("RecordWrapperType") == "RecordIO",
    )


def outputs_of(record: Record, framework: str | None) -> list[JobOutput]:
    found = _synced_folders(record, framework)
    given = record["OutputDataConfig"]
    address = f"{job_address(record, given['S3OutputPath'])}/output"
    for archive in ARCHIVES:
        if given["CompressionType"] == "GZIP":
            found.append(replace(archive, destination=f"{address}/{archive.name}"))
        else:
            name = archive.name.removesuffix(".tar.gz")
            found.append(JobOutput(f"{GATHERED}/{name}", archive.path, f"{address}/{name}"))
    return [
        *found,
        JobOutput("collisions", destination=f"{address}/collisions"),
        JobOutput(JOB_REPORT, destination=report_address(record)),
    ]


def _synced_folders(record: Record, framework: str | None) -> list[JobOutput]:
    found = []
    if given := record.get("CheckpointConfig"):
        address = as_s3(given["S3Uri"])
        checkpoints = shared_output("checkpoints", _path(given, "checkpoints"), address)
        found.append(replace(checkpoints, restored=True))
    for name, suffix in (("tensors", "debug-output"), ("tensorboard", "tensorboard-output")):
        if given := record.get(_SYNCED[name]):
            address = f"{job_address(record, given['S3OutputPath'])}/{suffix}"
            found.append(shared_output(name, _path(given, f"output/{name}"), address))
    # TensorFlow's estimator sends such an address by default, and our TensorFlow cannot write it.
    if framework == "tensorflow" and s3.is_address(address := hyperparameter(record, _MODEL_DIR)):
        if "_tuning_objective_metric" in record["HyperParameters"]:
            address = f"{job_address(record, address)}/model"
        found.append(replace(shared_output(_MODEL_DIR, _MODEL_DIR, address), restored=True))
    if len({each.path for each in found}) < len(found):
        raise invalid("Two parts of the request have the same LocalPath. Give each its own.")
    return found


def _path(given: Record, default: str) -> str:
    """The LocalPath: relative if it is below /opt/ml."""
    text = given.get("LocalPath") or f"{DEFAULT_BASE}/{default}"
    path = PurePosixPath(posixpath.normpath(f"/{text.lstrip('/')}"))
    layout = Layout()
    if layout.config.is_relative_to(path) or path.is_relative_to(layout.input) or text[0] != "/":
        raise invalid(
            f"LocalPath cannot be {text!r}. Give an absolute path outside {layout.input}."
        )
    return str(path).removeprefix(f"{DEFAULT_BASE}/")


def config_files(record: Record, outputs: list[JobOutput], host: JobHost) -> dict[str, object]:
    paths = {each.shared: each.path for each in outputs}
    hyperparameters = dict(record.get("HyperParameters", {}))
    if _MODEL_DIR in paths:
        hyperparameters[_MODEL_DIR] = json.dumps(str(host.base / _MODEL_DIR))
    hosts = host_names(record["ResourceConfig"]["InstanceCount"])
    name, instance_type = "homogeneousCluster", record["ResourceConfig"]["InstanceType"]
    group = {"instance_group_name": name, "instance_type": instance_type, "hosts": hosts}
    files: dict[str, object] = {
        config.HYPERPARAMETERS_FILE: hyperparameters,
        config.RESOURCE_CONFIG_FILE: resource_config(host, hosts, instance_type)
        | {"current_group_name": name, "instance_groups": [group]},
        config.INPUT_DATA_CONFIG_FILE: {
            each["ChannelName"]: {key: each[key] for key in ("ContentType",) if key in each}
            | channel_config(input_of(record, each), mode_of(record, each))
            for each in record.get("InputDataConfig", [])
        },
    }
    for name, key in _SYNCED.items():
        if name in paths:
            local_path = str(DEFAULT_BASE / paths[name])
            files[f"{key.lower()}.json"] = record[key] | {"LocalPath": local_path}
    return in_config_folder(files)
