"""Lays out each host's /opt/ml, as SageMaker does before it starts a container."""

import json
import shutil
from pathlib import Path, PurePosixPath

from sagedock.containers import Launch, Mount, Runner
from sagedock.containers.hosts import STATUS_FILE
from sagedock.containers.volumes import Volume
from sagedock.platform.jobs.description import JobDescription, JobHost
from sagedock.platform.jobs.inputs import copy_input, open_pipes, sources_to_mount
from sagedock.platform.jobs.pipes import Pipes
from sagedock.platform.jobs.source import stage_source
from sagedock.storage.leases import remove_folder
from sagedock.storage.s3 import Storage
from sagedock_contract.paths import Layout


class HostTrees:
    """Fetches the job's code and what it mounts once, and makes fresh trees for each start."""

    def __init__(self, job: JobDescription, runner: Runner, storage: Storage) -> None:
        self._job, self._runner, self._storage = job, runner, storage
        self._bases = {host: job.folder.scratch / host for host in job.host_names}
        self._shared = {job.folder.path / each.shared: each for each in job.outputs if each.shared}
        self.pipes: list[Pipes] = []
        """Those of the latest trees."""
        if job.source is not None:
            data = [Path(each.location).expanduser() for each in job.inputs]
            not_code = [job.folder.path.parent, job.folder.path, *self._shared]
            stage_source(
                job.source, job.folder.source, [*not_code, *filter(Path.is_dir, data)], storage
            )
        self.entry_point = job.choose_entry_point(job.folder.source)
        self._mounts: dict[str, list[Mount]] = {host: [] for host in self._bases}
        for data_in in (each for each in job.inputs if each.mode == "mount"):
            scratch = job.folder.scratch / data_in.path
            sources = sources_to_mount(data_in, job.hosts, scratch, storage, runner)
            for mounts, source in zip(self._mounts.values(), sources, strict=True):
                file_name = f"/{source.name}" if source.is_file() else ""
                mounts.append(Mount(source, data_in.path + file_name))

    def lay_out(self) -> dict[str, Launch]:
        job, runner = self._job, self._runner
        for host, base in self._bases.items():
            self._fill(host, Layout(base))
        self.pipes = []
        for data in job.inputs:
            paths = [base / data.path for base in self._bases.values()]
            if data.mode == "copy":
                copy_input(data, paths, self._storage, job.folder.path.parent)
            elif data.mode == "pipe":
                self.pipes += open_pipes(data, paths, self._storage)
        mounts, volumes = [], []
        for source, output in self._shared.items():
            source.mkdir(parents=True, exist_ok=True)
            if source.is_relative_to(job.folder.path):
                runner.make_writable(source)
            if (seen := PurePosixPath(output.path)).is_absolute():
                volumes.append(Volume(source, seen))
            else:
                mounts.append(Mount(source, output.path, writable=True))
        shell = {"SAGEDOCK_SHELL": "true"} if job.shell else {}
        environment = {**job.environment, **shell, **job.options.environment}
        shares = job.options.limits.shared_among(job.hosts)
        return {
            host: Launch(
                job.command,
                base,
                mounts=[*self._mounts[host], *mounts],
                volumes=volumes,
                environment=environment
                | {"SAGEDOCK_STATUS_FILE": str(runner.base_as_seen(base) / STATUS_FILE)},
                limits=limits,
                streams="terminal" if job.shell else None,
                entrypoint=job.entrypoint,
                stop_signal=job.stop_signal,
            )
            for (host, base), limits in zip(self._bases.items(), shares, strict=True)
        }

    def _fill(self, host: str, layout: Layout) -> None:
        job = self._job
        remove_folder(layout.base)
        folders = [layout.base / each.path for each in job.outputs if not each.shared]
        for folder in (layout.output, *folders):
            folder.mkdir(parents=True, exist_ok=True)
        seen = self._runner.base_as_seen(layout.base)
        for name, content in job.config_files(JobHost(host, seen, self.entry_point)).items():
            (layout.base / name).parent.mkdir(parents=True, exist_ok=True)
            (layout.base / name).write_text(json.dumps(content))
        if layout.input.is_dir():
            layout.data.mkdir()
        if job.source is not None:
            shutil.copytree(job.folder.source, layout.code, symlinks=True)
