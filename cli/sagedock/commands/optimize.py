import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from sagedock import optimizing
from sagedock.commands import model_options, options, samples
from sagedock.optimizing import Measurement, ModuleResult, OptimizeResult
from sagedock_contract.text import printable


@click.command()
@click.argument("path")
@model_options.output
@click.option(
    "--sample",
    "files",
    type=samples.FILE,
    metavar="FILE",
    multiple=True,
    help="A file that holds a typical request. Repeat it for inputs of different sizes.",
)
@click.option(
    "-d", "--data", metavar="TEXT", multiple=True, help="A typical request, as text. Repeatable."
)
@samples.content_type
@samples.accept
@click.option(
    "--engine",
    type=click.Choice(optimizing.ENGINES),
    help="Use this engine if its results match PyTorch's, even if it is not faster here. "
    "pytorch is the one for GPUs.",
)
@click.option(
    "--precision",
    type=click.Choice(optimizing.PRECISIONS),
    default="float32",
    show_default=True,
    help="Also try matrix products at this lower precision. It needs --tolerance.",
)
@click.option(
    "--tolerance",
    type=float,
    metavar="SHARE",
    help="The largest error to allow, as a fraction of the largest output value.  "
    f"[default: {optimizing.TOLERANCE}]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@model_options.code
@options.framework
@options.framework_version
@options.device
@options.image
@options.runner
@options.python
@options.environment
@options.memory
@options.cpus
@options.volumes
@options.network
@options.cache
def optimize(
    files: tuple[Path, ...],
    data: tuple[str, ...],
    content_type: str | None,
    accept: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Write an artifact that serves a PyTorch or Hugging Face model faster.

    PATH is a job folder, an archive or a model's folder, on disk or in S3. Each module that the
    handler calls for the samples is timed on ONNX Runtime and OpenVINO. The fastest engine whose
    results match PyTorch's is kept, if it makes the whole request faster. With --device gpu the
    artifact is for a GPU, which this machine need not have. Where it is proven harmless, the
    server joins calls into batches. Other model servers ignore the added files.

    \b
    Examples:
      sagedock optimize model.tar.gz --sample cat.jpg --output fast.tar.gz
      sagedock optimize weights/ --code src/ -d '{"text": "Good"}' --output fast.tar.gz
      sagedock optimize bert/ --framework huggingface -d '{"inputs": "Good"}' -o fast.tar.gz
    """
    sources: list[Path | str] = [*files, *data]
    if not sources:
        raise click.UsageError("Give a typical request with --sample or --data.")
    requests = [samples.read(source, content_type, accept) for source in sources]
    result = optimizing.optimize(samples=requests, **model_options.chosen(settings))
    lines = map(printable, _describe(result))
    click.echo(json.dumps(dataclasses.asdict(result), indent=2) if as_json else "\n".join(lines))


def _describe(result: OptimizeResult) -> Iterator[str]:
    for module in result.modules:
        yield f"{module.path} ({module.kind})"
        if module.eager_seconds:
            yield f"  {'eager':<18}{module.eager_seconds * 1000:9.2f} ms"
        yield from (_row(module, measurement) for measurement in module.measurements)
        if not module.engine:
            yield f"  Left eager: {module.reason}."
        else:
            yield f"  {_joining(module)}."
        yield ""
    if not result.modules:
        yield "The handler called no torch.nn.Module that it had loaded."
    if not (result.seconds and result.eager_seconds):
        yield "Nothing was optimized, so the artifact is as fast as it was."
        return
    yield (
        f"A lone request takes {result.seconds * 1000:.2f} ms of CPU here, from "
        f"{result.eager_seconds * 1000:.2f} ({result.eager_seconds / result.seconds:.1f}x)."
    )
    if result.added_memory:
        yield f"Each worker holds {result.added_memory / 2**20:,.0f} MiB more."


def _joining(module: ModuleResult) -> str:
    if not module.joins:
        return f"Calls are not joined: {module.joining_reason}"
    if module.pads:
        return "Calls are joined, and shorter ones are padded"
    return ": ".join(filter(None, ["Calls of equal shape are joined", module.joining_reason]))


def _row(module: ModuleResult, each: Measurement) -> str:
    name = each.engine if each.precision == "float32" else f"{each.engine} {each.precision}"
    cells = [f"  {name:<18}"]
    if each.seconds and module.eager_seconds:
        cells.append(f"{each.seconds * 1000:9.2f} ms {module.eager_seconds / each.seconds:5.1f}x")
    if each.joined_seconds and module.eager_seconds:
        cells.append(f", joined {module.eager_seconds / each.joined_seconds:.1f}x")
    if each.error is not None:
        cells.append(f"  error {each.error:.0e}")
    is_kept = (each.engine, each.precision) == (module.engine, module.precision)
    return "".join([*cells, "  kept" if is_kept else f"  {each.fault}"]).rstrip()
