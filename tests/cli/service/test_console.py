"""The console, in Chromium. SAGEDOCK_TEST_SCREENSHOTS names a folder for pictures of its pages."""

import os
import shutil
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from support.needs import need
from support.service import BUCKET, SKLEARN, archive, saying, unique, waiting_for

pytestmark = pytest.mark.slow
expect.set_options(timeout=300_000)

MARKUP = "<img src=x onerror=alert(1)>"
LOSS = {"MetricDefinitions": [{"Name": f"loss {MARKUP}", "Regex": r"loss=(\S+)"}]}


@pytest.fixture(scope="module")
def browser():
    need(program := shutil.which("chromium"), "needs Debian's chromium")
    # Chromium's own calls home must find no host.
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[rules, "--no-proxy-server"])


@pytest.fixture
def page(browser, up, request):
    faults, page = [], browser.new_page(viewport={"width": 1200, "height": 760})
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: sent.url.startswith(up.console) or faults.append(sent.url))
    page.goto(up.console)
    yield page
    if folder := os.environ.get("SAGEDOCK_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
    assert page.locator("main img").count() == 0
    page.close()
    assert faults == []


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
    execution = up.start_pipeline(
        {"Name": "Tune", "Type": "Tuning", "Arguments": tuning},
        {
            "Name": "No",
            "Type": "Fail",
            "Arguments": {"ErrorMessage": MARKUP},
            "DependsOn": ["Tune"],
        },
        {"Name": "Never", "Type": "Fail", "DependsOn": ["No"]},
    )
    page.get_by_role("link", name=execution.rpartition("/")[2]).first.click()
    states = ["Tuning · Succeeded", "Fail · Failed", "Fail · Not run"]
    expect(page.locator("svg.graph g")).to_contain_text(states)
    expect(page.locator("pre.failure")).to_contain_text(MARKUP)
    page.locator("svg.graph a").first.click()
    expect(page.locator("tr.best td").last).to_have_text("1")
    expect(page.locator("svg.plot").last.locator("circle")).to_have_count(3)


def test_an_endpoint_shows_its_loaded_models_and_latency(up, page):
    for name in "ab":
        up.put(f"shown/{name}.tar.gz", archive({"code/inference.py": saying(name)}))
    container = {"Image": SKLEARN, "Mode": "MultiModel", "ModelDataUrl": f"s3://{BUCKET}/shown/"}
    name = up.deploy({"ModelName": up.model(container)})
    page.get_by_role("link", name=name).click()
    up.invoke(name, TargetModel="b.tar.gz")
    cells = ["AllTraffic", "b.tar.gz", "1", " ms", " ms"]
    expect(page.locator("td")).to_contain_text(cells)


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
