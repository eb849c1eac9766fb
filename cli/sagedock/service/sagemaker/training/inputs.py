"""Lays out each host's /opt/ml from a CreateTrainingJob request."""

import json
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sagedock.containers import Launch, Mount, Runner
from sagedock.containers.volumes import Volume
from sagedock.events import progress
from sagedock.platform.jobs.channels import deal
from sagedock.platform.jobs.inputs import JobInputs
from sagedock.platform.jobs.request import TrainingJob
from sagedock.platform.jobs.source import stage_source
from sagedock.service.errors import invalid
from sagedock.service.sagemaker.training.pipes import Pipes, shuffled
from sagedock.service.state.records import Record
from sagedock.storage import s3
from sagedock.storage.job_folder import JobFolder
from sagedock.storage.mirror import Mirror
from sagedock_contract.config import (
    HYPERPARAMETERS_FILE,
    INPUT_DATA_CONFIG_FILE,
    RESOURCE_CONFIG_FILE,
)
from sagedock_contract.hyperparameters import Hyperparameter
from sagedock_contract.paths import DEFAULT_BASE, Layout

_MODEL_DIR = "model_dir"


class Synced(NamedTuple):
    """A folder that all the hosts share, and that is copied to S3 while they run."""

    name: str
    """In the job's folder."""
    path: PurePosixPath
    """In the container."""
    address: str
    is_restored: bool = False
    """Whether it starts with what the address holds."""

    def mirror(self, folder: JobFolder) -> Mirror:
        unfinished = [".tmp"] if self.name == folder.tensors.name else []
        return Mirror(folder.path / self.name, self.address, leave_out=unfinished)


def job_address(record: Record, base: str) -> str:
    return f"{base.rstrip('/')}/{record['TrainingJobName']}"


def hyperparameter(record: Record, name: str) -> str:
    return Hyperparameter.decode(record.get("HyperParameters", {}).get(name, "")).text


def synced_folders(record: Record) -> list[Synced]:
    found = []
    if config := record.get("CheckpointConfig"):
        found.append(Synced("checkpoints", _path(config, "checkpoints"), config["S3Uri"], True))
    for key, name, suffix in (
        ("DebugHookConfig", "tensors", "debug-output"),
        ("TensorBoardOutputConfig", "tensorboard", "tensorboard-output"),
    ):
        if config := record.get(key):
            address = f"{job_address(record, config['S3OutputPath'])}/{suffix}"
            found.append(Synced(name, _path(config, f"output/{name}"), address))
    # TensorFlow's estimator sends such an address by default, and our TensorFlow cannot write it.
    address = hyperparameter(record, _MODEL_DIR)
    if record.get("_framework") == "tensorflow" and s3.is_address(address):
        if "_tuning_objective_metric" in record["HyperParameters"]:
            address = f"{job_address(record, address)}/model"
        found.append(Synced(_MODEL_DIR, PurePosixPath(DEFAULT_BASE, _MODEL_DIR), address, True))
    if len({each.path for each in found}) < len(found):
        raise invalid("Two parts of the request have the same LocalPath. Give each its own.")
    return found


def _path(config: Record, default: str) -> PurePosixPath:
    text = config.get("LocalPath") or f"{DEFAULT_BASE}/{default}"
    path = PurePosixPath(posixpath.normpath(f"/{text.lstrip('/')}"))
    layout = Layout()
    if layout.config.is_relative_to(path) or path.is_relative_to(layout.input) or text[0] != "/":
        raise invalid(
            f"LocalPath cannot be {text!r}. Give an absolute path outside {layout.input}."
        )
    return path


def mode_of(record: Record, channel: Record) -> str:
    return str(channel.get("InputMode") or record["AlgorithmSpecification"]["TrainingInputMode"])


class RequestInputs(JobInputs):
    def __init__(self, job: TrainingJob, folder: JobFolder, record: Record) -> None:
        super().__init__(job, folder)
        self._record, self._synced = record, synced_folders(record)
        self.mirrors = [each.mirror(folder) for each in self._synced]
        self.pipes: list[Pipes] = []
        for synced, mirror in zip(self._synced, self.mirrors, strict=True):
            mirror.folder.mkdir(exist_ok=True)
            if synced.is_restored:
                mirror.download()
        self._shares = {
            channel["ChannelName"]: dict(zip(job.host_names, self._fetch(channel), strict=True))
            for channel in record.get("InputDataConfig", [])
        }

    def lay_out(self, runner: Runner) -> dict[str, Launch]:
        launches = super().lay_out(runner)
        return {host: self._complete(host, launch, runner) for host, launch in launches.items()}

    def _stage_code(self) -> str | None:
        """The image chooses the entry point, from the hyperparameters."""
        if self._job.source:
            stage_source(self._job.source, self._folder.source, [])
        return None

    def _fetch(self, channel: Record) -> list[Sequence[s3.Object]]:
        """Each host's objects. In File mode each host gets a copy, which it may change."""
        source, hosts = channel["DataSource"]["S3DataSource"], self._job.host_names
        found = s3.find_input(source["S3Uri"], is_manifest=source["S3DataType"] == "ManifestFile")
        is_sharded = source.get("S3DataDistributionType") == "ShardedByS3Key"
        shares = deal(shuffled(found, channel) if is_sharded else found, len(hosts), is_sharded)
        if mode_of(self._record, channel) != "Pipe":
            with progress(f"Downloading {source['S3Uri']}"):
                for host, share in zip(hosts, shares, strict=True):
                    s3.download_objects(share, self._download_of(host, channel))
        return shares

    def _download_of(self, host: str, channel: Record) -> Path:
        return Path(self._folder.scratch, "downloads", host, channel["ChannelName"])

    def _complete(self, host: str, launch: Launch, runner: Runner) -> Launch:
        layout, mounts, volumes = Layout(launch.base), [], []
        for channel in self._record.get("InputDataConfig", []):
            name, mode = channel["ChannelName"], mode_of(self._record, channel)
            if mode == "Pipe":
                self.pipes.append(Pipes(layout.data, channel, self._shares[name][host]))
            elif mode == "File":
                self._download_of(host, channel).rename(layout.data / name)
            else:
                mounts.append(Mount(self._download_of(host, channel), f"input/data/{name}"))
        for each in self._synced:
            runner.make_writable(source := self._folder.path / each.name)
            if each.path.is_relative_to(DEFAULT_BASE):
                mounts.append(Mount(source, str(each.path.relative_to(DEFAULT_BASE)), True))
            else:
                volumes.append(Volume(source, each.path))
        for name, content in self._config_files(layout, runner).items():
            (layout.config / name).write_text(json.dumps(content))
        algorithm = self._record["AlgorithmSpecification"]
        program, *leading = algorithm.get("ContainerEntrypoint") or [None]
        arguments = algorithm.get("ContainerArguments") or ([] if program else launch.command)
        command = [*leading, *arguments]
        return replace(launch, command=command, entrypoint=program, mounts=mounts, volumes=volumes)

    def _config_files(self, layout: Layout, runner: Runner) -> dict[str, object]:
        record, paths = self._record, {each.name: str(each.path) for each in self._synced}
        hyperparameters = dict(record.get("HyperParameters", {}))
        if _MODEL_DIR in paths:
            seen = runner.base_as_seen(layout.base) / _MODEL_DIR
            hyperparameters[_MODEL_DIR] = json.dumps(str(seen))
        resources = json.loads((layout.config / RESOURCE_CONFIG_FILE).read_text())
        instance_type = record["ResourceConfig"]["InstanceType"]
        group = {"instance_group_name": "homogeneousCluster", "instance_type": instance_type}
        files: dict[str, object] = {
            HYPERPARAMETERS_FILE: hyperparameters,
            RESOURCE_CONFIG_FILE: resources
            | {
                "current_instance_type": instance_type,
                "current_group_name": group["instance_group_name"],
                "instance_groups": [group | {"hosts": resources["hosts"]}],
            },
            INPUT_DATA_CONFIG_FILE: {
                each["ChannelName"]: self._describe(each)
                for each in record.get("InputDataConfig", [])
            },
        }
        for key, name in (
            ("CheckpointConfig", "checkpoints"),
            ("DebugHookConfig", "tensors"),
            ("TensorBoardOutputConfig", "tensorboard"),
        ):
            if key in record:
                files[f"{key.lower()}.json"] = record[key] | {"LocalPath": paths[name]}
        return files

    def _describe(self, channel: Record) -> dict[str, str]:
        source = channel["DataSource"]["S3DataSource"]
        return {key: channel[key] for key in ("ContentType",) if key in channel} | {
            "TrainingInputMode": mode_of(self._record, channel),
            "S3DistributionType": source.get("S3DataDistributionType", "FullyReplicated"),
            "RecordWrapperType": channel.get("RecordWrapperType", "None"),
        }
