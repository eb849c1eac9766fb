"""Lays out each host's /opt/ml, as the platform does before it starts a container."""

import json
import shutil
from pathlib import Path

from sagedock.containers import Launch, Mount, Runner
from sagedock.platform.jobs.channels import channel_mounts
from sagedock.platform.jobs.hosts import STATUS_FILE
from sagedock.platform.jobs.hyperparameters import distribution_settings, encode
from sagedock.platform.jobs.request import TrainingJob
from sagedock.platform.jobs.rules import hook_configs
from sagedock.platform.jobs.source import choose_entry_point, stage_source
from sagedock.storage import s3
from sagedock.storage.job_folder import JobFolder
from sagedock.storage.leases import remove_folder
from sagedock_contract.config import write_config
from sagedock_contract.errors import UserError
from sagedock_contract.paths import Layout


class JobInputs:
    """Fetches the job's inputs once, and makes fresh trees from them for each start."""

    def __init__(self, job: TrainingJob, folder: JobFolder) -> None:
        self._job, self._folder = job, folder
        self._hook_configs = hook_configs(job.rules, job.hook_config)
        self.checkpoints = folder.checkpoints
        if job.checkpoints and s3.is_address(job.checkpoints):
            s3.download(str(job.checkpoints), self.checkpoints, may_be_empty=True)
        elif job.checkpoints:
            self.checkpoints = Path(job.checkpoints).expanduser().absolute()
            if self.checkpoints.is_file():
                raise UserError(f"{job.checkpoints} is a file. Give the checkpoints' folder.")
        self.entry_point = self._stage_code()
        """With no source, it names a program in the image."""
        self._hyperparameters = self._encode_hyperparameters()
        self._channels = channel_mounts(job, folder.scratch)

    def lay_out(self, runner: Runner) -> dict[str, Launch]:
        job, folder = self._job, self._folder
        # The platform syncs these two from every host to one place.
        shared = [
            Mount(self.checkpoints, "checkpoints", writable=True),
            Mount(folder.tensors, "output/tensors", writable=True),
        ]
        for mount in shared:
            mount.source.mkdir(parents=True, exist_ok=True)
            if mount.source.is_relative_to(folder.path):
                runner.make_writable(mount.source)
        environment = {"TRAINING_JOB_NAME": folder.path.name}
        if job.hosts > 1:
            # These hosts share their cores, so a rank that waits must not spin.
            environment["OMPI_MCA_mpi_yield_when_idle"] = "1"
        if job.shell:
            environment["SAGEDOCK_SHELL"] = "true"
        launches = {}
        for host, limits in zip(job.host_names, job.limits.shared_among(job.hosts), strict=True):
            layout = Layout(folder.scratch / host)
            self._fill(layout, host)
            status_file = runner.base_as_seen(layout.base) / STATUS_FILE
            launches[host] = Launch(
                ["train"],
                layout.base,
                mounts=[*self._channels[host], *shared],
                environment={
                    **environment,
                    **job.environment,
                    "SAGEDOCK_STATUS_FILE": str(status_file),
                },
                limits=limits,
                streams="terminal" if job.shell else None,
            )
        return launches

    def _fill(self, layout: Layout, host: str) -> None:
        job = self._job
        remove_folder(layout.base)
        channels = {name: name in job.shard for name in job.channels}
        write_config(layout, self._hyperparameters, channels, host, job.host_names)
        for name, content in self._hook_configs.items():
            (layout.config / name).write_text(json.dumps(content))
        if job.source is not None:
            shutil.copytree(self._folder.source, layout.code, symlinks=True)

    def _stage_code(self) -> str | None:
        job, folder = self._job, self._folder
        if job.source is None:
            return job.entry_point
        data = [Path(path).expanduser() for path in job.channels.values()]
        not_code = [folder.path.parent, folder.path, self.checkpoints]
        stage_source(job.source, folder.source, not_code + [path for path in data if path.is_dir()])
        return choose_entry_point(folder.source, job.entry_point)

    def _encode_hyperparameters(self) -> dict[str, str]:
        job = self._job
        reserved = distribution_settings(job.distribution, job.processes_per_host)
        if self.entry_point:
            reserved["sagemaker_program"] = self.entry_point
        for_toolkit = job.source is not None or job.image is None
        return encode(reserved, for_toolkit=True) | encode(
            job.hyperparameters, for_toolkit=for_toolkit
        )
