"""What the page of each kind of record shows, beside what they all do."""

import json
import statistics
from collections.abc import Iterator

from sagedock.platform.endpoints.variant import Variant
from sagedock.service.account import Account
from sagedock.service.console import drawings
from sagedock.service.console.measures import without_secrets
from sagedock.service.console.summaries import page_at, page_of
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.functions.invocation import INVOCATION
from sagedock.service.sagemaker.hosting.endpoints import EndpointWork
from sagedock.service.sagemaker.pipelines.definition import CREATES, Definition
from sagedock.service.sagemaker.tuning.job import trials_of
from sagedock.service.state.records import Record
from sagedock_contract import aws
from sagedock_contract.errors import UserError

_LARGEST_METRICS_FILE, _MOST_FIGURES = 2**20, 50


def training(account: Account, record: Record) -> Record:
    state = account.records.state(kinds.TRAINING, kinds.TRAINING.arn_of(record))
    address = record.get("ModelArtifacts", {}).get("S3ModelArtifacts")
    has_ended = address and "TrainingEndTime" in record
    return {"has_report": state.has_report, "artifact": has_ended and _artifact(account, address)}


def tuning(account: Account, record: Record) -> Record:
    trials = trials_of(account, record)
    return {"trials": [each.summary for each in trials], "plots": drawings.trial_plots(trials)}


def execution(account: Account, record: Record) -> Record:
    steps, links = Definition(record["PipelineDefinition"]).steps, {}
    state = account.records.state(kinds.EXECUTION, kinds.EXECUTION.arn_of(record))
    for name, step in state.steps.items():
        if step.made and steps[name].type in CREATES:
            links[name] = page_at(step.made)
        elif step.made and steps[name].type == "Lambda":
            links[name] = f"log/{page_of(INVOCATION, step.made)}"
    return {
        "graph": drawings.graph(steps),
        "links": links,
        "steps": {name: step.description for name, step in state.steps.items()},
        "settings": without_secrets(state.parameters),
    }


def package(account: Account, record: Record) -> Record:
    """The numbers in the files that its ModelMetrics name, and why any could not be read."""
    figures: dict[str, float] = {}
    notices = []
    for sources in record.get("ModelMetrics", {}).values():
        for address in (each["S3Uri"] for each in sources.values()):
            try:
                figures |= _numbers(
                    json.loads(account.storage.read(address, _LARGEST_METRICS_FILE))
                )
            except (UserError, ValueError, RecursionError) as error:
                notices.append(f"No metrics could be read from {address}: {error}")
    return {
        "figures": dict(list(figures.items())[:_MOST_FIGURES]),
        "notices": notices,
        "settings": without_secrets(record.get("CustomerMetadataProperties", {})),
    }


def endpoint(account: Account, record: Record) -> Record:
    work = EndpointWork.running(account, kinds.ENDPOINT.arn_of(record))
    running = work.hosted.variants.values() if work else ()
    variants = [account.loop.run(_describe(each)) for each in running]
    errors = [(*error, each["name"]) for each in variants for error in each["errors"]]
    return {
        "notices": work.notices if work else (),
        "variants": variants,
        "errors": sorted(errors, reverse=True),
    }


def _artifact(account: Account, address: str) -> str:
    """What is at the address now. A job names one even if it saved no model."""
    bucket, key = aws.split_s3_address(address)
    try:
        with aws.explained(f"list {address}"):
            found = account.storage.client.list_objects_v2(Bucket=bucket, Prefix=key)
    except UserError as error:
        return str(error)
    sizes = [each["Size"] for each in found.get("Contents", [])]
    at_least = "over " if found["IsTruncated"] else ""
    return f"{at_least}{sum(sizes):,} bytes" if sizes else "There is none at the model's address"


async def _describe(variant: Variant) -> Record:
    """Describe a variant. This runs on the event loop, where its figures change."""
    times = sorted(seconds * 1000 for seconds in variant.latencies)
    return {
        "name": variant.name,
        "models": [name for each in variant.deployments.values() for name in each.models.loaded],
        "invocations": variant.invocations,
        "latencies": times and (statistics.median(times), times[len(times) * 99 // 100]),
        "error_counts": dict(variant.error_counts),
        "errors": list(variant.errors),
    }


def _numbers(value: object, path: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _numbers(each, f"{path}.{name}" if path else name)
    elif isinstance(value, float | int) and abs(value) < 2**1000:
        yield path, value
