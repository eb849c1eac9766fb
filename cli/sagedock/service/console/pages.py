"""Finds the page that an address names. The templates escape all that it shows."""

import hmac
import time
from collections.abc import Callable
from functools import cached_property
from importlib import resources
from typing import Any, NamedTuple
from urllib.parse import urlencode

from aiohttp import web

from sagedock.service.account import Account
from sagedock.service.console import details, lineage, logs, measures
from sagedock.service.console.listing import listing
from sagedock.service.console.summaries import Summaries
from sagedock.service.errors import ServiceError, invalid
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.states import JobState
from sagedock.service.sagemaker.training.inputs import report_address
from sagedock.service.state.logs import LATEST
from sagedock.service.state.records import Record, RecordKind
from sagedock_contract.errors import UserError
from sagedock_contract.secrets import hidden


class Section(NamedTuple):
    kind: RecordKind[Any]
    title: str
    tab: str
    """Its name in the bar, if it is there."""
    template: str = "record"
    details: Callable[[Account, Record], Record] | None = None
    members: RecordKind[Any] | None = None
    """The kind of record that its page lists."""


_SECTIONS = {
    each.kind.path: each
    for each in (
        Section(kinds.EXECUTION, "Pipeline execution", "Pipelines", "execution", details.execution),
        Section(kinds.TUNING, "Tuning job", "Tuning", "tuning", details.tuning),
        Section(kinds.TRAINING, "Training job", "Training", "training", details.training),
        Section(kinds.PROCESSING, "Processing job", "Processing"),
        Section(kinds.TRANSFORM, "Transform job", "Transforms"),
        Section(kinds.EXPERIMENT, "Experiment", "Experiments", members=kinds.TRIAL_COMPONENT),
        Section(kinds.TRIAL_COMPONENT, "Run", "Runs"),
        Section(kinds.PACKAGE_GROUP, "Model package group", "", members=kinds.PACKAGE),
        Section(kinds.PACKAGE, "Model package", "Registry", details=details.package),
        Section(kinds.MODEL, "Model", "Models"),
        Section(kinds.ENDPOINT, "Endpoint", "Endpoints", "endpoint", details.endpoint),
    )
}
_COMPARED = (kinds.TRAINING, kinds.PROCESSING, kinds.TRANSFORM, kinds.TRIAL_COMPONENT)
_MOST_COMPARED, _OVERVIEW_ROWS = 20, 5
_FILES = {"style.css": "text/css", "live.js": "text/javascript"}
_LARGEST_REPORT = 100 * 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "connect-src 'self'; form-action 'self'; img-src data:; frame-ancestors 'none'; "
    "base-uri 'none'",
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
        self._summaries = Summaries(account)

    def answer(self, request: web.BaseRequest) -> web.Response:
        root, path = request.path[: len(self.root)], request.path[len(self.root) :]
        if not hmac.compare_digest(root.encode(errors="replace"), self.root.encode()):
            return _response("Open the address that `sagedock up` printed.", "text/plain", 403)
        if request.method != "GET":
            return _response("The console is read-only.", "text/plain", 405)
        if path in _FILES:
            return _response(resources.files(__package__).joinpath(path).read_text(), _FILES[path])
        first, _, name = path.partition("/")
        try:
            if first == "report":
                return self._report(name)
            template, values = self._page(first, name, request)
            return self._render(request, template, values)
        except (ServiceError, UserError) as error:
            return self._render(request, "problem", {"problem": str(error)}, 404)

    def _page(self, first: str, rest: str, request: web.BaseRequest) -> tuple[str, Record]:
        """The template, and its values."""
        if not first:
            lists = [
                (each, listing(self._summaries.of(each.kind), request.query, _OVERVIEW_ROWS))
                for each in _SECTIONS.values()
            ]
            return "overview", {"lists": lists}
        if first == "log":
            return "log", self._log(*rest.partition("/")[::2], request)
        if first == "compare":
            return "comparison", self._comparison(request)
        if not (section := _SECTIONS.get(first)):
            raise invalid("There is no such page.")
        if not rest:
            rows = listing(self._summaries.of(section.kind), request.query)
            return "list", {"section": section, "listing": rows}
        return section.template, self._record(section, rest, request)

    def _record(self, section: Section, name: str, request: web.BaseRequest) -> Record:
        account, kind = self._account, section.kind
        record = account.records.get(kind, name)
        measured = measures.Measures(account, kind, record)
        everything = [s for each in _SECTIONS.values() for s in self._summaries.of(each.kind)]
        related = lineage.related(measured.summary, everything)
        charts = (measures.chart(m, measured.readings(m), 560) for m in measured.metric_names)
        values: Record = {
            "section": section,
            "record": record,
            "summary": measured.summary,
            "related": related,
            "figures": measured.summary.metrics,
            "charts": list(filter(None, charts)),
            "settings": measured.settings,
            "environment": measures.without_secrets(record.get("Environment", {})),
        }
        if section.members:
            values["listing"] = listing(related.pop("Holds", []), request.query)
        if issubclass(kind.state, JobState):
            values["notices"] = account.records.state(kind, name).notices
        if kind in logs.LOGGED:
            values["log"] = logs.end_of_log(account.logs, kind, record)
        return values | (section.details(account, record) if section.details else {})

    def _log(self, path: str, name: str, request: web.BaseRequest) -> Record:
        if not (kind := next((each for each in logs.LOGGED if each.path == path), None)):
            raise invalid("There is no such log.")
        record = self._account.records.get(kind, name)
        return {
            "section": _SECTIONS.get(path),
            "name": record["LogGroup"] if "LogGroup" in record else kind.name_of(record),
            "log": logs.log_page(self._account.logs, kind, record, request.query),
        }

    def _comparison(self, request: web.BaseRequest) -> Record:
        account, query = self._account, request.query
        chosen = [(k, name) for k in _COMPARED for name in dict.fromkeys(query.getall(k.path, []))]
        if not 0 < len(chosen) <= _MOST_COMPARED:
            raise invalid(f"Tick the jobs or runs to compare, at most {_MOST_COMPARED}.")
        compared = [measures.Measures(account, k, account.records.get(k, n)) for k, n in chosen]
        return measures.comparison(compared, query.get("metric"))

    def _report(self, name: str) -> web.Response:
        address = report_address(self._account.records.get(kinds.TRAINING, name))
        report = self._account.storage.read(address, _LARGEST_REPORT)
        response = _response(report.decode(errors="replace"))
        response.headers["Content-Security-Policy"] = _REPORT_POLICY
        return response

    def _render(
        self, request: web.BaseRequest, template: str, values: Record, status: int = 200
    ) -> web.Response:
        def here(**changes: object) -> str:
            """This page's query, with parameters changed, or removed where they are None."""
            kept = [pair for pair in request.query.items() if pair[0] not in changes]
            return "?" + urlencode(kept + [pair for pair in changes.items() if pair[1] is not None])

        page = self._templates.get_template(f"{template}.html")
        return _response(page.render(here=here, query=request.query, **values), status=status)

    @cached_property
    def _templates(self) -> Any:
        import jinja2

        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            trim_blocks=True,
            undefined=jinja2.ChainableUndefined,
        )
        templates.globals |= {
            "root": self.root,
            "sections": _SECTIONS,
            "comparable": _COMPARED,
            "hidden": hidden,
            "latest": LATEST,
        }
        templates.filters["time"] = lambda at: time.strftime("%d %b %H:%M:%S", time.localtime(at))
        templates.filters["number"] = "{:.5g}".format
        templates.filters["duration"] = _duration
        return templates


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes > 0 else f"{seconds:.1f} s"


def _response(text: str, content_type: str = "text/html", status: int = 200) -> web.Response:
    body = text.encode(errors="replace")
    return web.Response(
        body=body, content_type=content_type, charset="utf-8", status=status, headers=_HEADERS
    )
