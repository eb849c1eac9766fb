"""The tables of AWS's rules, and the reader that applies them with botocore's model."""

import re
import tomllib
from collections import Counter
from pathlib import Path

import jmespath
import pytest

import sagedock.service
from sagedock.service.errors import ServiceError
from sagedock.service.protocol import rules, shapes
from sagedock.service.protocol.shapes import Unresolved
from sagedock.service.service import OPERATIONS

RULES = [rule for listed in rules.by_subject().values() for rule in listed]


def members_below(shape, seen):
    if shape.type_name in ("list", "map"):
        yield from members_below(shape.member if shape.type_name == "list" else shape.value, seen)
    elif shape.type_name == "structure" and shape.name not in seen:
        seen[shape.name] = shape
        for name, member in shape.members.items():
            yield name
            yield from members_below(member, seen)


def fields_in(node):
    if node["type"] == "field":
        yield node["value"]
    for child in node["children"]:
        yield from fields_in(child) if isinstance(child, dict) else ()


def test_every_rule_compiles_has_a_source_and_is_applied():
    structures = {}
    for service, operations in OPERATIONS.items():
        for name in operations:
            if shape := shapes.model_of(service).operation_model(name).input_shape:
                list(members_below(shape, structures))
    code = "".join(each.read_text() for each in Path(sagedock.service.__path__[0]).rglob("*.py"))
    checked = set(re.findall(r'\bcheck\(\s*"([^"]+)"', code))
    assert checked <= rules.by_subject().keys()
    for rule in RULES:
        expressions = [rule.when, *re.findall(r"\{(.+?)\}", rule.message)]
        fields = {name for each in expressions for name in fields_in(jmespath.compile(each).parsed)}
        assert rule.source.strip(), rule
        assert not re.search(r"!\w+\.", rule.when), f"!a.b is read as (!a).b in {rule}"
        assert rule.of in checked or rule.of in structures, rule
        if rule.of in structures:  # a misspelt member would never be true
            named = {name for name in fields if re.match("[A-Z][a-z]", name)}
            assert named <= set(members_below(structures[rule.of], {})), rule


@pytest.mark.parametrize("table", ["used", "refused"])
def test_no_area_replaces_the_members_of_another(table):
    areas = (tomllib.loads(each.read_text()) for each in Path(rules.__path__[0]).glob("*.toml"))
    counts = Counter(shape for each in areas for shape in each.get(table, {}))
    assert [shape for shape, count in counts.items() if count > 1] == []


def read(name, value, **options):
    return shapes.ShapeReader(**options).read(value, shapes.model_of("sagemaker").shape_for(name))


@pytest.mark.parametrize(
    ("name", "good", "bad", "message"),
    [
        ("TagValue", "équipe 東京 a=b@c/d", "[a, b]", "must match"),
        ("TagKey", "team:name", "cost#", "must match"),
        ("CustomerMetadataValue", "auc 0.91", '{"auc": 0.91}', "must match"),
        ("EntityDescription", "Better (by 2%), at $0.", "two\nlines", "must match"),
        ("TrainingInstanceType", "ml.m5.large", "ml.m5.larg", "one of ml.m5.large, "),
        ("ProcessingInstanceType", "ml.m5.4xlarge", "ml.m5.3xlarge", "upgrade sagedock's botocore"),
        ("TrainingInstanceType", "ml.p3.2xlarge", "ml.t2.medium", "one of"),
        ("MetricValue", 1e30, float("inf"), "at most"),
    ],
)
def test_a_value_is_checked_as_aws_checks_it(name, good, bad, message):
    assert read(name, good) == good
    with pytest.raises(ServiceError, match=message):
        read(name, bad)


def test_a_pipeline_may_give_text_for_a_number_but_no_number_for_text():
    assert read("TrainingInstanceCount", "2", casts=True) == 2
    assert read("ContainerArguments", [Unresolved("Parameters.Name", str)], casts=True)
    with pytest.raises(ServiceError, match="type string"):
        read("ContainerArguments", [0.5], casts=True)
    with pytest.raises(ServiceError, match=r"\[Parameters.Rate\].*to_string"):
        read("ContainerArguments", [Unresolved("Parameters.Rate", float)], casts=True)


def test_only_the_rules_that_need_an_unresolved_value_wait_for_it():
    waiting = {"MaxWaitTimeInSeconds": 60, "MaxRuntimeInSeconds": Unresolved("Parameters.Time")}
    assert read("StoppingCondition", waiting) == waiting
    late = {"MaxRuntimeInSeconds": 10**7}
    request = {"TrainingJobName": Unresolved("Parameters.Name"), "StoppingCondition": late}
    request |= {"RoleArn": Unresolved("Parameters.Role"), "OutputDataConfig": Unresolved("Any")}
    with pytest.raises(ServiceError, match="28 days"):
        read("CreateTrainingJobRequest", request)
