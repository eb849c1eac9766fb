"""Search: filters and an order on the properties that botocore's model gives each resource."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sagedock.service.account import Account, by_name
from sagedock.service.errors import invalid, unsupported
from sagedock.service.protocol import rules, shapes
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.experiments import components, trials
from sagedock.service.state.records import Record, RecordKind, page_of

Test = Callable[[Record], bool]

RESOURCES: dict[str, RecordKind[Any]] = {
    "Endpoint": kinds.ENDPOINT,
    "Experiment": kinds.EXPERIMENT,
    "ExperimentTrial": kinds.TRIAL,
    "ExperimentTrialComponent": kinds.TRIAL_COMPONENT,
    "HyperParameterTuningJob": kinds.TUNING,
    "ModelPackage": kinds.PACKAGE,
    "ModelPackageGroup": kinds.PACKAGE_GROUP,
    "Pipeline": kinds.PIPELINE,
    "PipelineExecution": kinds.EXECUTION,
    "TrainingJob": kinds.TRAINING,
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "Equals": operator.eq,
    "GreaterThan": operator.gt,
    "GreaterThanOrEqualTo": operator.ge,
    "LessThan": operator.lt,
    "LessThanOrEqualTo": operator.le,
    "Contains": operator.contains,
    "In": lambda value, wanted: value in wanted.split(","),
    "Exists": lambda _, __: True,
}
_TYPES = dict.fromkeys(("integer", "long", "float", "double"), "number") | {"string": "text"}
# These need no look at a trial component's job or metrics, and the SDK asks for them in every run.
_STORED = {"TrialComponentName", "DisplayName", "Parents", "Tags", "Source", "LastModifiedTime"}


@dataclass(frozen=True)
class Property:
    name: str
    path: tuple[str | tuple[str, str], ...]
    """Members and keys. A pair chooses the items of a list that have this member and value."""
    type: str
    """text, number, timestamp, boolean, any (a parameter), or a kind of container."""

    def values_in(self, record: Record) -> list[Any]:
        found: list[Any] = [record]
        for step in self.path:
            if isinstance(step, tuple):
                found = [each for each in found if each.get(step[0]) == step[1]]
            else:
                members = (each[step] for each in found if each.get(step) is not None)
                found = [v for each in members for v in (each if type(each) is list else [each])]
        return list(_leaves(found))


# Every record has it, though the model leaves it out of a group's.
_USUAL_ORDER = Property("LastModifiedTime", ("LastModifiedTime",), "timestamp")


def search(account: Account, request: Record) -> Record:
    if not (kind := RESOURCES.get(request["Resource"])):
        raise unsupported(f"Search for {request['Resource']}")
    query, expression = _Query(kind), request.get("SearchExpression", {})
    matches = query.test_of(expression)
    order = query.property_named(request["SortBy"]) if "SortBy" in request else _USUAL_ORDER
    rules.check("search", {"filters": query.filters})
    is_ours = request.get("CrossAccountFilterOption") != "CrossAccount"
    records = account.records.every(kind) if is_ours else []
    if is_completed := not query.members <= _STORED:
        records = [_completed(account, kind, each) for each in records]
    found = _sorted(list(filter(matches, records)), order, request.get("SortOrder") != "Ascending")
    page = page_of(found, {"MaxResults": 10} | request, "Results")
    results = (
        each if is_completed else _completed(account, kind, each) for each in page["Results"]
    )
    total = {"Value": len(found), "Relation": "EqualTo"}
    return page | {"Results": [{kind.name: each} for each in results], "TotalHits": total}


class _Query:
    """Turns an expression into a test, and notes what it asks for."""

    def __init__(self, kind: RecordKind[Any]) -> None:
        self._kind = kind
        self._shape = shapes.model_of("sagemaker").shape_for("SearchRecord").members[kind.name]
        self.filters: list[Record] = []
        self.members: set[object] = set()

    def test_of(self, expression: Record) -> Test:
        tests = [
            *map(self._filter, expression.get("Filters", [])),
            *map(self._nested, expression.get("NestedFilters", [])),
            *map(self.test_of, expression.get("SubExpressions", [])),
        ]
        combine = any if expression.get("Operator") == "Or" and tests else all
        return lambda record: combine(test(record) for test in tests)

    def property_named(self, name: str) -> Property:
        rest = name.removeprefix(f"{self._kind.name}.")
        head, _, tail = rest.partition(".")
        if self._kind is kinds.TRAINING and head.lower() == "metrics" and tail:
            found = Property(name, ("FinalMetricDataList", ("MetricName", tail), "Value"), "number")
        else:
            found = self._follow(name, rest)
        self.members.add(found.path[0])
        return found

    def _follow(self, name: str, rest: str) -> Property:
        """Walk down the model. Members may be in any case, and keys may hold dots."""
        shape, path = self._shape, list[str | tuple[str, str]]()
        while rest or not path:
            if shape.type_name == "map":
                is_parameter = path[-1] in ("HyperParameters", "Parameters")
                return Property(name, (*path, rest), "any" if is_parameter else "text")
            if shape.name == "Tag" and rest not in shape.members:
                return Property(name, (*path, ("Key", rest), "Value"), "text")
            if shape.name == "TrialComponentMetricSummary" and "." in rest:
                metric, _, rest = rest.rpartition(".")
                path.append(("MetricName", metric))
            head, _, rest = rest.partition(".")
            members = {each.lower(): each for each in getattr(shape, "members", {})}
            if not (member := members.get(head.lower())):
                raise invalid(
                    f"{name} is not a property of a {self._kind.title}. "
                    "SearchRecord, in SageMaker's API reference, lists them."
                )
            path.append(member)
            shape = shape.members[member]
            shape = shape.member if shape.type_name == "list" else shape
        return Property(name, tuple(path), _TYPES.get(shape.type_name, shape.type_name))

    def _filter(self, given: Record) -> Test:
        name, asked = given.get("Operator", "Equals"), self.property_named(given["Name"])
        facts = given | {"Operator": name, "type": asked.type, "member": asked.path[0]}
        self.filters.append(facts)
        rules.check("search filter", facts)
        compare, text = _COMPARISONS[name.removeprefix("Not")], given.get("Value", "")
        is_textual = name in ("Contains", "In", "Exists", "NotExists")
        wanted = text if is_textual else _wanted(asked, text)

        def passes(value: Any) -> bool:
            if isinstance(wanted, str):
                return compare(str(value).lower() if type(value) is bool else str(value), wanted)
            return isinstance(number := _number(value), float) and compare(number, wanted)

        return lambda record: any(map(passes, asked.values_in(record))) != name.startswith("Not")

    def _nested(self, given: Record) -> Test:
        member = str(self.property_named(given["NestedPropertyName"]).path[0])
        test = self.test_of({"Filters": given["Filters"]})

        def passes(record: Record) -> bool:
            items = record.get(member, [])
            return any(test({member: each}) for each in (items if type(items) is list else [items]))

        return passes


def _completed(account: Account, kind: RecordKind[Any], record: Record) -> Record:
    if kind is kinds.TRIAL:
        inside = trials.components_in(account, "TrialName", record["TrialName"])
        summaries = [each | {"TrialComponentSource": each.get("Source")} for each in inside]
        return record | {"TrialComponentSummaries": summaries}
    return components.described(account, record) if kind is kinds.TRIAL_COMPONENT else record


def _sorted(records: list[Record], order: Property, is_descending: bool) -> list[Record]:
    """Those that lack the property come last, in either direction."""

    def key(record: Record) -> tuple[object, ...]:
        if not (values := order.values_in(record)):
            return (not is_descending,)
        value = _number(values[0]) if order.type != "text" else values[0]
        return (is_descending, isinstance(value, str), value)

    return sorted(records, key=key)[:: -1 if is_descending else 1]


def _wanted(asked: Property, text: str) -> float | str:
    """A filter's value, as its property's type."""
    try:
        if asked.type == "timestamp":
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if asked.type == "number":
            return float(text)
    except ValueError:
        form = "a number" if asked.type == "number" else "a time, as in 2024-01-31T23:59:00"
        raise invalid(f"The Value for {asked.name} must be {form}.") from None
    return _number(text) if asked.type == "any" else text


def _number(value: Any) -> float | str:
    with suppress(ValueError):
        return float(value)
    return str(value)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None:
        yield value


OPERATIONS = by_name(search)
