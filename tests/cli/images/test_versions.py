"""Which row stands in for a version, and which a job's model is served on."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock import TrainingJob, UserError
from sagedock.images.catalogue import Image, frameworks, rows
from sagedock.images.versions import nearest_row, stand_in
from sagedock.platform.artifacts import ModelOptions
from sagedock.storage.job_folder import JobFolder, JobResult
from sagedock_contract.aws_images import AwsImage
from sagedock_contract.rows import read_rows, version_key

HUGGING_FACE = "huggingface-pytorch-training"


@pytest.mark.parametrize(
    ("framework", "version", "tag", "asked"),
    [
        ("pytorch", "1.8.1", "1.13-cpu", "pytorch-training:1.8.1"),
        ("pytorch", "1.13.1-gpu-py39", "1.13-cpu", "pytorch-training:1.13.1-gpu-py39"),
        ("pytorch", "2.0", "2.1-cpu", "pytorch-training:2.0"),
        ("pytorch", " 2.2.0 ", "2.6-cpu", "pytorch-training:2.2.0"),
        ("pytorch", "2.10", "cpu", "pytorch-training:2.10"),
        ("huggingface", "4.37", "4.37-cpu", f"{HUGGING_FACE}:4.37"),
        *(
            ("huggingface", tag, row, f"{HUGGING_FACE}:{tag}")
            for tag, row in {
                "1.7-transformers4.6-gpu-py36": "4.26-cpu",
                "2.0.0-transformers4.28.1-gpu-py310-cu118-ubuntu20.04": "4.37-cpu",
                "2.1.0-transformers4.37.0-cpu-py310-ubuntu22.04": "4.37-cpu",
                "2.5.1-transformers4.49.0-gpu-py311-cu124-ubuntu22.04-v2.1": "4.49-cpu",
                "2.6.0-transformers5.5.3-cpu-py312-ubuntu22.04": "cpu",
            }.items()
        ),
        ("tensorflow", "1.15.2", "2.14-cpu", "tensorflow-training:1.15.2"),
        ("tensorflow", "2.16", "cpu", "tensorflow-training:2.16"),
        ("chainer", "5.0.0", "cpu", "sagemaker-chainer:5.0.0"),
        ("tabular", "0.23-1", "1.0-cpu", "sagemaker-scikit-learn:0.23-1"),
        ("tabular", "1.4-2-cpu-py3", "1.4-cpu", "sagemaker-scikit-learn:1.4-2-cpu-py3"),
        ("tabular", "1.2", "1.2-cpu", "sagemaker-scikit-learn:1.2"),
        ("tabular", "1.10", "cpu", "sagemaker-scikit-learn:1.10"),
        ("tabular", "1.7-1", "1.0-cpu", "sagemaker-xgboost:1.7-1"),
        ("tabular", "1.7.4", "1.0-cpu", "sagemaker-xgboost:1.7.4"),
        ("tabular", "3.4.1", "cpu", "sagemaker-xgboost:3.4.1"),
        ("tabular", "1.2.1", "1.2-cpu", "sagemaker-scikit-learn:1.2.1"),
        ("tabular", "xgboost:1.7-1", "1.0-cpu", "sagemaker-xgboost:1.7-1"),
        ("tabular", "xgboost:2.0", "1.4-cpu", "sagemaker-xgboost:2.0"),
        ("tabular", "scikit-learn:1.3.2", "1.4-cpu", "sagemaker-scikit-learn:1.3.2"),
        ("tabular", "1.2-2", "1.0-cpu", "sagemaker-xgboost:1.2-2"),
        ("tabular", "3.0-5", "1.4-cpu", "sagemaker-xgboost:3.0-5"),
        # Both repositories have these.
        ("tabular", "1.2-1", "1.2-cpu", "1.2-1"),
        ("tabular", "1.0-1", "1.0-cpu", "1.0-1"),
        ("tabular", "sagemaker-xgboost:1.2-1", "1.0-cpu", "sagemaker-xgboost:1.2-1"),
        ("tabular", "xgboost:latest", "1.0-cpu", "xgboost:latest"),
    ],
)
def test_a_version_chooses_the_nearest_row(framework, version, tag, asked):
    job = TrainingJob(framework=framework, framework_version=version)
    assert job.image_name == f"sagedock/{framework}-training:{tag}"
    assert job.environment_for("training")["SAGEDOCK_AWS_IMAGE"] == asked
    assert str(AwsImage.parse(asked)) == asked


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"framework_version": "9.9"}, "1.13, 2.0"),
        ({"framework_version": "newest"}, "1.13, 2.0"),
        ({"framework_version": "2"}, "1.13, 2.0"),
        ({"framework_version": "1.7-1"}, "another `framework`"),
        ({"framework_version": 2.10}, "as text"),
        ({"framework": "tabular", "framework_version": "1.6-1"}, "1.5-1, 1.7-1"),
        ({"framework": "tabular", "framework_version": "1.5.2"}, "scikit-learn:1.5.2 or xgboost:"),
        ({"framework": "tabular", "framework_version": "sagemaker-xgboost:foo"}, "No tabular"),
        ({"framework": "huggingface", "framework_version": "2.9-transformers9.0"}, "4.37, 4.46"),
        ({"framework_version": "huggingface-tensorflow-training:2.6-transformers4.17"}, "PyTorch"),
        ({"framework_version": "huggingface-pytorch-tgi-inference:2.1.1-tgi1.4.0"}, "of its own"),
        ({"framework_version": "tei-cpu:2.0.1-tei1.2.3"}, "of its own"),
        ({"framework_version": "1.13", "gpus": "all"}, "no gpu image.*2.10"),
        ({"framework_version": "1.13", "image": "mine"}, "that or `image`"),
    ],
)
def test_a_version_that_no_row_serves_is_refused(options, words):
    with pytest.raises(UserError, match=words):
        assert TrainingJob(**options).image_name


@given(st.sampled_from(frameworks()), st.text("0123456789.-:cpu x", max_size=12))
def test_any_text_gives_an_image_or_a_refusal(framework, version):
    try:
        chosen = stand_in(framework, "training", "cpu", version)
    except UserError:
        return
    assert Image.named(chosen.image.name) == chosen.image


@pytest.mark.parametrize("row", rows(), ids=lambda row: f"{row.framework}:{row.tag}")
def test_a_row_is_chosen_by_its_version_and_by_each_tag_that_it_serves(row):
    assert stand_in(row.framework, "training", row.device, row.version).image.row == row
    image = Image.of(row, "training")
    held = image.locked_version(next(iter(row.facts["aws-repositories"].values())))
    assert version_key(held)[:2] == version_key(row.version)
    assert image.locked_version("python").startswith(f"{row.python}.")
    for repository, library in row.facts["aws-repositories"].items():
        for tag in row.serves.get(library, ()) if repository != "xgboost" else ():
            assert nearest_row(row.framework, AwsImage(repository, tag)) == row


@pytest.mark.parametrize(
    ("version", "legacy"), [(None, None), ("2.14", None), ("2.15", None), ("2.16.2", "0")]
)
def test_keras_3_begins_with_the_tag_2_16(version, legacy):
    job = TrainingJob(framework="tensorflow", framework_version=version)
    assert job.environment_for("training").get("TF_USE_LEGACY_KERAS") == legacy
    own = {"TF_USE_LEGACY_KERAS": "1"}
    job = TrainingJob(framework="tensorflow", framework_version=version, environment=own)
    assert job.environment_for("training").items() >= own.items()


def test_a_row_replaces_and_drops_what_it_inherits():
    current = {"version": "2", "conda": ["a ==2", "b"], "serves": {}, "environment": {"X": "1"}}
    older = {"extends": "cpu", "version": "1", "conda": ["a ==1.5"], "without": ["b", "X"]}
    framework = {"pypi": {"c": "c"}, "rows": {"cpu": current, "1-cpu": older}}
    matrix = {"common": {"python": "3.12"}, "pythons": {}, "years": {}}
    first, second = read_rows(matrix | {"frameworks": {"f": framework}})
    assert (first.requirements, second.requirements) == (["a ==2", "b", "c"], ["a ==1.5", "c"])
    assert (second.device, second.python, second.pin("a")) == ("cpu", "3.12", "1.5")
    assert (second.facts["environment"], "serves" in second.facts) == ({}, False)


def test_a_row_may_extend_one_of_another_framework():
    first = {"title": "F", "rows": {"cpu": {"version": "2", "pypi": {"a": "a"}, "budget": {}}}}
    own = {"cpu": {"extends": "f:cpu", "version": "9"}, "8-cpu": {"extends": "cpu", "version": "8"}}
    second = {"title": "G", "pypi": {"b": "b"}, "rows": own}
    matrix = {"common": {}, "pythons": {}, "years": {}, "frameworks": {"f": first, "g": second}}
    base, *extending = read_rows(matrix)
    assert (base.base, base.frameworks, base.requirements) == (None, ["f"], ["a"])
    for row in extending:
        assert (row.base, row.frameworks, row.requirements) == (base, ["g", "f"], ["a", "b"])
        assert (row.facts["title"], "budget" in row.facts) == ("G", False)


def record(image, row=None, aws_image=None):
    fields = {"image": f"sagedock/{image}", "runner": "process", "row": row, "aws_image": aws_image}
    return JobResult(JobFolder("."), "Completed", "", {}, {}, **fields)


OLD = record("tabular-training:1.0-cpu", "1.0", "sagemaker-xgboost:1.5-1")


@pytest.mark.parametrize(
    ("job", "options", "image", "variables"),
    [
        (OLD, {}, "tabular-inference:1.0-cpu", {"SAGEDOCK_AWS_IMAGE": OLD.aws_image}),
        (OLD, {"framework": "tabular"}, "tabular-inference:1.0-cpu", None),
        (OLD, {"framework": "pytorch"}, "pytorch-inference:cpu", {}),
        (OLD, {"framework_version": "1.4-2"}, "tabular-inference:1.4-cpu", None),
        (record("tabular-training:cpu"), {}, "tabular-inference:cpu", {}),
        (record("pytorch-training:gpu", "2.10"), {}, "pytorch-inference:cpu", {}),
        (record("huggingface-training:4.37-cpu", "4.37"), {}, "huggingface-inference:4.37-cpu", {}),
        # That row was the current one when the job ran.
        (record("pytorch-training:cpu", "2.6"), {}, "pytorch-inference:2.6-cpu", {}),
        (
            record("tensorflow-training:cpu", "2.21", "tensorflow-training:2.19"),
            {},
            "tensorflow-inference:cpu",
            {"SAGEDOCK_AWS_IMAGE": "tensorflow-training:2.19", "TF_USE_LEGACY_KERAS": "0"},
        ),
    ],
)
def test_a_model_follows_its_jobs_row(job, options, image, variables):
    followed = ModelOptions(**options).following(job)
    assert followed.image_for("inference") == f"sagedock/{image}"
    assert variables is None or followed.environment_for("inference") == variables


def test_an_older_job_is_not_moved_to_a_gpu_row_unasked():
    with pytest.raises(UserError, match="no gpu image"):
        ModelOptions(gpus=1).following(record("pytorch-training:1.13-cpu", "1.13"))
