"""python -m sagedock_debugger: exit codes, following, users' rules and the report."""

import base64
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from support.files import write_tree

pytestmark = pytest.mark.slow

OWN_RULES = """
from smdebug.rules import Rule
from limits import SCALE

class LowLoss(Rule):
    def __init__(self, base_trial, threshold, name="CrossEntropyLoss_output_0"):
        super().__init__(base_trial)
        self.threshold, self.name = float(threshold) * SCALE, name

    def invoke_at_step(self, step):
        print("chatter")
        return self.base_trial.tensor(self.name).value(step) < self.threshold

class Blind(Rule):
    def invoke_at_step(self, step):
        return any(self.base_trial.tensor_names(regex="absent"))

class Broken(Rule):
    def invoke_at_step(self, step):
        return 1 / 0
"""


@pytest.fixture
def start(runtime, tmp_path):
    processes = []

    def start_debugger(*arguments):
        command = [runtime.bin / "python", "-m", "sagedock_debugger", "--json", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, env=runtime.environment, cwd=tmp_path, **pipes))
        return processes[-1]

    yield start_debugger
    for process in processes:
        process.kill()
        process.wait()


def outcome(process):
    verdicts = [json.loads(line) for line in process.stdout]
    return process.wait(), verdicts, process.stderr.read()


def copy_steps(source, target, steps):
    """As the hook writes them: each index appears whole, after its tensors."""
    for folder in ("collections", "events"):
        if not (target / folder).exists():
            shutil.copytree(source / folder, target.parent / folder)
            (target.parent / folder).rename(target / folder)
    (target / "index/000000000").mkdir(parents=True, exist_ok=True)
    for step in steps:
        name = f"index/000000000/{step:012}_worker_0.json"
        (target / name).hardlink_to(source / name)


@pytest.mark.parametrize(
    ("run", "rules", "code"),
    [
        ("healthy", ["--rule=DeadRelu"], 0),
        ("healthy", ["--rule=dead_relu:threshold_layer=0,threshold_inactivity=90"], 3),
        ("losses_only", ["--rule=dead_relu", "--rule=exploding_tensor"], 4),
        (
            "huge_rate",
            ["--rule=loss_not_decreasing:num_steps=1,diff_percent=0,increase_threshold_percent=5"],
            3,
        ),
        ("healthy", ["--rule=loss_not_decreasing:increase_threshold_percent=500"], 0),
        ("losses_only", [], 0),
        ("healthy", ["--rule=dead_rule"], 1),
        ("no_such_run", [], 1),
    ],
)
def test_exit_codes(start, runs, run, rules, code):
    actual, verdicts, errors = outcome(start(runs / run, *rules))
    assert actual == code
    assert bool(verdicts) == (code != 1)
    assert len(errors.splitlines()) == (code == 1)


def test_an_empty_trial_does_not_pass(start, tmp_path):
    code, verdicts, _ = outcome(start(tmp_path, "--report=report.html"))
    assert code == 4
    assert {verdict["status"] for verdict in verdicts} == {"not_evaluated"}
    assert "No step was saved" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("ending", ["marker", "SIGTERM"])
def test_following_announces_a_finding_at_once_and_ends_with_a_last_pass(
    start, runs, tmp_path, ending
):
    trial = tmp_path / "trial"
    rules = ["--rule=weight_update_ratio", "--rule=loss_not_decreasing"]
    debugger = start(trial, "--follow", *rules)
    trial.mkdir()
    copy_steps(runs / "zero_rate", trial, range(11))
    assert json.loads(debugger.stdout.readline())["rule"] == "weight_update_ratio"
    assert debugger.poll() is None

    copy_steps(runs / "zero_rate", trial, range(11, 60))
    if ending == "marker":
        (trial / "training_job_end.ts").touch()
    else:
        debugger.terminate()
    code, [last], _ = outcome(debugger)
    assert (code, last["rule"], last["status"]) == (3, "loss_not_decreasing", "fired")


def test_damaged_steps_are_named_and_the_rest_is_judged(start, runs, tmp_path):
    trial = shutil.copytree(runs / "zero_rate", tmp_path / "trial")
    (trial / "index/000000000/000000000001_worker_0.json").write_text('{"meta": {')
    (trial / "events/000000000002/000000000002_worker_0.tfevents").write_bytes(b"cut short")
    (trial / "events/000000000003/000000000003_worker_0.tfevents").unlink()
    code, _, errors = outcome(start(trial, "--rule=exploding_tensor", "--rule=unchanged_tensor"))
    assert code == 3
    assert re.findall(r"cannot read .*0(\d)_worker_0", errors) == ["1", "2", "3"]


def test_users_rules_fire_pass_fail_and_never_pass_unread(start, runs, tmp_path):
    write_tree(tmp_path, {"my rules/own.py": OWN_RULES, "my rules/limits.py": "SCALE = 0.5"})
    specs = ["LowLoss:threshold=2", "Broken", "LowLoss:threshold=0", "Blind"]
    specs.append("LowLoss:threshold=2,name=absent")
    process = start(runs / "healthy", *(f"--rule=my rules/own.py:{spec}" for spec in specs))
    code, (broken, fired, passed, blind, absent), errors = outcome(process)
    assert code == 3
    assert (fired["status"], fired["tensor"]) == ("fired", "CrossEntropyLoss_output_0")
    assert fired["value"] < fired["threshold"] == 1
    assert (broken["status"], passed["status"]) == ("error", "passed")
    assert blind["status"] == absent["status"] == "not_evaluated"
    assert "Tensor absent was not saved" in absent["message"]
    assert "ZeroDivisionError" in errors
    assert "chatter" in errors


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_stands_alone_and_keeps_names_as_text(start, runs, tmp_path):
    trial = shutil.copytree(runs / "diverging", tmp_path / "trial")
    markup = "<script>$x^$ {value}</script>"
    for index in trial.glob("index/*/*.json"):
        index.write_text(re.sub("Sequential|CrossEntropy", markup, index.read_text()))
    assert outcome(start(trial, "--report=report.html"))[0] == 3

    page = Page(tmp_path / "report.html")
    headings = [
        "Findings",
        "Losses and metrics",
        "Gradient norms by layer",
        "Weights",
        "Activations",
    ]
    assert [text for text in page.texts if text in headings] == headings
    assert "script" not in page.tags
    for name in (f"{markup}Loss_output_0", f"gradient/{markup}_0.weight", f"{markup}_0.weight"):
        assert name in page.texts
    assert len(page.addresses) == 6
    for address in page.addresses:
        svg = base64.b64decode(address.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert "step" in ElementTree.fromstring(svg).itertext()


def test_a_long_curve_stays_small_and_keeps_its_shape_and_its_nan(runtime):
    script = (
        "import json\n"
        "from sagedock_debugger.report.curve import ThinnedSeries\n"
        "series = ThinnedSeries()\n"
        "for step in range(10_000): series.add(step, float('nan') if step == 777 else 2 * step)\n"
        "steps, values = series.points()\n"
        "print(json.dumps([steps.tolist(), values[:, 0].tolist()]))"
    )
    output = subprocess.check_output(
        [runtime.bin / "python", "-c", script], env=runtime.environment
    )
    steps, values = json.loads(output.splitlines()[-1])
    assert 200 <= len(steps) <= 400
    assert steps[0] < 50
    assert steps[-1] > 9950
    [broken] = [step for step, value in zip(steps, values, strict=True) if value != 2 * step]
    assert abs(broken - 777) < 50
