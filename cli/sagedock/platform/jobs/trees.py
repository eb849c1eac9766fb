"""Lays out each host's /opt/ml, as the platform does before it starts a container."""

import json
import shutil
from pathlib import Path

from sagedock.containers import Launch, Mount
from sagedock.platform.jobs.channels import channel_mounts
from sagedock.platform.jobs.hyperparameters import distribution_settings, encode
from sagedock.platform.jobs.request import TrainingJob
from sagedock.platform.jobs.rules import hook_configs
from sagedock.platform.jobs.source import choose_entry_point, stage_source
from sagedock.storage import s3
from sagedock.storage.job_folder import JobFolder
from sagedock_contract import config
from sagedock_contract.paths import Layout


class Trees:
    """Fetches the job's inputs once, and makes fresh trees from them for each start."""

    def __init__(self, job: TrainingJob, folder: JobFolder) -> None:
        self._job, self._folder = job, folder
        self._hook_configs = hook_configs(job.rules, job.hook_config)
        self.layouts = {host: Layout(folder.scratch / host) for host in job.host_names}
        self.checkpoints = folder.checkpoints
        if job.checkpoints and s3.is_address(job.checkpoints):
            s3.download(str(job.checkpoints), self.checkpoints, may_be_empty=True)
        elif job.checkpoints:
            self.checkpoints = Path(job.checkpoints).expanduser().absolute()

        folder.scratch.mkdir()
        self._code = folder.scratch / "code"
        self._hyperparameters = self._encode_hyperparameters(self._stage_code())
        self._channels = channel_mounts(job, folder.scratch)

    def lay_out(self) -> dict[str, Launch]:
        job, folder = self._job, self._folder
        # The platform syncs these two from every host to one place.
        shared = [
            Mount(self.checkpoints, "checkpoints", writable=True),
            Mount(folder.tensors, "output/tensors", writable=True),
        ]
        for mount in shared:
            mount.source.mkdir(parents=True, exist_ok=True)
        environment = {"TRAINING_JOB_NAME": folder.path.name}
        if job.hosts > 1:
            # These hosts share their cores, so a rank that waits must not spin.
            environment["OMPI_MCA_mpi_yield_when_idle"] = "1"
        launches = {}
        limitss = job.limits.shared_among(job.hosts)
        for (host, layout), limits in zip(self.layouts.items(), limitss, strict=True):
            shutil.rmtree(layout.base, ignore_errors=True)
            for path in (layout.config, layout.data, layout.model, layout.output_data):
                path.mkdir(parents=True)
            if job.source is not None:
                shutil.copytree(self._code, layout.code, symlinks=True)
            for name, content in self._configs(host).items():
                (layout.config / name).write_text(json.dumps(content))
            launches[host] = Launch(
                ["train"],
                layout.base,
                mounts=[*self._channels[host], *shared],
                environment={**environment, **job.environment},
                limits=limits,
            )
        return launches

    def _stage_code(self) -> str | None:
        """Return the entry point. With no source, that names a program in the image."""
        job = self._job
        if job.source is None:
            return job.entry_point
        data = [Path(path).expanduser() for path in job.channels.values()]
        not_code = [self._folder.path.parent, self._folder.path, self.checkpoints]
        stage_source(job.source, self._code, not_code + [path for path in data if path.is_dir()])
        return choose_entry_point(self._code, job.entry_point)

    def _encode_hyperparameters(self, entry_point: str | None) -> dict[str, str]:
        job = self._job
        reserved = distribution_settings(job.distribution, job.processes_per_host)
        if entry_point:
            reserved["sagemaker_program"] = entry_point
        for_toolkit = job.source is not None or job.image is None
        return encode(reserved, for_toolkit=True) | encode(
            job.hyperparameters, for_toolkit=for_toolkit
        )

    def _configs(self, host: str) -> dict[str, object]:
        job = self._job
        channels = {
            name: {
                "TrainingInputMode": "File",
                "S3DistributionType": "ShardedByS3Key" if name in job.shard else "FullyReplicated",
                "RecordWrapperType": "None",
            }
            for name in job.channels
        }
        resources = {
            "current_host": host,
            "hosts": job.host_names,
            "network_interface_name": config.DEFAULT_INTERFACE,
            "current_instance_type": "local",
        }
        return {
            config.HYPERPARAMETERS_FILE: self._hyperparameters,
            config.INPUT_DATA_CONFIG_FILE: channels,
            config.RESOURCE_CONFIG_FILE: resources,
            **self._hook_configs,
        }
