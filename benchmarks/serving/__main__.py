"""Measure our images beside their peers. docs/reference/performance.md has the method."""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.serving import machine, results, supplies
from benchmarks.serving.chart import chart
from benchmarks.serving.parts import GPU_PARTS, PARTS
from benchmarks.serving.publishing import CHART, publish
from benchmarks.serving.rig import Rig
from benchmarks.serving.servers import SERVERS
from benchmarks.serving.tables import report
from sagedock.events import progress, say
from sagedock.images.engine import engine_problem
from sagedock.terminal import printing
from sagedock_contract.errors import UserError


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    add = parser.add_argument
    for option, names in (("--only", PARTS), ("--servers", SERVERS)):
        add(option, type=_some_of(names), metavar="A,B", help=", ".join(names))
    add("--rounds", type=_positive, default=5, metavar="N", help="default: 5")
    add("--cores", type=_positive, metavar="N", help="default: 2, or with --gpu all")
    add("--gpu", action="store_true", help="run the parts for GPUs, which need no Docker")
    add("--rehearse", action="store_true", help="run those on the CPU, and keep no figure")
    add("--python", metavar="PATH", help="run those on this interpreter, which has the peers")
    add(
        "--mount-source",
        nargs="?",
        type=Path,
        const=supplies.CHECKOUT,
        metavar="CHECKOUT",
        help="run this checkout's code, or another's, in place of the image's",
    )
    add(
        "--env",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a setting for our own containers",
    )
    add(
        "--results",
        type=Path,
        default=supplies.CHECKOUT / "benchmark-results",
        metavar="FOLDER",
        help="where each part's latest figures are kept; default: benchmark-results",
    )
    add("--report", action="store_true", help="run nothing, and report all that is in --results")
    add("--publish", action="store_true", help="put all that is in --results into docs/")
    options = parser.parse_args(arguments)
    options.gpu = options.gpu or options.rehearse
    if options.python and not options.gpu:
        parser.error("argument --python: it needs --gpu")
    if options.rehearse and options.publish:
        parser.error("argument --publish: a rehearsal has no figures to publish")
    options.cores = options.cores or (len(os.sched_getaffinity(0)) if options.gpu else 2)
    usual = [part for part in PARTS if options.report or (part in GPU_PARTS) == options.gpu]
    options.only, options.servers = options.only or usual, options.servers or [*SERVERS]
    return options


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def read(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in names]:
            choices = ", ".join(names)
            raise argparse.ArgumentTypeError(f"there is no {unknown[0]!r}. Choose from {choices}")
        return [name for name in names if name in chosen]

    return read


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number of 1 or more")
    return int(text)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    return name, value


def run(options: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The parts that gave figures, and those that failed. One failure does not stop the rest."""
    if any(PARTS[part].needs_docker for part in options.only) and (problem := engine_problem()):
        raise UserError(f"{problem}. The benchmark runs in containers, so set Docker up.")
    cores = machine.take_cores(options.cores)
    changes = [f"`{name}={value}`" for name, value in options.env]
    changes += ["`--rehearse`, so smaller networks and no GPU"] if options.rehearse else []
    measured, failed = [], []
    with tempfile.TemporaryDirectory(prefix="sagedock-bench-") as scratch:
        source = Path(scratch, "source") if options.mount_source else None
        if source:
            supplies.copy_source(options.mount_source, source)
            changes.append("a checkout mounted over the image's code")
        rig = Rig(
            cores,
            options.rounds,
            options.servers,
            dict(options.env),
            source,
            options.python,
            options.rehearse,
        )
        for part in options.only:
            try:
                result = _measure(part, rig, " and ".join(changes))
            except UserError as error:
                print(f"The part {part} failed. {error}", file=sys.stderr)
                # Or an earlier run's figures would be reported for code that now fails.
                results.result_file(options.results, part).unlink(missing_ok=True)
                failed.append(part)
                continue
            if result.samples.series:
                results.save(options.results, part, result)
                measured.append(part)
    return measured, failed


def _measure(part: str, rig: Rig, changes: str) -> results.Result:
    began, busy_share = time.monotonic(), machine.busy_share(rig.cores)
    with progress(f"Measuring {part}"):
        samples = PARTS[part].measure(rig)
    seconds, now = time.monotonic() - began, datetime.now(UTC).isoformat(timespec="seconds")
    say(f"{part} took {seconds:.0f} s" if samples.series else f"{part} uses none of --servers")
    on_gpus = part in GPU_PARTS and not rig.is_rehearsal
    where = machine.describe(rig.cores, PARTS[part].needs_docker, on_gpus)
    return results.Result(samples, where, changes, busy_share, now, seconds)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    with tempfile.TemporaryDirectory(prefix="sagedock-bench-") as scratch:
        options.results = Path(scratch) if options.rehearse else options.results
        return _run_and_report(options)


def _run_and_report(options: argparse.Namespace) -> int:
    try:
        with printing():
            measured, failed = (options.only, []) if options.report else run(options)
        kept = results.read(options.results)
        if shown := {part: result for part, result in kept.items() if part in measured}:
            print(report(shown), end="")
        if failed:
            raise UserError(f"These parts failed, for the reasons above: {', '.join(failed)}")
        if not shown:
            raise UserError(f"{options.results} has no figures for these parts and servers.")
        if picture := chart(kept):
            (options.results / CHART).write_text(picture)
        if options.publish:
            publish(supplies.CHECKOUT / "docs/reference", report(kept, is_brief=True), picture)
    except UserError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    sys.exit(main())
