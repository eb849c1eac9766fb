"""XGBoost's algorithm mode, from its channels to its answers."""

import json
import pickletools
import re
import subprocess
import tarfile
import textwrap
from pathlib import Path

import numpy as np
import pytest

import sagedock
from sagedock.images.prefix import ensure_prefix
from support.files import write_tree
from support.waiting import wait_until

pytestmark = pytest.mark.slow

PARAMETERS = {"objective": "binary:logistic", "max_depth": 3, "eta": 0.3, "subsample": 0.8}
CLASSES = PARAMETERS | {"objective": "multi:softprob", "num_class": 3}
DIRECTLY = f"""
    import json, numpy, pandas, xgboost
    from sklearn.datasets import dump_svmlight_file, load_breast_cancer, load_wine
    from sklearn.metrics import f1_score

    features, labels = load_breast_cancer(return_X_y=True)
    features += 1  # since LIBSVM leaves out zeros, which XGBoost then takes for missing
    rows = pandas.DataFrame(numpy.column_stack([labels, features])).rename(columns=str)
    for name, part in (("train", rows[:400]), ("validation", rows[400:])):
        part.to_csv(f"{{name}}.csv", header=False, index=False)
        dump_svmlight_file(part.values[:, 1:], part["0"], f"{{name}}.libsvm")
    named = rows.add_prefix("x")
    named[:400].to_parquet("train.parquet", index=True)
    named.iloc[400:, ::-1].to_parquet("validation.parquet", index=True)
    named.iloc[400:, :0:-1].to_csv("reversed.csv", index=False)
    rows.iloc[400:, 1:].to_csv("request.csv", header=False, index=False)
    model = xgboost.train({PARAMETERS}, xgboost.DMatrix(features[:400], labels[:400]), 12)
    scores = model.predict(xgboost.DMatrix(features[400:]))
    f1 = f1_score(labels[400:], scores > 0.5, average="macro")

    features, labels = load_wine(return_X_y=True)
    weights = 1 + numpy.arange(len(labels)) % 3
    numpy.savetxt("wine.csv", numpy.column_stack([labels, weights, features]), delimiter=",")
    numpy.savetxt("wines.csv", features[::40], delimiter=",")
    wines = xgboost.DMatrix(features, labels, weight=weights)
    asked = xgboost.DMatrix(features[::40])
    chances = [xgboost.train({CLASSES}, wines, n).predict(asked).tolist() for n in (1, 3)]
    print(json.dumps({{"scores": scores.tolist(), "f1": f1, "chances": chances}}))
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("cancer")


@pytest.fixture(scope="module")
def direct(data):
    """What XGBoost gives when it is called directly. This also writes the files."""
    prefix = ensure_prefix("tabular")
    command = [prefix.bin / "python", "-c", textwrap.dedent(DIRECTLY)]
    return json.loads(subprocess.check_output(command, cwd=data, env=prefix.environment))


@pytest.fixture
def train(data, direct, tmp_path):
    def run(kind="csv", expected="Completed", given=(), **options):
        channels = {name: data / f"{name}.{kind}" for name in ("train", "validation")}
        defaults = {"runner": "process", "channels": channels, "jobs_folder": tmp_path / "jobs"}
        job = sagedock.TrainingJob(
            framework="tabular",
            hyperparameters=PARAMETERS | {"num_round": 12} | dict(given),
            **defaults | options,
        )
        result = sagedock.train(job)
        assert result.status == expected, result.reason
        return result

    return run


def model_of(result):
    with tarfile.open(result.folder.model) as archive:
        assert archive.getnames() == ["xgboost-model"]
        return archive.extractfile("xgboost-model").read()


def rounds_of(result):
    return re.findall(r"(?m)^(?:\S+ +\| )?\[(\d+)\]\t(.*)", result.folder.log.read_text())


def test_each_format_trains_the_model_that_xgboost_does(train, data, direct):
    first, csv, libsvm = (train(kind, given={"eval_metric": "auc,f1"}) for kind in FORMATS)
    assert model_of(csv) == model_of(libsvm)
    # The columns of validation.parquet are reversed.
    assert rounds_of(first) == rounds_of(csv)
    number, line = rounds_of(first)[-1]
    names, values = zip(*(each.split(":") for each in line.split("\t")), strict=True)
    assert (number, *names) == ("11", "train-auc", "train-f1", "validation-auc", "validation-f1")
    assert float(values[-1]) == pytest.approx(direct["f1"], abs=1e-5)

    rows, scores = (data / "request.csv").read_bytes(), direct["scores"]
    with sagedock.Endpoint(first.folder.path, runner="process") as endpoint:

        def ask(body, content_type="text/csv", accept=None):
            return endpoint.invoke(body, content_type=content_type, accept=accept)

        assert list(map(float, ask(rows).body.splitlines())) == scores
        assert ask((data / "validation.libsvm").read_bytes(), "text/libsvm").body == ask(rows).body
        assert ask((data / "reversed.csv").read_bytes()).body == ask(rows).body
        assert float(ask("1," * 29).body) == float(ask("1," * 29 + "nan").body)
        listed = ask(rows, accept="application/json").json()["predictions"]
        assert listed == [{"score": each} for each in scores]
        refusals = (ask(""), ask("[[1]]", "application/json"), ask(rows, accept="a/b"), ask("1,2"))
        assert [each.status for each in refusals] == [204, 415, 406, 400]
        assert b"30 features" in refusals[-1].body


FORMATS = ("parquet", "csv", "libsvm")


def test_the_version_that_was_asked_for_decides_the_formats(train, data, direct, tmp_path):
    old = {"environment": {"SAGEDOCK_AWS_IMAGE": "sagemaker-xgboost:1.2-1"}}
    current_defaults = {"tree_method": "hist", "base_score": 227 / 400}  # the labels' mean
    pickled, native = train("libsvm", given=current_defaults, **old), train("libsvm")
    assert "Booster" in [argument for _, argument, _ in pickletools.genops(model_of(pickled))]
    rows, one_line = (data / "request.csv").read_bytes(), ",".join(map(str, direct["scores"]))
    with sagedock.Endpoint(pickled.folder.path, runner="process", **old) as endpoint:
        assert endpoint.invoke(rows, content_type="text/csv").body.decode() == one_line
    with sagedock.Endpoint(tmp_path / "jobs", runner="process", framework="tabular") as endpoint:
        for job in (pickled, native):
            target = {"content_type": "text/csv", "model": f"{job.folder.path.name}/model.tar.gz"}
            assert endpoint.invoke(rows, **target).body.decode() == one_line
            listed = endpoint.invoke(rows, accept="application/json", **target).json()
            assert listed == direct["scores"]


def test_weighted_classes_alone_and_in_an_ensemble(train, data, direct, tmp_path):
    given = CLASSES | {"csv_weights": 1, "eval_metric": "accuracy"}
    channels = {"train": data / "wine.csv"}
    jobs = [train(given=given | {"num_round": n}, channels=channels) for n in (1, 3)]
    assert float(rounds_of(jobs[1])[-1][1].rpartition(":")[2]) > 0.95
    both = write_tree(tmp_path / "both", {"a": model_of(jobs[0]), "b": model_of(jobs[1])})
    mean = np.mean(direct["chances"], axis=0)
    for ensemble, expected in (("true", mean), ("false", direct["chances"][0])):
        variables = {"SAGEMAKER_INFERENCE_ENSEMBLE": ensemble}
        options = {"runner": "process", "framework": "tabular", "environment": variables}
        with sagedock.Endpoint(both, **options) as endpoint:
            rows = (data / "wines.csv").read_bytes()
            reply = endpoint.invoke(rows, content_type="text/csv", accept="application/json")
        assert np.allclose([each["score"] for each in reply.json()["predictions"]], expected)


@pytest.mark.parametrize("saves", [True, False])
def test_a_stopped_job_saves_its_model_only_if_asked(data, direct, tmp_path, saves):
    job = sagedock.TrainingJob(
        framework="tabular",
        runner="process",
        jobs_folder=tmp_path,
        channels={"train": data / "train.csv"},
        hyperparameters={"num_round": 10**7, "save_model_on_termination": saves},
    )
    with sagedock.start_training(job) as handle:
        wait_until(
            lambda: b"[1]\t" in b"".join(map(Path.read_bytes, tmp_path.glob("*/train.log"))),
            "a round",
        )
        handle.stop()
        result = handle.wait()
    with tarfile.open(result.folder.model) as archive:
        assert (result.status, archive.getnames()) == ("Stopped", ["xgboost-model"] * saves)


def test_it_stops_early_and_resumes(train, tmp_path):
    given = {"num_round": 500, "early_stopping_rounds": 3, "eval_metric": "auc,logloss"}
    losses = [float(line.rpartition(":")[2]) for _, line in rounds_of(train(given=given))]
    assert len(losses) == np.argmin(losses) + 4 < 500

    kept, given = {"checkpoints": tmp_path / "kept"}, {"subsample": 1}
    train(given=given | {"num_round": 5}, **kept)
    assert rounds_of(train(given=given, **kept)) == rounds_of(train(given=given))[5:]


@pytest.mark.rarely_changed
def test_hosts_share_the_work_and_one_may_have_no_rows(train, data, image_of, tmp_path):
    image_of("tabular", "training")
    lines = (data / "train.csv").read_text().splitlines(keepends=True)
    ordered = sorted(lines)  # by label, so that neither half could learn alone
    halves = {"a.csv": "".join(ordered[:173]), "b.csv": "".join(ordered[173:]), "c.csv": ""}
    channels = {"train": write_tree(tmp_path / "halves", halves)}
    channels["validation"] = data / "validation.csv"
    result = train(
        given={"eval_metric": "accuracy"},
        runner="docker",
        hosts=3,
        shard=["train"],
        channels=channels,
    )
    assert len(rounds_of(result)) == 12
    assert float(rounds_of(result)[-1][1].rpartition(":")[2]) > 0.9
    assert "algo-3 has no training data" in result.folder.log.read_text()
    assert model_of(result)


@pytest.mark.parametrize(
    ("given", "rows", "message"),
    [
        ({"max_dept": 3}, "1,2\n", "Did you mean max_depth?"),
        ({"eta": "fast"}, "1,2\n", "eta"),
        ({}, "label,size,age\n1,2,3\n", "first row is a header"),
        ({}, "1,2\n,3\n", "record 2 has no label"),
        ({}, "1,2\n0,(7)\n", "line 2, column 2: '(7)'"),
        ({}, "1,2\n7,3\n", "logistic"),
    ],
)
def test_a_mistake_is_named(train, tmp_path, given, rows, message):
    channels = {"train": write_tree(tmp_path / "rows", {"a.csv": rows})}
    reason = train(expected="Failed", given=given, channels=channels).reason
    assert message in reason.splitlines()[0]
    assert "Traceback" not in reason


def test_a_trailing_separator_is_pointed_out(train, tmp_path):
    result = train(channels={"train": write_tree(tmp_path / "rows", {"a.csv": "1, 2, \n0, , \n"})})
    assert "a.csv ends with ','" in result.folder.log.read_text()


def test_a_spreadsheets_csv_reads_like_a_clean_one(train, data, tmp_path):
    text = (data / "train.csv").read_text().replace(",", ";").replace("\n", "\r\n")
    files = {"train.csv": f"{text}{';' * 30}\r\n\r\n".encode("utf-8-sig"), "_SUCCESS": "x"}
    messy = train(channels={"train": write_tree(tmp_path / "messy", files)})
    assert model_of(messy) == model_of(train())
