"""python -m sagedock_debugger: judge a trial by rules, and write a report on it."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from sagedock_contract.errors import UserError
from sagedock_contract.rules import DEFAULT_RULES, EXIT_ERROR, parse_rule
from sagedock_debugger.verdicts import Verdict, exit_code


def main() -> int:
    options = _parse_arguments()
    stop_requests: list[int] = []
    # Before the slow imports, because the kernel drops a signal that PID 1 does not handle.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _note_in(stop_requests) if options.follow else _exit)
    os.environ.setdefault("SMDEBUG_LOG_LEVEL", "error")
    try:
        return _run(options, _reserve_stdout(), lambda: bool(stop_requests))
    except (UserError, OSError) as error:
        print(f"sagedock: {error}", file=sys.stderr)
        return EXIT_ERROR


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m sagedock_debugger", description=__doc__)
    parser.add_argument("trial", type=Path, help="the folder that the hook writes to")
    parser.add_argument(
        "--rule",
        action="append",
        metavar="NAME[:KEY=VALUE,...]",
        help="a built-in rule, or path.py:Class (default: all that need no parameter)",
    )
    parser.add_argument(
        "--follow", action="store_true", help="judge steps as they appear, until the job ends"
    )
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="write a report there")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each rule")
    return parser.parse_args()


def _run(options: argparse.Namespace, output: TextIO, stopped: Callable[[], bool]) -> int:
    specs = [parse_rule(text) for text in options.rule or DEFAULT_RULES]
    if options.report and not options.report.absolute().parent.is_dir():
        raise UserError(f"There is no folder {options.report.parent} for the report. Make it.")

    from sagedock_debugger.evaluation import evaluate_rules
    from sagedock_debugger.report.summary import Summary
    from sagedock_debugger.trial import TrialReader

    def announce(verdict: Verdict) -> None:
        print(verdict.as_json() if options.json else verdict.as_text(), file=output, flush=True)

    trial = TrialReader(options.trial)
    if not options.follow and not trial.folder.is_dir():
        raise UserError(f"There is no folder {trial.folder}. Name the one that the hook wrote to.")
    summary = Summary() if options.report else None
    steps = trial.follow(stopped) if options.follow else trial.new_steps()
    verdicts = evaluate_rules(trial, steps, specs, announce, summary)
    if summary:
        from sagedock_debugger.report.page import render

        options.report.write_text(render(verdicts, summary), encoding="utf-8", errors="replace")
    return exit_code(verdicts, all_required=bool(options.rule))


def _reserve_stdout() -> TextIO:
    """Keep stdout for our JSON, and send what smdebug or a user's rule prints to stderr."""
    output = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8", errors="replace")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return output


def _note_in(requests: list[int]) -> Callable[[int, object], None]:
    return lambda number, _: requests.append(number)


def _exit(number: int, _: object) -> None:
    os._exit(128 + number)
