"""The report, in Markdown."""

from collections.abc import Iterable, Mapping, Sequence

from benchmarks.serving.machine import BUSY
from benchmarks.serving.parts import GPU_PARTS, PARTS, REAL_MODELS
from benchmarks.serving.parts.formats import ALLOWANCE_MS
from benchmarks.serving.results import Result
from benchmarks.serving.samples import Samples, spread
from benchmarks.serving.servers import SERVERS, title
from benchmarks.serving.targets import TARGETS

HEADINGS = {
    "per_second": "Requests a second, 16 callers",
    "per_second_32": "Requests a second, 32 callers",
    "median_ms": "Median for one caller, ms",
    "cpu_ms": "Server's CPU a request, ms",
    "direct_ms": "The direct call's CPU, ms",
    "ratio": f"Served, less {ALLOWANCE_MS} ms, ÷ direct",
    "crowded_p99_ms": "p99 for 16 callers, ms",
    "client_us": "Client's CPU a request, µs",
    "rotating_ms": "The same, calling every model in turn",
    "load_ms": "Load and first answer, ms",
    "mebibytes": "Memory, MiB",
    "gpu_mebibytes": "GPU memory, MiB",
    "seconds": "Seconds",
    "model_fn_ms": "`model_fn`, ms",
    "beyond_ms": "The rest of the load, ms",
}
# The docs give the other parts only through their targets.
_PUBLISHED = (*REAL_MODELS, "multi-model", *GPU_PARTS)
_DETAILS = ("crowded_p99_ms", "client_us")


def report(results: Mapping[str, Result], *, is_brief: bool = False) -> str:
    sections = [_conditions(results), "### Targets", _targets(results)]
    for part, result in results.items():
        if part in _PUBLISHED or not is_brief:
            sections += [f"### {PARTS[part].title}", _figures(result.samples, is_brief)]
    return "\n\n".join(sections) + "\n"


def _conditions(results: Mapping[str, Result]) -> str:
    parts_by_note: dict[str, list[str]] = {}
    for part, result in results.items():
        notes = [f"Measured on {result.machine}"]
        notes += [f"Run with {result.changes}"] if result.changes else []
        notes += ["**Other work was using the cores**"] if result.busy_share > BUSY else []
        for note in notes:
            parts_by_note.setdefault(note, []).append(part)
    lines = [
        f"{note}." if len(parts) == len(results) else f"{note} ({', '.join(parts)})."
        for note, parts in parts_by_note.items()
    ]
    if missing := [part for part in PARTS if part not in results]:
        lines.append(f"Not measured: {', '.join(missing)}.")
    return "\n".join([*lines, "Each cell is the median of the rounds, then their range."])


def _targets(results: Mapping[str, Result]) -> str:
    rows = []
    for target in TARGETS:
        if results.keys() >= set(target.parts):
            values = target.by_round(*(results[part].samples for part in target.parts))
            outcome = [spread(values), target.verdict(values)] if values else ["", "not measured"]
            rows.append([target.title, f"{target.relation} {target.bound:g}", *outcome])
    return _table(["", "Target", "Result", "Verdict"], rows)


def _figures(samples: Samples, is_brief: bool) -> str:
    names = [name for name in SERVERS if name in samples.series]
    names += sorted(samples.series.keys() - SERVERS.keys())
    shown = (measure for measure in HEADINGS if not (is_brief and measure in _DETAILS))
    measures = [measure for measure in shown if any(samples.of(n, measure) for n in names)]
    rows = [
        [title(name), *(spread(v) if (v := samples.of(name, m)) else "" for m in measures)]
        for name in names
    ]
    return _table(["", *(HEADINGS[measure] for measure in measures)], rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    heading, *lines = (f"| {' | '.join(cells)} |" for cells in (headings, *rows))
    return "\n".join([heading, "|---" * len(headings) + "|", *lines])
