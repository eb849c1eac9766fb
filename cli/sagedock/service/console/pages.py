"""Finds what each page shows. The templates escape all of it."""

import hmac
import statistics
import time
from collections import defaultdict
from functools import cached_property
from importlib import resources
from typing import Any

from aiohttp import web

from sagedock.platform.endpoints.variant import Variant
from sagedock.platform.jobs.chart import line_charts
from sagedock.platform.jobs.curves import Curve
from sagedock.service.account import Account
from sagedock.service.console import drawings
from sagedock.service.errors import ServiceError
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.hosting.endpoints import EndpointWork, log_group
from sagedock.service.sagemaker.pipelines.definition import CREATES, Definition
from sagedock.service.sagemaker.training.inputs import report_address
from sagedock.service.sagemaker.tuning.job import trials_of
from sagedock.service.state.records import Record, RecordKind
from sagedock_contract.errors import UserError
from sagedock_contract.secrets import hidden

_JOBS: tuple[RecordKind[Any], ...] = (kinds.TRAINING, kinds.PROCESSING, kinds.TRANSFORM)
_KINDS: tuple[RecordKind[Any], ...] = (kinds.EXECUTION, kinds.TUNING, *_JOBS, kinds.ENDPOINT)
_SHOWN = {kind.path: kind for kind in _KINDS}
_FILES = {"style.css": "text/css", "live.js": "text/javascript"}
_LOG_LINES, _LINE_CHARACTERS = 500, 2000
_LARGEST_REPORT = 100 * 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "connect-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    # The address holds the console's key.
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# Whoever can write to S3 can write a report, so it gets no origin and runs no script.
_REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Console:
    PREFIX = "/_console/"
    """No bucket's name begins so."""

    def __init__(self, account: Account, key: str) -> None:
        self._account, self.root = account, f"{self.PREFIX}{key}/"

    def answer(self, request: web.BaseRequest) -> web.Response:
        root, path = request.path[: len(self.root)], request.path[len(self.root) :]
        if not hmac.compare_digest(root.encode(errors="replace"), self.root.encode()):
            return _response("Open the address that `sagedock up` printed.", "text/plain", 403)
        if request.method != "GET":
            return _response("The console is read-only.", "text/plain", 405)
        if path in _FILES:
            return _response(resources.files(__package__).joinpath(path).read_text(), _FILES[path])
        try:
            return self._page(*path.partition("/")[::2], request.query.get("page"))
        except (ServiceError, UserError) as error:
            return _response(str(error), "text/plain", 404)

    def _page(self, section: str, name: str, token: str | None) -> web.Response:
        records = self._account.records
        if section == "report":
            address = report_address(records.get(kinds.TRAINING, name))
            response = _response(
                self._account.storage.read(address, _LARGEST_REPORT).decode(errors="replace")
            )
            response.headers["Content-Security-Policy"] = _REPORT_POLICY
            return response
        if section and section not in _SHOWN:
            raise UserError("There is no such page.")
        if not name:
            paging = {"MaxResults": 50 if section else 8} | ({"NextToken": token} if token else {})
            shown = [_SHOWN[section]] if section else _SHOWN.values()
            return self._render("lists", lists=[(k, *records.page(k, paging)) for k in shown])
        kind = _SHOWN[section]
        record = records.get(kind, name)
        template, details = {
            kinds.EXECUTION: ("execution", self._execution),
            kinds.TUNING: ("tuning", self._tuning),
            kinds.ENDPOINT: ("endpoint", self._endpoint),
        }.get(kind, ("job", self._job))
        return self._render(template, kind=kind, record=record, **details(kind, record))

    def _job(self, kind: RecordKind[Any], record: Record) -> Record:
        name, records = kind.name_of(record), self._account.records
        charts: dict[str, dict[str, Curve]] = {}
        for metric in record.get("AlgorithmSpecification", {}).get("MetricDefinitions", []):
            curves: dict[str, Curve] = defaultdict(Curve)
            for at, host, value in self._account.logs.readings(name, metric["Name"]):
                curves[host].add(at - record["TrainingStartTime"], value)
            charts |= {metric["Name"]: curves} if curves else {}
        return {
            "has_report": kind is kinds.TRAINING and records.state(kinds.TRAINING, name).has_report,
            "notices": records.state(kind, name).notices,
            "chart": charts and line_charts(charts),
            "settings": {k: hidden(k, v) for k, v in record.get("HyperParameters", {}).items()},
            "log": self._log(f"/aws/sagemaker/{kind.name}s", f"{name}/"),
        }

    def _tuning(self, _: RecordKind[Any], record: Record) -> Record:
        trials = trials_of(self._account, record)
        return {"trials": [each.summary for each in trials], "plots": drawings.trial_plots(trials)}

    def _execution(self, _: RecordKind[Any], record: Record) -> Record:
        steps, links = Definition(record["PipelineDefinition"]).steps, {}
        state = self._account.records.state(kinds.EXECUTION, kinds.EXECUTION.arn_of(record))
        for name, step in state.steps.items():
            kind = CREATES.get(steps[name].type)
            if kind and kind.path in _SHOWN and step.made:
                links[name] = f"{kind.path}/{step.made.rpartition('/')[2]}"
        return {
            "graph": drawings.graph(steps),
            "links": links,
            "steps": {name: step.description for name, step in state.steps.items()},
            "settings": {k: hidden(k, str(v)) for k, v in state.parameters.items()},
        }

    def _endpoint(self, kind: RecordKind[Any], record: Record) -> Record:
        work = EndpointWork.running(self._account, kind.arn_of(record))
        variants = work.hosted.variants.values() if work else ()
        return {
            "notices": work.notices if work else (),
            "variants": [self._account.loop.run(_describe(each)) for each in variants],
            "log": self._log(log_group(kind.name_of(record)), ""),
        }

    def _log(self, group: str, prefix: str) -> list[str]:
        logs = self._account.logs
        streams = [name for name, *_ in logs.streams(group, prefix)]
        return [
            (f"{line.stream.removeprefix(prefix)} | " if streams[1:] else "")
            # A progress bar shows as it last stood.
            + line.message.rstrip("\r").rpartition("\r")[2][:_LINE_CHARACTERS]
            for line in logs.read(group, streams, _LOG_LINES, from_end=True)[0]
        ]

    def _render(self, template: str, **values: Any) -> web.Response:
        page = self._templates.get_template(f"{template}.html")
        return _response(page.render(root=self.root, sections=_SHOWN, **values))

    @cached_property
    def _templates(self) -> Any:
        import jinja2

        loader = jinja2.PackageLoader(__package__)
        templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        templates.filters["time"] = lambda at: time.strftime("%d %b %H:%M:%S", time.localtime(at))
        templates.filters["number"] = "{:.5g}".format
        return templates


async def _describe(variant: Variant) -> Record:
    """Describe a variant. This runs on the event loop, where its figures change."""
    times = sorted(seconds * 1000 for seconds in variant.latencies)
    return {
        "name": variant.name,
        "models": [name for each in variant.deployments.values() for name in each.models.loaded],
        "invocations": variant.invocations,
        "latencies": times and (statistics.median(times), times[len(times) * 99 // 100]),
    }


def _response(text: str, content_type: str = "text/html", status: int = 200) -> web.Response:
    body = text.encode(errors="replace")
    return web.Response(
        body=body, content_type=content_type, charset="utf-8", status=status, headers=_HEADERS
    )
