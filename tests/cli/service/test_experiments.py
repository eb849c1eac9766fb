"""Experiments, their metrics and Search, through boto3."""

import math
import statistics
import textwrap

import pytest

from sagedock.service.sagemaker.search import RESOURCES
from support.service import Up, refusal, unique

HOUR = 1_800_000_000


def new_trial(up):
    names = {"ExperimentName": unique("Study"), "TrialName": unique("Trial")}
    up.sagemaker.create_experiment(ExperimentName=names["ExperimentName"])
    up.sagemaker.create_trial(**names)
    return names


def new_run(up, trial=None, **fields):
    name = unique("run")
    up.sagemaker.create_trial_component(TrialComponentName=name, **fields)
    if trial:
        up.sagemaker.associate_trial_component(TrialComponentName=name, TrialName=trial)
    return name


def log(up, run, metric, *values):
    """One each 30 s, at steps from 0."""
    data = [
        {"MetricName": metric, "Timestamp": HOUR + 30 * step, "Step": step, "Value": value}
        for step, value in enumerate(values)
    ]
    up.client("sagemaker-metrics").batch_put_metrics(TrialComponentName=run, MetricData=data)


def series(up, arn, metric, stat="Last", period="IterationNumber", **more):
    axis = "IterationNumber" if period == "IterationNumber" else "Timestamp"
    query = {"ResourceArn": arn, "MetricName": metric, "MetricStat": stat, "Period": period}
    [result] = up.client("sagemaker-metrics").batch_get_metrics(
        MetricQueries=[query | {"XAxisType": axis} | more]
    )["MetricQueryResults"]
    points = dict(zip(result["XAxisValues"], result["MetricValues"], strict=True))
    return result.get("Message", points)


def filters(*tests):
    return {"Filters": [dict(zip(("Name", "Operator", "Value"), t, strict=False)) for t in tests]}


def test_updates_add_to_a_run(idle):
    client, one = idle.sagemaker, {"NumberValue": 1}
    name = {"TrialComponentName": new_run(idle, Parameters={"a": one, "b": one})}
    client.update_trial_component(**name, Parameters={"c": one}, ParametersToRemove=["a"])
    client.update_trial_component(**name, Parameters={}, Status={"PrimaryStatus": "Completed"})
    run = client.describe_trial_component(**name)
    assert run["Parameters"] == {"b": one, "c": one}
    assert run["Status"] == {"PrimaryStatus": "Completed"}
    many = dict.fromkeys(map(str, range(299)), one)
    assert "at most 300" in refusal(client.update_trial_component, **name, Parameters=many)
    client.add_tags(ResourceArn=run["TrialComponentArn"], Tags=[{"Key": "a", "Value": "b"}])
    assert len(client.list_tags(ResourceArn=run["TrialComponentArn"])["Tags"]) == 1


def test_metrics_outlast_the_service_but_not_their_run(tmp_path):
    values = (4, 1e30, 2)
    with Up(tmp_path, "--runner=process") as up:
        log(up, run := new_run(up), "loss", *values)
    with Up(tmp_path, "--runner=process") as up:
        described = up.describe("TrialComponent", run)
        arn, [loss] = described["TrialComponentArn"], described["Metrics"]
        assert [loss[key] for key in ("Min", "Max", "Last", "Count")] == [2, 1e30, 2, 3]
        assert loss["Avg"] == statistics.mean(values)
        assert loss["StdDev"] == pytest.approx(statistics.stdev(values))
        assert series(up, arn, "loss", Start=1) == {1: 1e30, 2: 2}
        assert series(up, arn, "loss", "Min", "OneMinute") == {HOUR: 4, HOUR + 60: 2}
        assert "as both" in series(up, arn, "loss", XAxisType="Timestamp")
        assert "Could not find" in series(up, f"{arn}x", "loss")
        up.sagemaker.delete_trial_component(TrialComponentName=run)
        assert refusal(lambda: log(up, run, "loss", 1)).startswith("ResourceNotFound")
        up.sagemaker.create_trial_component(TrialComponentName=run)
        assert up.describe("TrialComponent", run)["Metrics"] == []


@pytest.mark.parametrize(("values", "deviation"), [([3], 0), ([1.7e308, -1.7e308], math.inf)])
def test_any_values_have_a_deviation(idle, values, deviation):
    log(idle, run := new_run(idle), "loss", *values)
    assert idle.describe("TrialComponent", run)["Metrics"][0]["StdDev"] == deviation


def test_what_holds_something_cannot_be_deleted(idle):
    client, names = idle.sagemaker, new_trial(idle)
    experiment, trial = ({key: name} for key, name in names.items())
    run = {"TrialComponentName": new_run(idle, names["TrialName"])}
    new_run(idle, new_trial(idle)["TrialName"])
    client.update_trial(**trial, DisplayName="shown")
    for where in (experiment, run):
        assert [t["DisplayName"] for t in client.list_trials(**where)["TrialSummaries"]] == [
            "shown"
        ]
    for where in (experiment, trial):
        [listed] = client.list_trial_components(**where)["TrialComponentSummaries"]
        assert listed["TrialComponentName"] == run["TrialComponentName"]
    named = filters(("TrialName", "Equals", names["TrialName"]))
    [found] = client.search(Resource="ExperimentTrial", SearchExpression=named)["Results"]
    assert len(found["Trial"]["TrialComponentSummaries"]) == 1
    assert "only one of" in refusal(client.list_trial_components, **names)
    assert "already exists" in refusal(client.create_trial, **names)
    assert "has the trial" in refusal(client.delete_experiment, **experiment)
    assert "has the component" in refusal(client.delete_trial, **trial)
    assert "is in the trial" in refusal(client.delete_trial_component, **run)
    client.disassociate_trial_component(**trial, **run)
    client.delete_trial_component(**run)
    client.delete_trial(**trial)
    client.delete_experiment(**experiment)
    assert refusal(client.create_trial, **names).startswith("ResourceNotFound")


def test_a_job_has_a_trial_component_that_follows_it(tmp_path):
    script = textwrap.dedent("""
        import sys
        print("loss=3"); print("loss=1")
        sys.exit("fail" in sys.argv)""")
    metrics = {"MetricDefinitions": [{"Name": "val:loss", "Regex": r"loss=(\d)"}]}
    with Up(tmp_path, "--runner=process", "--current-versions") as up:
        client, names, other = up.sagemaker, new_trial(up), new_trial(up)
        experiment = {"ExperimentName": names["ExperimentName"]}
        for config, words in (
            ({"TrialName": "absent"}, "Could not find experiment trial"),
            (experiment | {"TrialName": other["TrialName"]}, "is in the experiment"),
        ):
            assert words in refusal(lambda config=config: up.train("", ExperimentConfig=config))
        given = {"HyperParameters": {"rate": "0.5"}, "ExperimentConfig": experiment}
        job = up.settled("TrainingJob", up.train(script, algorithm=metrics, **given), "Completed")
        up.settled("TrainingJob", up.train(script, HyperParameters={"mode": "fail"}), "Failed")

        [listed] = client.list_trial_components(**experiment)["TrialComponentSummaries"]
        by_arn = client.list_trial_components(SourceArn=job["TrainingJobArn"])
        assert by_arn["TrialComponentSummaries"] == [listed]
        run = up.describe("TrialComponent", listed["TrialComponentName"])
        assert (run["Status"]["PrimaryStatus"], run["EndTime"]) == (
            "Completed",
            job["TrainingEndTime"],
        )
        assert run["Parameters"]["rate"]["NumberValue"] == 0.5
        assert run["Parameters"]["SageMaker.InstanceType"] == {"StringValue": "ml.m5.large"}
        assert [(m["MetricName"], m["Avg"], m["Last"]) for m in run["Metrics"]] == [
            ("val:loss", 2, 1)
        ]
        assert sum(series(up, job["TrainingJobArn"], "val:loss", "Count", "OneHour").values()) == 2

        wanted = filters(
            ("Metrics.val:loss", "LessThan", "2"), ("HyperParameters.rate", "GreaterThan", "0.05")
        )
        [found] = client.search(Resource="TrainingJob", SearchExpression=wanted)["Results"]
        assert found["TrainingJob"]["TrainingJobArn"] == job["TrainingJobArn"]

        # The page is cut before the status is looked at.
        page = client.list_training_jobs(StatusEquals="Completed", MaxResults=1)
        assert (page["TrainingJobSummaries"], "NextToken" in page) == ([], True)
        assert len(client.list_training_jobs(StatusEquals="Completed")["TrainingJobSummaries"]) == 1
        assert not client.list_training_jobs(WarmPoolStatusEquals="InUse")["TrainingJobSummaries"]


def test_artifacts_are_associated_with_runs(idle):
    client, run = idle.sagemaker, idle.describe("TrialComponent", new_run(idle))
    artifact = {"ArtifactType": "ROCCurve", "Source": {"SourceUri": unique("s3://work/curve")}}
    arn = client.create_artifact(**artifact)["ArtifactArn"]
    assert "already exists" in refusal(client.create_artifact, **artifact)
    ends = {"SourceArn": run["TrialComponentArn"], "DestinationArn": arn}
    client.add_association(**ends, AssociationType="Produced")
    assert "already exists" in refusal(client.add_association, **ends)

    def linked(**more):
        listed = client.list_associations(SourceArn=ends["SourceArn"], **more)
        return [each["DestinationArn"] for each in listed["AssociationSummaries"]]

    assert (linked(DestinationType="ROCCurve"), linked(DestinationType="Model")) == ([arn], [])
    assert client.describe_artifact(ArtifactArn=arn)["Source"] == artifact["Source"]
    assert "with associations" in refusal(client.delete_artifact, ArtifactArn=arn)
    client.delete_association(**ends)
    assert linked(SortBy="SourceType") == []
    client.add_association(**ends)
    client.delete_trial_component(TrialComponentName=run["TrialComponentName"])
    assert linked() == []
    assert "Give an ArtifactArn" in refusal(client.delete_artifact)
    client.delete_artifact(ArtifactArn=arn)
    assert refusal(client.add_association, **ends).startswith("ResourceNotFound")


@pytest.fixture(scope="module")
def search(idle):
    """Searches three runs, and gives their display names as one text."""
    trials = [new_trial(idle) for _ in range(2)]
    mine = ("Parents.TrialName", "Equals", trials[0]["TrialName"])
    for name, rate, loss in (("a", 10, 0.5), ("b", 9, None), ("c", 0.1, 2)):
        fields = {"Parameters": {"adam.rate": {"NumberValue": rate}}, "DisplayName": name}
        run = new_run(idle, mine[2], Tags=[{"Key": f"of.{name}", "Value": "yes"}], **fields)
        if loss:
            log(idle, run, "test.loss", 7, loss)
    idle.sagemaker.associate_trial_component(
        TrialComponentName=run, TrialName=trials[1]["TrialName"]
    )

    def names(expression=(), **more):
        pages = idle.sagemaker.get_paginator("search").paginate(
            Resource="ExperimentTrialComponent",
            SearchExpression=filters(mine) | {"SubExpressions": [dict(expression)]},
            PaginationConfig={"PageSize": 2},
            **more,
        )
        return "".join(pages.search("Results[].TrialComponent.DisplayName"))

    names.trials = trials
    return names


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (("Parameters.adam.rate", "GreaterThanOrEqualTo", "9"), "ba"),
        (("Parameters.adam.rate", "Equals", "10"), "a"),
        (("Metrics.test.loss.Last", "LessThan", "1"), "a"),
        (("Metrics.test.loss.Max", "NotExists"), "b"),
        (("Tags.of.b", "Exists"), "b"),
        (("Tags", "Contains", "of.c"), "c"),
        (("DisplayName", "In", "a,c"), "ca"),
        (("DisplayName", "NotEquals", "a"), "cb"),
        (("CreationTime", "GreaterThan", "2020-01-01T00:00:00"), "cba"),
        (("CreationTime", "LessThanOrEqualTo", "2020-01-01T00:00:00"), ""),
    ],
)
def test_a_search_filters(search, test, expected):
    assert search(filters(test)) == expected


def test_a_search_sorts_and_combines(search):
    assert search(SortBy="Parameters.adam.rate") == "abc"
    assert search(SortBy="metrics.test.loss.min") == "cab"
    assert search(SortBy="Metrics.test.loss.Min", SortOrder="Ascending") == "acb"
    either = filters(("DisplayName", "Equals", "a"), ("DisplayName", "Equals", "b"))
    assert search(either | {"Operator": "Or"}) == "ba"
    first, second = search.trials
    apart = filters(
        ("Parents.TrialName", "Equals", first["TrialName"]),
        ("Parents.ExperimentName", "Equals", second["ExperimentName"]),
    )
    assert search(apart) == "c"
    assert search({"NestedFilters": [apart | {"NestedPropertyName": "Parents"}]}) == ""
    assert search(CrossAccountFilterOption="CrossAccount") == ""


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (filters(("Colour", "Equals", "red")), "Colour is not a property of a training job"),
        (filters(("TrainingJobName.Length", "Exists")), "is not a property"),
        (filters(("TrainingJobName", "LessThan", "b")), "which is text"),
        (filters(("Metrics.loss", "Contains", "1")), "only supported for text"),
        (filters(("Metrics.loss", "Equals", "low")), "must be a number"),
        (filters(("CreationTime", "LessThan", "today")), "must be a time"),
        (filters(("TrainingJobName", "Equals")), "needs a Value"),
        (filters(*[("TrainingJobName", "Contains", "a")] * 2), "usage limit of 1"),
        ({"SubExpressions": [filters(*[("RoleArn", "Exists")] * 17)] * 3}, "50 filters"),
    ],
)
def test_a_search_is_refused_even_with_nothing_to_find(idle, request_, words):
    assert words in refusal(
        idle.sagemaker.search, Resource="TrainingJob", SearchExpression=request_
    )


def test_every_resource_is_searched_with_no_order_given_and_the_newest_comes_first(idle):
    names = [unique("group") for _ in range(2)]
    for name in names:
        idle.sagemaker.create_model_package_group(ModelPackageGroupName=name)
    found = {each: idle.sagemaker.search(Resource=each)["Results"] for each in RESOURCES}
    groups = [each["ModelPackageGroup"] for each in found["ModelPackageGroup"]]
    assert [each["ModelPackageGroupName"] for each in groups] == names[::-1]


def test_a_search_needs_a_known_order_and_resource_and_a_tag_a_free_key(idle):
    client = idle.sagemaker
    assert "not a property" in refusal(client.search, Resource="Pipeline", SortBy="Colour")
    assert "Search for Project" in refusal(client.search, Resource="Project")
    tags = [{"Key": "aws:owner", "Value": "me"}]
    assert "reserved" in refusal(client.create_experiment, ExperimentName="a", Tags=tags)
