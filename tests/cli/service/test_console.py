"""The console, in Chromium. SAGEDOCK_TEST_SCREENSHOTS names a folder for pictures of its pages."""

import json
import os
import re
import shutil
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from support.needs import need
from support.service import BUCKET, SKLEARN, Up, archive, refusal, saying, unique, waiting_for
from support.stocked_home import MARKUP, stock

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

LOSS = {"MetricDefinitions": [{"Name": f"loss {MARKUP}", "Regex": r"loss=(\S+)"}]}


@pytest.fixture(scope="module")
def browser():
    need(program := shutil.which("chromium"), "needs Debian's chromium")
    # Chromium's own calls home must find no host.
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[rules, "--no-proxy-server"])


@contextmanager
def opened(browser, service, name):
    """A page that must end with no fault, no request to elsewhere and no markup of a user's."""
    faults, page = [], browser.new_page(viewport={"width": 1200, "height": 760})
    console = service.console
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: sent.url.startswith(console) or faults.append(sent.url))
    page.goto(console)
    yield page
    look(page, name)
    page.close()
    assert faults == []


def look(page, name):
    if folder := os.environ.get("SAGEDOCK_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
    assert page.locator("main img").count() == 0


@pytest.fixture
def page(browser, up, request):
    with opened(browser, up, request.node.name) as page:
        yield page


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    """A service that runs nothing, whose home holds ended jobs."""
    folder = tmp_path_factory.mktemp("stocked")
    stock(folder / "home")
    with Up(folder, "--runner=process") as service:
        yield service
    assert "Traceback" not in service.log()


@pytest.fixture
def tab(browser, stocked, request):
    with opened(browser, stocked, request.node.name) as page:
        yield page


def follow(page, *names):
    for name in names:
        with page.expect_navigation():
            page.get_by_role("link", name=name, exact=True).first.click()


def search(page, words):
    with page.expect_navigation():
        page.get_by_role("searchbox").fill(words)
        page.keyboard.press("Enter")


def compare(page, *names):
    for name in names:
        page.get_by_label(f"Compare {name}", exact=True).check()
    with page.expect_navigation():
        page.get_by_role("button", name="Compare").click()


def listed(page):
    return page.locator("table.list td:first-child").all_inner_texts()


def row(page, heading):
    return page.locator(f"tr:has(> th:text-is('{heading}'))")


def linked(page, heading):
    return row(page, heading).get_by_role("link").all_inner_texts()


def test_ten_thousand_jobs_are_searched_sorted_and_paged(tab):
    look(tab, "overview")
    follow(tab, "Training")
    expect(tab.locator("main")).to_contain_text("1 to 50 of 10,003")
    look(tab, "list")
    follow(tab, "loss")
    assert listed(tab)[:2] == ["sweep-9999", "sweep-9998"]
    follow(tab, "loss", "Next")
    assert listed(tab)[0] == "sweep-50"
    search(tab, "P-999 completed")
    assert listed(tab) == ["sweep-999", *(f"sweep-999{digit}" for digit in range(10))]
    follow(tab, "Duration")
    expect(tab.locator("table.list tr").nth(1)).to_contain_text(
        re.compile("9999.*2 h 46 min", re.S)
    )
    search(tab, f'"{MARKUP} %')
    expect(tab.locator("main")).to_contain_text("Nothing matches")
    expect(tab.get_by_role("searchbox")).to_have_value(f'"{MARKUP} %')


def test_jobs_are_compared_in_a_table_and_one_chart(tab):
    follow(tab, "Training")
    compare(tab, "churn-a", "churn-b")
    assert row(tab, "rate").locator("td").all_inner_texts() == ["0.01", "0.1"]
    assert tab.locator("tr.differs th").all_inner_texts() == ["loss", "accuracy", "rate"]
    expect(row(tab, "api_token")).to_contain_text("****")
    expect(tab.locator("svg")).to_contain_text("log scale")
    expect(tab.locator("svg polyline")).to_have_count(2)
    assert tab.locator("p.bar a").all_inner_texts() == ["loss", "accuracy"]
    assert row(tab, "note").locator("td").all_inner_texts() == [MARKUP]
    look(tab, "comparison")
    follow(tab, "accuracy")
    expect(tab.locator("svg")).to_contain_text("accuracy")
    expect(tab.locator("svg polyline")).to_have_count(2)


def test_a_job_shows_what_it_read_and_wrote_and_its_whole_log(stocked, tab):
    stocked.put("churn-a/output/model.tar.gz", "x" * 1234)
    follow(tab, "broken")
    expect(row(tab, "Artifact")).to_contain_text("none")
    look(tab, "failed-job")
    follow(tab, "Training", "churn-a")
    expect(row(tab, "Artifact")).to_contain_text("1,234 bytes")
    expect(row(tab, "Image")).to_contain_text(SKLEARN)
    expect(row(tab, "Inputs")).to_contain_text("train s3://work/prepared/train")
    expect(row(tab, "Outputs")).to_contain_text("s3://work/churn-a/output/model.tar.gz")
    log = tab.locator("pre.log")
    assert log.inner_text().endswith(f"100%|██████████| 3/3\nSaved {MARKUP}\n")
    assert "33%" not in log.inner_text()
    expect(log.get_by_text("Saved")).to_have_css("color", "rgb(86, 211, 100)")
    look(tab, "job")
    follow(tab, "Whole log")
    first = log.inner_text().splitlines()
    follow(tab, "Later")
    assert (first + log.inner_text().splitlines())[:-2] == [f"line {n}" for n in range(2010)]
    expect(tab.get_by_role("link", name="Later")).to_have_count(0)
    look(tab, "log")
    follow(tab, "Earlier")
    assert log.inner_text().splitlines() == first
    follow(tab, "Training", "churn-b", "Whole log")
    assert log.inner_text().splitlines() == ["algo-1 | I am algo-1", "algo-2 | I am algo-2"]
    follow(tab, "algo-2")
    assert log.inner_text().splitlines() == ["algo-2 | I am algo-2"]


def test_links_lead_from_the_data_to_the_registry_and_back(stocked, tab):
    client = stocked.sagemaker
    data = stocked.put("churn-a/output/model.tar.gz", archive({"model": ""}))
    report = stocked.put("report.json", json.dumps({MARKUP: {"auc": 0.91}}))
    client.create_model_package_group(ModelPackageGroupName="churn")
    for approval in ("Rejected", "Approved"):
        arn = client.create_model_package(
            ModelPackageGroupName="churn",
            ModelPackageDescription=MARKUP,
            ModelApprovalStatus=approval,
            InferenceSpecification={"Containers": [{"Image": SKLEARN, "ModelDataUrl": data}]},
            ModelMetrics={"Bias": {"Report": {"ContentType": "application/json", "S3Uri": report}}},
        )["ModelPackageArn"]
    model = stocked.model({"ModelPackageName": arn})
    follow(tab, "Processing", "prepare-2")
    assert linked(tab, "Used by") == ["churn-b", "churn-a"]
    look(tab, "processing")
    follow(tab, "Processing", "prepare-1")
    assert linked(tab, "Used by") == [], "its output was written over before any job read it"
    follow(tab, "Training", "churn-a")
    assert linked(tab, "Uses") == ["prepare-2"]
    assert linked(tab, "Made by") == ["nightly/execution/1"]
    assert linked(tab, "Used by") == [model, "churn/2", "churn/1", "score"]
    follow(tab, "score")
    expect(row(tab, "Outputs")).to_contain_text("s3://work/scores")
    look(tab, "transform")
    follow(tab, "churn-a", model)
    assert linked(tab, "Uses") == ["churn/2", "churn-a"]
    look(tab, "model")
    follow(tab, "churn/2")
    expect(row(tab, f"{MARKUP}.auc")).to_contain_text("0.91")
    look(tab, "package")
    follow(tab, "churn")
    assert tab.locator(".list .status").all_inner_texts() == ["Approved", "Rejected"]
    look(tab, "group")
    follow(tab, "Registry")
    client.delete_model_package(ModelPackageName=arn)
    expect(tab.locator(".list .status")).to_have_text(["Rejected"])


def test_runs_are_compared_by_step_and_a_refresh_keeps_what_was_ticked_and_typed(stocked, tab):
    client = stocked.sagemaker

    def add_run(name, rate):
        client.create_trial_component(
            TrialComponentName=name,
            Parameters={"rate": {"NumberValue": rate}, "note": {"StringValue": MARKUP}},
            Status={"PrimaryStatus": "InProgress"},
            StartTime=time.time(),
        )
        client.associate_trial_component(TrialComponentName=name, TrialName="group")

    def measure(name, rate):
        point = {"MetricName": "error", "Timestamp": time.time()}
        points = [point | {"Step": step, "Value": rate / step} for step in range(1, 11)]
        metrics = stocked.client("sagemaker-metrics")
        metrics.batch_put_metrics(TrialComponentName=name, MetricData=points)

    client.create_experiment(ExperimentName="study")
    client.create_trial(ExperimentName="study", TrialName="group")
    add_run("study-slow", 1)
    follow(tab, "Experiments", "study")
    tab.get_by_label("Compare study-slow").check()
    tab.get_by_role("searchbox").fill("half a wo")
    add_run("study-fast", 3)
    expect(tab.get_by_label("Compare study-fast")).not_to_be_checked()
    measure("study-slow", 1)
    measure("study-fast", 3)
    expect(tab.locator(".list td.number:nth-child(5)")).to_have_text(["0.3", "0.1"])
    expect(tab.get_by_role("searchbox")).to_have_value("half a wo")
    expect(tab.get_by_role("searchbox")).to_be_focused()
    look(tab, "experiment")
    compare(tab, "study-fast")
    assert row(tab, "rate").locator("td").all_inner_texts() == ["3", "1"]
    lines = tab.locator("svg polyline").all()
    assert [len(each.get_attribute("points").split()) for each in lines] == [10, 10]
    expect(tab.locator("svg")).to_contain_text("step")
    look(tab, "comparison-of-runs")
    follow(tab, "study-fast")
    assert linked(tab, "Part of") == ["study"]
    look(tab, "run")


def test_a_job_stands_for_its_own_run(stocked, tab):
    client = stocked.sagemaker
    client.create_experiment(ExperimentName="trained")
    client.create_trial(ExperimentName="trained", TrialName="first")
    client.associate_trial_component(
        TrialComponentName="broken-aws-training-job", TrialName="first"
    )
    follow(tab, "Runs")
    expect(tab.locator("main")).not_to_contain_text("aws-training-job")
    follow(tab, "Experiments", "trained")
    assert listed(tab) == ["broken"]
    follow(tab, "broken")
    assert linked(tab, "Part of") == ["trained"]


def test_an_execution_shows_its_lambda_and_callback_steps(tab):
    follow(tab, "nightly/execution/1")
    results = tab.locator(".steps td:last-child")
    expect(results).to_contain_text(["churn-a", f"verdict = {MARKUP}", "approver = Ada"])
    assert "very-private" not in tab.content()
    expect(tab.locator(".facts")).to_contain_text(re.compile("9 min 5|10 min"))
    # Approve also needs Train, which the chain already shows.
    expect(tab.locator("svg.graph path")).to_have_count(2)
    look(tab, "execution")
    follow(tab, "Judge")
    expect(tab.locator("pre.log")).to_contain_text("judging")


@pytest.mark.parametrize("arguments", [{}, {"ErrorMessage": ""}])
def test_a_fail_step_needs_no_message(stocked, tab, arguments):
    execution = stocked.start_pipeline({"Name": "No", "Type": "Fail", "Arguments": arguments})
    follow(tab, "Pipelines", execution.partition("/")[2])
    expect(tab.locator("svg.graph g")).to_contain_text(["Fail · Failed"])


@pytest.mark.parametrize(
    ("path", "word"),
    [
        ("training-job?start=-1", "whole number"),
        ("training-job?sort=kind", "Sort by"),
        (f"training-job/{MARKUP}", "not find"),
        ("log/model/a", "no such log"),
        ("log/training-job/churn-a?from=" + "9" * 30, "whole number"),
        ("compare", "Tick"),
        ("compare?" + "&".join(f"training-job=sweep-{n}" for n in range(21)), "at most 20"),
        ("other", "no such page"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_address_is_explained(stocked, path, word):
    answer = requests.get(stocked.console + path)
    assert answer.status_code == 404
    assert word in answer.text
    assert MARKUP not in answer.text


def test_a_job_appears_and_its_log_and_curve_grow_with_no_reload(up, page):
    key = unique("go")
    script = f"print('loss=4 {MARKUP}')\n{waiting_for(key)}print('loss=1\\nthe last line')"
    given = {"note": MARKUP, "api_token": "very-private"}
    job = up.train(script, algorithm=LOSS, HyperParameters=given)
    page.get_by_role("link", name=job).click()
    expect(page.locator("pre.log")).to_contain_text(f"loss=4 {MARKUP}")
    expect(page.locator("h1")).to_contain_text("InProgress")
    up.put(key, "")
    expect(page.locator("h1")).to_contain_text("Completed")
    expect(page.locator("pre.log")).to_contain_text("the last line")
    expect(page.locator("svg")).to_contain_text(f"loss {MARKUP}")
    assert len(page.locator("svg polyline").get_attribute("points").split()) == 2
    assert "very-private" not in page.content()


def test_a_pipelines_graph_leads_to_its_trials(up, page):
    definition = up.training_request("#!/bin/sh\necho loss=$2", algorithm=LOSS)
    definition["StaticHyperParameters"] = definition.pop("HyperParameters")
    objective = {"Type": "Minimize", "MetricName": f"loss {MARKUP}"}
    config = {
        "Strategy": "Grid",
        "HyperParameterTuningJobObjective": objective,
        "ResourceLimits": {"MaxParallelTrainingJobs": 3},
        "ParameterRanges": {"CategoricalParameterRanges": [{"Name": "x", "Values": [*"312"]}]},
    }
    tuning = {"HyperParameterTuningJobConfig": config, "TrainingJobDefinition": definition}
    gate = {
        "Conditions": [],
        "IfSteps": [{"Name": "No", "Type": "Fail", "Arguments": {"ErrorMessage": MARKUP}}],
        "ElseSteps": [{"Name": "Never", "Type": "Fail"}],
    }
    execution = up.start_pipeline(
        {"Name": "Tune", "Type": "Tuning", "Arguments": tuning},
        {"Name": "Gate", "Type": "Condition", "Arguments": gate, "DependsOn": ["Tune"]},
    )
    follow(page, execution.partition("/")[2])
    states = ["Tuning · Succeeded", "Condition · Succeeded", "Fail · Failed", "Fail · Not run"]
    expect(page.locator("svg.graph g")).to_contain_text(states)
    expect(page.locator(".steps .reason")).to_contain_text(MARKUP)
    look(page, "execution-that-failed")
    page.locator("svg.graph a").first.click()
    expect(page.locator("tr.best td").last).to_have_text("1")
    expect(page.locator("svg.plot").last.locator("circle")).to_have_count(3)
    assert "1.5" not in page.locator("svg.plot").last.text_content()
    expect(page.locator("tr.best")).to_contain_text(re.compile(r"\d s"))
    look(page, "tuning")
    compare(page, *page.locator("form td a").all_inner_texts())
    assert sorted(row(page, "x").locator("td").all_inner_texts()) == ["1", "2", "3"]


def test_an_endpoint_shows_its_loaded_models_latency_and_errors(up, page):
    for name in "ab":
        handler = saying(name, "assert not body, body")
        up.put(f"shown/{name}.tar.gz", archive({"code/inference.py": handler}))
    container = {"Image": SKLEARN, "Mode": "MultiModel", "ModelDataUrl": f"s3://{BUCKET}/shown/"}
    name = up.deploy({"ModelName": up.model(container)})
    page.get_by_role("link", name=name).click()
    up.invoke(name, TargetModel="b.tar.gz")
    refusal(partial(up.invoke, name, MARKUP), TargetModel="b.tar.gz")
    cells = ["AllTraffic", "b.tar.gz", "1", "1 ModelError", " ms", " ms"]
    expect(page.locator(".variants td")).to_contain_text(cells)
    expect(page.locator(".errors .reason")).to_contain_text(MARKUP)


def test_a_report_opens_with_no_rights_and_the_console_needs_its_key(up, page):
    script = """
import smdebug.xgboost as smd, xgboost
rows = xgboost.DMatrix([[1], [2]], [1, 2])
xgboost.train({}, rows, 9, evals=[(rows, "train")], callbacks=[smd.Hook.create_from_json_file()])"""
    parameters = {"rule_to_invoke": "ExplodingTensor", "collection_names": "metrics"}
    job = up.train(
        script,
        DebugHookConfig={"S3OutputPath": f"s3://{BUCKET}/debug"},
        DebugRuleConfigurations=[
            {"RuleConfigurationName": "a", "RuleEvaluatorImage": "a", "RuleParameters": parameters}
        ],
    )
    page.get_by_role("link", name=job).click()
    page.get_by_role("link", name="Open the report").click()
    expect(page.locator("body")).to_contain_text("exploding_tensor")
    assert requests.get(page.url).headers["Content-Security-Policy"].startswith("sandbox;")
    page.go_back()
    expect(page.locator("main")).to_contain_text("NoIssuesFound")
    assert requests.get(f"{up.url}/_console/guessed/").status_code == 403
    assert requests.post(up.console).status_code == 405
