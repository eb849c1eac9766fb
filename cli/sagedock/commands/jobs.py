import json
import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import click
from click.core import ParameterSource

from sagedock.commands import options
from sagedock.events import say
from sagedock.platform.jobs.chart import line_charts
from sagedock.platform.jobs.curves import Curve
from sagedock.platform.jobs.metrics import Metrics
from sagedock.service.options import default_home
from sagedock.storage.job_folder import JobResult, find_job, jobs_in
from sagedock_contract.errors import UserError
from sagedock_contract.files import published
from sagedock_contract.text import printable

_WIDEST_VALUE = 24


@click.command()
@click.argument("names", nargs=-1, metavar="[JOB]...")
@options.jobs_folder
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Also list the jobs of the `sagedock up` with this home.  "
    "[default: the default home, unless you give --jobs-folder]",
)
@click.option(
    "--sort",
    metavar="KEY",
    default="created",
    show_default=True,
    help="Sort by name, status, created, seconds, or any metric or hyperparameter.",
)
@click.option("-r", "--reverse", is_flag=True, help="Sort in descending order.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Plot the jobs' metrics in this SVG file.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the jobs' records as a JSON list.")
def jobs(
    names: tuple[str, ...],
    jobs_folder: str,
    home: Path | None,
    sort: str,
    reverse: bool,
    plot: Path | None,
    as_json: bool,
) -> None:
    """List each JOB, or all training and processing jobs. A single JOB is shown in full.

    \b
    Examples:
      sagedock jobs --sort accuracy --reverse
      sagedock jobs first second --plot both.svg
    """
    if click.get_current_context().get_parameter_source("jobs_folder") is ParameterSource.DEFAULT:
        home = home or default_home()
    folders = [jobs_folder, *([str(home / "jobs")] if home else [])]
    found = [_load(find_job(name, *folders)) for name in names] or _load_all(folders)
    found = _sorted(found, sort, reverse)
    if plot:
        _plot(found, plot)
    if as_json:
        click.echo(json.dumps([_record(job) for job in found], indent=2))
    elif len(names) == 1:
        click.echo("\n".join(_in_full(_record(found[0]))))
    elif found:
        click.echo("\n".join(_table(found)))
    else:
        say(f"There is no job in {jobs_folder}. Name another folder with --jobs-folder.")


def _load(folder: Path) -> JobResult:
    job = JobResult.load(folder)
    if job.status != "InProgress":
        return job
    with job.folder.locked() as is_abandoned:
        if is_abandoned and (job := JobResult.load(folder)).status == "InProgress":
            owner, remedy = ("service", "up") if job.arn else ("command", "clean")
            say(f"The {owner} of {job.folder.name} has died. To finish the job: sagedock {remedy}")
    return replace(job, metrics=Metrics.load(job.folder).last_values)


def _load_all(jobs_folders: list[str]) -> list[JobResult]:
    found = []
    for folder in dict.fromkeys(path for each in jobs_folders for path in jobs_in(each)):
        try:
            found.append(_load(folder))
        except UserError as error:
            say(str(error))
    return found


def _created(job: JobResult) -> datetime:
    if "created" in job.times:
        return datetime.fromisoformat(job.times["created"]).astimezone()
    # Format 1 has no times.
    return datetime.fromtimestamp(job.folder.path.stat().st_mtime).astimezone()


def _seconds(job: JobResult) -> float | None:
    if "ended" not in job.times:
        return None
    return (datetime.fromisoformat(job.times["ended"]) - _created(job)).total_seconds()


def _sorted(found: list[JobResult], key: str, reverse: bool) -> list[JobResult]:
    """Sort numbers before text. Jobs that lack the key, or have NaN, are last either way."""
    facts = [
        {**job.hyperparameters, **job.metrics, "name": job.folder.name, "status": job.status}
        | {"created": _created(job).timestamp(), "seconds": _seconds(job)}
        for job in found
    ]
    if found and not any(key in each for each in facts):
        known = ", ".join(dict.fromkeys(name for each in facts for name in each))
        raise UserError(f"No job has {key!r} to sort by. Choose from: {known}.")
    ranks = [(_rank(each.get(key)), job) for each, job in zip(facts, found, strict=True)]
    ranked = sorted((each for each in ranks if each[0]), key=lambda each: each[0], reverse=reverse)
    return [job for _, job in ranked] + [job for rank, job in ranks if not rank]


def _rank(value: object) -> tuple[object, ...]:
    try:
        number = float(str(value))
    except ValueError:
        return () if value is None else (1, value)
    return () if math.isnan(number) else (0, number)


def _table(found: list[JobResult]) -> list[str]:
    rows = [["NAME", "STATUS", "CREATED", "TIME", "KIND", "METRICS", "HYPERPARAMETERS"]]
    for job in found:
        seconds = _seconds(job)
        cells = [
            job.folder.name,
            job.status,
            f"{_created(job):%Y-%m-%d %H:%M}",
            "" if seconds is None else str(timedelta(seconds=round(seconds))),
            f"{job.kind} (up)" if job.arn else job.kind,
            " ".join(f"{name}={value:g}" for name, value in job.metrics.items()),
            " ".join(f"{name}={_cut(text)}" for name, text in job.hyperparameters.items()),
        ]
        rows.append([printable(cell) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _cut(text: str) -> str:
    return text if len(text) <= _WIDEST_VALUE else f"{text[: _WIDEST_VALUE - 3]}..."


def _record(job: JobResult) -> dict[str, object]:
    return {"name": job.folder.name, "folder": str(job.folder.path), **job.as_record()}


def _in_full(fields: Mapping[str, object], indent: str = "") -> list[str]:
    lines = []
    for name, value in fields.items():
        if isinstance(value, dict):
            lines += [f"{indent}{printable(name)}:", *_in_full(value, f"{indent}  ")] * bool(value)
        elif value not in (None, []):
            lines_of = "\n".join(map(str, value)) if isinstance(value, list) else str(value)
            text = f"\n{indent}  ".join(map(printable, lines_of.splitlines()))
            lines.append(f"{indent}{printable(name)}: {text}".rstrip())
    return lines


def _plot(found: list[JobResult], path: Path) -> None:
    charts: dict[str, dict[str, Curve]] = {}
    for job in found:
        for metric, by_host in Metrics.load(job.folder).curves.items():
            for host, curve in by_host.items():
                label = job.folder.name + (f" {host}" if len(by_host) > 1 else "")
                charts.setdefault(metric, {})[label] = curve
    if not charts:
        raise UserError("None of these jobs has a metric to plot. Train with --metric.")
    if path.suffix.lower() != ".svg" or not path.absolute().parent.is_dir():
        raise UserError(f"Cannot plot to {path}. Name an .svg file in a folder that exists.")
    with published(path) as file:
        file.write(line_charts(charts).encode())
    say(f"The plot is {path}")
