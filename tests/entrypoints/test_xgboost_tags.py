"""XGBoost's algorithm mode when it stands in for one of AWS's tags."""

import json
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from sagedock.images.prefix import ensure_prefix
from sagedock.images.versions import nearest_row
from sagedock_contract.aws_images import AwsImage
from support.aws_libraries import XGBOOST_TAGS, run_with_libraries_of
from support.containers import CHECKOUT
from support.endpoints import LocalEndpoint
from support.files import write_tree
from support.jobs import LocalJob

pytestmark = pytest.mark.slow

AS_AWS = Path(__file__).with_name("programs") / "xgboost_as_aws.py"
STOPS = "num_round=60 eta=0.8 early_stopping_rounds=3"
# The data's name, and the hyperparameters.
CASES = {
    "amounts": ("amounts", "num_round=20 eta=0.1 objective=reg:linear"),
    "aliases": ("two", "objective=binary:logistic learning_rate=0.2 reg_lambda=3 subsample=0.7"),
    "stops by default": ("two", f"objective=binary:logistic {STOPS}"),
    "stops by the last": ("two", f"objective=binary:logistic eval_metric=logloss,auc {STOPS}"),
    "stops in training": ("two alone", f"objective=binary:logistic {STOPS}"),
    "classes": ("three", f"objective=multi:softprob num_class=3 {STOPS}"),
    "votes": ("three", "objective=multi:softmax num_class=3 max_depth=2"),
    "raw": ("two", "objective=binary:logitraw base_score=0.3"),
    "counts": ("three", "objective=count:poisson gamma=0.5"),
    "weights": (
        "weights",
        f"objective=reg:squarederror csv_weights=1 eval_metric=rmse,mae {STOPS}",
    ),
}


def write_data(folder, tag):
    draw = np.random.default_rng(0)
    # XGBoost's own CSV reader can be a bit off, unless a number is exact in binary.
    rows = (draw.normal(size=(700, 4)) * 16).round() / 16
    scores = rows[:, 0] + rows[:, 1] * rows[:, 2] + draw.integers(-16, 16, 700) / 16
    if tag > "1.2":  # the older ones train on an empty cell as on 0
        rows[:, 1:][draw.random((700, 3)) < 0.05] = np.nan
    leading = {
        "amounts": [100 + 10 * scores],
        "two": [scores > 0],
        "three": [np.digitize(scores, [-0.5, 0.5])],
        "weights": [scores, draw.integers(1, 9, 700)],
    }
    files = {"request.csv": rows[650:]}
    for name, columns in leading.items():
        files[f"{name}/train/rows.csv"] = np.column_stack([*columns, rows])[:400]
        kept = columns[:1] if tag < "1.2" else columns  # those take no weights for validation
        files[f"{name}/validation/rows.csv"] = np.column_stack([*kept, rows])[400:650]
    lines = {name: (",".join(map(str, row)) for row in files[name]) for name in files}
    write_tree(folder, {name: "\n".join(lines[name]).replace("nan", "") + "\n" for name in files})


def parsed(settings):
    return {"num_round": "8"} | dict(each.split("=") for each in settings.split())


def variables(tag):
    return {"SAGEDOCK_AWS_IMAGE": f"sagemaker-xgboost:{tag}"}


def row_of(tag):
    row = nearest_row("tabular", AwsImage("sagemaker-xgboost", tag))
    return ensure_prefix("tabular", version=None if row.is_current else row.version)


def own_hosts(count):
    """Loopback addresses that no recent job had, since a tracker's port stays taken a while."""
    network = "127.{}.{}".format(*secrets.token_bytes(2))
    return [f"{network}.{number + 1}" for number in range(count)]


def train(runtime, root, tag, given, channels, types=(("train", "text/csv"),), hosts=1):
    """Run a job as SageMaker's API would set it up, and return its first host."""
    env, types = variables(tag) | {"TRAINING_JOB_ARN": "arn"}, dict(types)
    described = {name: {"ContentType": types[name]} if name in types else {} for name in channels}
    with LocalJob(runtime, root, None, {}, channels, env=env, hosts=hosts) as job:
        for host in job.hosts:
            files = {"hyperparameters.json": given, "inputdataconfig.json": described}
            write_tree(host.tree / "input/config", {k: json.dumps(v) for k, v in files.items()})
        job.run()
    return job.leader


def assert_alike(runtime, folder, tag, names, run_reference):
    write_data(folder, tag)
    cases = {}
    for name in names:
        (data, *alone), given = CASES[name][0].split(), parsed(CASES[name][1])
        channels = ("train", "validation")[: 2 - len(alone)]
        cases[name] = (given, {each: f"{data}/{each}/rows.csv" for each in channels})
    (folder / "cases.json").write_text(json.dumps(cases))
    run_reference(AS_AWS, tag, cwd=folder)
    results = json.loads((folder / "results.json").read_text())
    with LocalEndpoint(runtime, folder, variables(tag) | {"SAGEMAKER_MULTI_MODEL": "true"}) as end:
        for number, (name, (given, files)) in enumerate(cases.items()):
            channels = {each: (folder / file).parent for each, file in files.items()}
            host = train(runtime, folder / f"job-{number}", tag, given, channels)
            assert not host.failure()
            last = re.findall(r"(?m)^\[\d+\]\t(.*)", host.stdout())[-1].split("\t")
            metrics = {each.split(":")[0]: float(each.split(":")[1]) for each in last}
            # Log loss means nothing for raw scores, and each version clips it in its own way.
            leeway = 1 if name == "raw" and "train-logloss" in metrics else 2e-4
            assert metrics == pytest.approx(results[name]["metrics"], abs=leeway), name
            shutil.copytree(host.tree / "model", end.store / str(number) / "model")
            end.ready().load(str(number)).json()
            reply = end.invoke((folder / "request.csv").read_text(), "text/csv", model=str(number))
            expected = results[name]["answers"]
            np.testing.assert_allclose(reply.json(), expected, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.rarely_changed
@pytest.mark.parametrize("tag", XGBOOST_TAGS)
def test_it_trains_as_the_tags_xgboost_does(tmp_path, tag):
    def reference(*arguments, **options):
        run_with_libraries_of(f"sagemaker-xgboost:{tag}", *arguments, **options)

    assert_alike(row_of(tag), tmp_path, tag, CASES, reference)


@pytest.mark.parametrize("row", ["1.0", None])
def test_1_7_has_its_own_defaults_on_any_row(tmp_path, row):
    own = row_of("1.7-1")  # which has that tag's XGBoost

    def reference(*arguments, **options):
        subprocess.run([own.bin / "python", *arguments], env=own.environment, check=True, **options)

    names = ["weights"] if row else ["amounts"]
    assert_alike(ensure_prefix("tabular", version=row), tmp_path, "1.7-1", names, reference)


@pytest.mark.rarely_changed
def test_the_current_row_stops_and_scores_as_1_2_did(tmp_path):
    def reference(*arguments, **options):
        run_with_libraries_of("sagemaker-xgboost:1.2-2", *arguments, **options)

    names = ["stops by default", "classes", "raw", "counts"]
    assert_alike(ensure_prefix("tabular"), tmp_path, "1.2-2", names, reference)


@pytest.mark.rarely_changed
@pytest.mark.parametrize("tag", ["1.2-2", "1.7-1", "3.0-5", "latest"])
def test_hosts_stop_early_together_on_each_row(tmp_path, tag):
    write_data(tmp_path, tag)
    channels = {name: tmp_path / "two" / name for name in ("train", "validation")}
    given = parsed(f"objective=binary:logistic eval_metric=accuracy {STOPS}")
    host = train(row_of(tag), tmp_path / "job", tag, given, channels, hosts=own_hosts(3))
    accuracies = re.findall(r"validation-accuracy:(\S+)", host.stdout())
    assert 3 < len(accuracies) < 60
    assert float(max(accuracies)) > 0.7
    assert (host.tree / "model/xgboost-model").stat().st_size


REFUSED = [
    ("1.7-1", {"monotone_constraints": "(1,0)"}, "needs tree_method"),
    ("1.7-1", {"interaction_constraints": "[[0,1]]", "tree_method": "hist"}, "from 1 up"),
    ("1.7-1", {"eval_metric": "rmse, mae", "objective": "reg:linear"}, "no spaces"),
    ("1.7-1", {"eval_metric": "auc", "objective": "reg:logistic"}, "binary:"),
    ("1.7-1", {"eval_metric": "mae"}, "needs objective"),
    ("1.7-1", {"objective": "multi:softmax"}, "needs num_class"),
    ("1.7-1", {"save_model_on_termination": "True"}, "true, false"),
    ("1.7-1", {"nthread": "-1"}, "[1, +inf)"),
    ("1.7-1", {"early_stopping_rounds": "0"}, "[1, +inf)"),
    ("1.7-1", {"max_depth": "5.0"}, "whole number"),
    ("1.7-1", {"learning_rate": "1.5"}, "[0, 1]"),
    ("1.7-1", {"subsample": "0"}, "(0, 1]"),
    ("1.7-1", {"objective": '"reg:linear"'}, "one of"),
    ("1.7-1", {"_tuning_objective_metric": "train:rmse"}, "validation:rmse"),
    ("3.0-5", {"huber_slope": "1"}, "Extraneous"),
    ("1.2-1", {"silent": "1"}, "Extraneous"),
    ("1.5-1", {"objective": "reg:absoluteerror"}, "one of"),
    ("0.90-2", {"tree_method": "gpu_hist"}, "one of"),
]
TAKEN = [
    ("1.0-1", {"silent": "1", "eval_metric": "error@0.7,f1"}),
    ("1.7-1", {"eta": "1", "subsample": "1", "min_split_loss": "0", "reg_alpha": "1e-3"}),
    ("1.7-1", {"monotone_constraints": "(1, 0, -1)", "tree_method": "exact"}),
    ("latest", {"objective": "reg:absoluteerror", "_tuning_objective_metric": "validation:mae"}),
]
READ_SETTINGS = """
import json, pathlib, sys
from sagedock_contract.aws_images import AwsImage
from sagedock_contract.errors import UserError
from sagedock_contract.paths import Layout
from settings import read_settings

layout = Layout.from_environment()
layout.config.mkdir(parents=True)
for tag, given, *_ in json.load(sys.stdin):
    (layout.config / "hyperparameters.json").write_text(json.dumps({"num_round": "1"} | given))
    try:
        read_settings(layout, AwsImage("sagemaker-xgboost", tag), is_literal=True)
        print("taken")
    except UserError as error:
        print(error)
"""


def test_hyperparameters_are_checked_as_the_tag_checks_them(tmp_path):
    runtime = row_of("1.7-1")
    lines = subprocess.check_output(
        [runtime.bin / "python", "-c", READ_SETTINGS],
        input=json.dumps(REFUSED + TAKEN),
        cwd=CHECKOUT / "entrypoints/tabular/xgboost",
        env=runtime.environment | {"SAGEMAKER_BASE_DIR": str(tmp_path)},
        text=True,
    ).splitlines()
    words = [word for *_, word in REFUSED] + ["taken"] * len(TAKEN)
    assert [pair for pair in zip(words, lines, strict=True) if pair[0] not in pair[1]] == []


@pytest.mark.rarely_changed
@pytest.mark.parametrize(
    ("extra", "types", "message"),
    [
        ({"code/a.py": ""}, {"train": "csv", "validation": "text/libsvm"}, ""),
        ({"train/a/.DS_Store": "x"}, {"train": "csv"}, "a/.DS_Store"),
        ({}, {"train": "text/csv; charset=utf-8"}, "Write text/csv."),
        ({}, {}, "as libsvm"),
    ],
)
def test_channels_are_checked_as_the_tag_checks_them(tmp_path, extra, types, message):
    files = {"train/a.csv": "1,2\n0,3\n", "validation/a.csv": "1,2\n", **extra}
    channels = {each.name: each for each in write_tree(tmp_path / "data", files).iterdir()}
    host = train(row_of("1.7-1"), tmp_path / "job", "1.7-1", parsed(""), channels, types)
    assert message in host.failure()
    assert (host.tree / "model/xgboost-model").exists() == (not message)


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    """An /opt/ml with a model of four features and three classes."""
    folder = tmp_path_factory.mktemp("classes")
    write_data(folder, "1.7-1")
    given, channels = (
        parsed("objective=multi:softprob num_class=3"),
        {"train": folder / "three/train"},
    )
    return train(row_of("1.7-1"), folder / "job", "1.7-1", given, channels).tree


def serving(base, tag, **more):
    options = {"SAGEMAKER_MODEL_SERVER_WORKERS": 1, **variables(tag), **more}
    return LocalEndpoint(row_of(tag), base, options)


def test_it_answers_as_1_7_does(classes):
    with serving(classes, "1.7-1") as endpoint:
        ask = endpoint.ready().invoke
        line = ask("1,2,3,", "text/csv").body
        chances = list(map(float, line.split(b",")))
        for request in (("1,2,3,nan", "csv"), ("0:1 1:2 2:3", "libsvm"), ("0:1 1:2 2:3", None)):
            assert ask(*request).body == line
        listed = json.dumps({"predictions": [{"score": chances}]})
        assert ask("1,2,3,", "text/csv", "application/json").body.decode() == listed
        assert len(ask("0,1,2,3\n,,,\n1,1,1,1", "text/csv").body.splitlines()) == 3
        assert ask("1,2,3,4", "text/csv", "application/jsonlines").status == 406
        assert "not a number" in ask("a,b,c,d\n1,2,3,4", "text/csv").error(400)
        assert "4 features" in ask("1:1 4:1", "text/libsvm").error(400)
    with serving(classes, "1.7-1", SAGEMAKER_BATCH="true") as endpoint:
        for request in (("1,2,3,", "text/csv"), ("0:1 1:2 2:3", "application/octet-stream")):
            for accept in (None, "application/json", "application/jsonlines"):
                assert endpoint.ready().invoke(*request, accept).body.decode() == f"{chances}\n"


def test_it_answers_as_1_0_does(classes):
    with serving(classes, "1.0-1") as endpoint:
        reply = endpoint.ready().invoke("1:1 4:7\n1:1", "text/libsvm", "application/json")
    assert reply.headers["Content-Type"].startswith("text/csv")
    first, second = json.loads(b"[%b]" % reply.body)
    assert first == second


SCRIPT = """
import json, os, pickle
import xgboost
from sagemaker_containers import entry_point
from sagemaker_xgboost_container import distributed, encoder
from sagemaker_xgboost_container.data_utils import get_dmatrix

def save(rows, is_master):
    model = xgboost.train({"eta": 1, "lambda": 0}, rows, 1)
    if is_master:
        with open(os.environ["SM_MODEL_DIR"] + "/xgboost-model", "wb") as file:
            pickle.dump(model, file)
        print(model.predict(asked))

entry_point._wait_hostname_resolution()
asked = encoder.libsvm_to_dmatrix("9 1:1\\n9 1:2")
rows = get_dmatrix(os.environ["SM_CHANNEL_TRAIN"], "libsvm")
hosts, host = json.loads(os.environ["SM_HOSTS"]), os.environ["SM_CURRENT_HOST"]
distributed.rabit_run(save, {"rows": rows}, True, hosts, host, update_rabit_args=True)
"""


@pytest.mark.rarely_changed
def test_a_script_has_the_helpers_that_aws_examples_use(tmp_path):
    channels = {"train": write_tree(tmp_path / "data", {"a": "3 1:1\n5 1:2\n"})}
    with LocalJob(
        row_of("1.2-1"), tmp_path, {"train.py": SCRIPT}, {}, channels, hosts=own_hosts(2)
    ) as job:
        assert job.run() == [0, 0]
        assert "[3. 5.]" in job.leader.stdout()


@pytest.mark.rarely_changed
@pytest.mark.parametrize("tag", ["1.7-1", "3.0-5"])
def test_the_debuggers_hook_saves_metrics_on_an_older_row(tmp_path, tag):
    rows = "".join(f"{2 * x + 0.5},{x}\n" for x in range(30))
    channels, saved = {"train": write_tree(tmp_path / "data", {"a": rows})}, tmp_path / "tensors"
    collections = [{"CollectionName": name} for name in ("metrics", "feature_importance")]
    config = {"LocalPath": str(saved), "CollectionConfigurations": collections}
    path = write_tree(tmp_path, {"hook.json": json.dumps(config)}) / "hook.json"
    code, runtime = CHECKOUT / "tests/sdk/scripts/xgboost", row_of(tag)
    options = {"hosts": own_hosts(2), "env": {"SMDEBUG_CONFIG_FILE_PATH": path}}
    with LocalJob(runtime, tmp_path, code, {}, channels, **options) as job:
        assert job.run() == [0, 0]
    events = b"".join(each.read_bytes() for each in saved.rglob("*.tfevents"))
    assert b"train-rmse" in events


RESUMING = """
import sys, xgboost
from sagemaker_xgboost_container import checkpointing
rows = xgboost.DMatrix([[n] for n in range(50)], [n * n for n in range(50)])
for rounds in (3, 7, 7):
    model = checkpointing.train({"params": {}, "dtrain": rows, "num_boost_round": rounds}, "saved")
    print(model.num_boosted_rounds(), *checkpointing.load_checkpoint("saved"))
print(abs(model.predict(rows) - xgboost.train({}, rows, 7).predict(rows)).max() < 0.01)
"""


@pytest.mark.parametrize("tag", ["1.7-1", "latest"])
def test_a_script_resumes_from_its_checkpoints(tmp_path, tag):
    runtime = row_of(tag)
    command = [runtime.bin / "python", "-c", RESUMING]
    printed = subprocess.check_output(command, cwd=tmp_path, env=runtime.environment, text=True)
    whole = "7 saved/xgboost-checkpoint.6 7"
    assert printed.splitlines() == ["3 saved/xgboost-checkpoint.2 3", whole, whole, "True"]
