"""`sagedock check` loading deliberately broken artifacts and code folders."""

import json
import subprocess

import pytest

from support.checks import assert_row, checked, packed
from support.command import sagedock
from support.files import write_tree
from support.hosting import write_archive
from support.packages import wheel
from support.selection import sample_runners

DOUBLER = "def model_fn(model_dir):\n    return lambda rows: rows * 2\n"
NO_INDEX = ("-e", "PIP_NO_INDEX=1")


@pytest.fixture
def check(runtime):
    return lambda *arguments: checked(*arguments, "--runner=process")


@sample_runners
@pytest.mark.slow
def test_a_sound_artifact_passes_and_answers_its_sample(runner, tmp_path):
    artifact = packed(
        tmp_path,
        {
            "code/inference.py": f"import tiny\n{DOUBLER}",
            "code/requirements.txt": "\ufefftiny\r\n",
            **wheel("code/wheels", "tiny", "1.0"),
        },
    )
    sample = write_tree(tmp_path, {"rows.csv": "1,2\n"}) / "rows.csv"
    rows = checked(artifact, f"--sample={sample}", f"--runner={runner}")
    assert list(rows) == [
        *("archive", "layout", "requirements", "handler", "imports", "load", "workers", "request")
    ]
    assert all(row.startswith("pass") for row in rows.values()), rows
    assert_row(rows["requirements"], "pass", "tiny 1.0")
    assert_row(rows["handler"], "pass", "code/inference.py defines model_fn")
    assert json.loads(rows["request"].partition("application/json: ")[2]) == [[2, 4]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "row", "phrases"),
    [
        pytest.param(
            {"weights.bin": "x"}, "handler", ["no code/inference.py", "model_fn"], id="no handler"
        ),
        pytest.param(
            {"code/serve.py": DOUBLER},
            "handler",
            ["code/serve.py are unused", "SAGEMAKER_PROGRAM=serve.py"],
            id="misnamed handler",
        ),
        pytest.param(
            {"code/inference.py": "x = 1\ndef model_fn(model_dir)\n"},
            "handler",
            ["SyntaxError", "inference.py, line 2"],
            id="syntax",
        ),
        pytest.param(
            {"code/inference.py": f"import os\nos.environ['SM_CHANNEL_TRAIN']\n{DOUBLER}"},
            "handler",
            ["code/inference.py:2: KeyError", "__main__"],
            id="trains on import",
        ),
        pytest.param(
            {"code/inference.py": f"{DOUBLER}def input_fn(body):\n    pass\n"},
            "handler",
            ["input_fn(body, content_type)"],
            id="signature",
        ),
        pytest.param(
            {"code/inference.py": "def model_fn(folder):\n    open(folder + '/net.pth')\n"},
            "load",
            ["code/inference.py:2: FileNotFoundError", "net.pth"],
            id="no weights",
        ),
        pytest.param(
            {"code/inference.py": "import os\ndef model_fn(folder):\n    os.kill(os.getpid(), 9)"},
            "load",
            ["was killed", "memory"],
            id="killed",
        ),
        pytest.param(
            {"code/inference.py": DOUBLER, "code/requirements.txt": "no-such-thing==1.0\n"},
            "requirements",
            ["Cannot install no-such-thing==1.0", "Correct requirements.txt"],
            id="requirements",
        ),
    ],
)
def test_a_fault_fails_its_own_check_and_no_other(check, tmp_path, files, row, phrases):
    rows = check(packed(tmp_path, files), *NO_INDEX, "--data=[[1]]")
    assert_row(rows[row], "fail", *phrases)
    assert [name for name, text in rows.items() if text.startswith("fail")] == [row]
    assert_row(rows["request"], "skip")


@pytest.mark.slow
def test_one_run_shows_every_missing_import_and_the_faults_around_them(check, tmp_path):
    handler = """
        from typing import TYPE_CHECKING
        try:
            import optional_one
        except ImportError:
            pass
        if TYPE_CHECKING:
            import for_types

        def model_fn(model_dir):
            return None

        def predict_fn(data, model):
            from helpers import steps
            import sagemaker

        def train():
            import for_plots

        if __name__ == "__main__":
            import for_training
    """
    files = {
        "top/code/inference.py": handler,
        "top/code/helpers/__init__.py": "",
        "top/code/helpers/steps.py": "from . import deeper",
        "top/code/helpers/deeper.py": "import numpy, deep_one.part\nfrom . import steps",
        "top/code/unused.py": "import never_reached",
        "top/requirements.txt": "sagemaker",
    }
    rows = check(packed(tmp_path, files), "--data=[[1]]")
    assert_row(rows["layout"], "fail", "top/")
    assert_row(rows["requirements"], "warn", "Move it into code/")
    sdk, deep, plots = rows["imports"].splitlines()
    assert_row(sdk, "fail", "code/inference.py:14 imports sagemaker", "Add `sagemaker` to")
    assert_row(deep, "fail", "code/helpers/deeper.py:1 imports deep_one", "requirements.txt")
    assert_row(plots, "warn", "for_plots")
    assert_row(rows["request"], "fail", "500", "deep_one")


@pytest.mark.slow
def test_a_code_folder_is_checked_alone_or_with_its_artifact(check, tmp_path):
    script = """
        def model_fn(model_dir):
            factor = int(open(model_dir + "/own/factor.txt").read())
            return lambda rows: rows * factor
    """
    code = write_tree(tmp_path / "src", {"train.py": script})
    program = ("-e", "SAGEMAKER_PROGRAM=train.py")

    alone = check(code, *program)
    assert_row(alone["handler"], "pass", "train.py defines model_fn")
    assert_row(alone["load"], "skip", "--code")

    artifact = packed(tmp_path, {"own/factor.txt": "3"})
    both = check(artifact, f"--code={code}", *program, "--data=2", "--accept=text/csv")
    assert_row(both["layout"], "warn", "own/")
    assert_row(both["request"], "pass", "text/csv: 6")
    assert [path.name for path in code.iterdir()] == ["train.py"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "phrase"),
    [
        ("def modelfn(model_dir):\n    pass\n", "defines no hook"),
        ("def model_fn():\n    pass\n", "model_fn(model_dir)"),
        (f"import absent_one\n{DOUBLER}", "absent_one beside the script"),
    ],
)
def test_a_code_folder_needs_no_model_to_fail(check, tmp_path, script, phrase):
    assert_row(check(write_tree(tmp_path, {"inference.py": script}))["handler"], "fail", phrase)


@pytest.mark.slow
def test_a_load_that_never_ends_fails_at_the_timeout(check, tmp_path):
    files = {"code/inference.py": "import time\ndef model_fn(model_dir):\n    time.sleep(9999)"}
    rows = check(packed(tmp_path, files), "--startup-timeout=1")
    assert any("fail: It had not finished after 1 s" in row for row in rows.values())


def test_a_handler_that_writes_beside_its_model_fails(pytorch_inference_image, tmp_path):
    handler = "def model_fn(model_dir):\n    open(model_dir + '/cache', 'w')\n"
    rows = checked(packed(tmp_path, {"code/inference.py": handler}))
    assert_row(rows["load"], "fail", "read-only on SageMaker", "/tmp")


def test_a_saved_model_is_loaded_in_the_tensorflow_image(image_of, tmp_path):
    save = (
        "import tensorflow as tf; m = tf.Module();"
        "m.f = tf.function(lambda x: x + 1, input_signature=[tf.TensorSpec([None])]);"
        "tf.saved_model.save(m, '/tmp/m', signatures=m.f)"
    )
    image = image_of("tensorflow", "inference")
    script = f'python -c "{save}" >&2 && tar -czf - -C /tmp/m .'
    command = ["docker", "run", "--rm", "--network=none", image, "sh", "-c", script]
    (tmp_path / "model.tar.gz").write_bytes(subprocess.check_output(command))
    rows = checked(tmp_path / "model.tar.gz", '--data={"instances": [1]}')
    assert_row(rows["saved-model"], "fail", "AWS's TensorFlow image")
    assert_row(rows["load"], "pass")
    assert json.loads(rows["request"].partition("application/json: ")[2]) == {"predictions": [2]}


def test_tensorflow_serving_hooks_are_checked_with_no_model(image_of, tmp_path):
    image_of("tensorflow", "inference")
    script = "def handler(data, context):\n    import tensorflow_serving\n"
    rows = checked(write_tree(tmp_path, {"inference.py": script}), "--framework=tensorflow")
    assert_row(rows["handler"], "pass", "defines handler")
    assert_row(rows["imports"], "fail", "context.rest_uri")
    assert_row(rows["load"], "skip")


@pytest.mark.slow
def test_workers_that_do_not_load_and_settings_that_do_nothing_are_warned_of(check, tmp_path):
    script = f"""
        import os
        def model_fn(model_dir):
            os.mkdir("{tmp_path}/" + str(min(len(os.listdir("{tmp_path}")), 3)))
            return lambda rows: rows
    """
    settings = ("-e", "SAGEMAKER_MODEL_SERVER_WORKERS=2", "-e", "TS_JOB_QUEUE_SIZE=1")
    rows = check(packed(tmp_path, {"code/inference.py": script}), *settings)
    assert_row(rows["workers"], "warn", "Only 1 of 2 loaded")
    assert_row(rows["settings"], "warn", "TS_JOB_QUEUE_SIZE")


@pytest.mark.slow
def test_requirements_from_an_index_are_warned_of_but_not_the_images_own(check, tmp_path):
    index = wheel(".", "tiny", "1.0", requires=["base"]) | wheel(".", "base", "1.0")
    links = write_tree(tmp_path / "index", index)
    # At the top, and beside a wheel that is used and one that is too old.
    files = {"inference.py": DOUBLER, "code/x": "", "requirements.txt": "numpy\nTiny>=1\nown\n"}
    files |= wheel("wheels", "own", "1.0") | wheel("wheels", "tiny", "0.9")
    rows = check(packed(tmp_path, files), *NO_INDEX, "-e", f"PIP_FIND_LINKS={links}")
    installed, unpinned, fetched = rows["requirements"].splitlines()
    assert_row(installed, "pass", "tiny 1.0")
    assert_row(unpinned, "warn", "given for tiny, so")
    assert_row(fetched, "warn", "fetches tiny, base from", "pack --wheels", "build --requirements")


@pytest.mark.slow
def test_each_model_of_a_store_is_checked(runtime, tmp_path):
    write_archive(tmp_path / "team/good.tar.gz", {"code/inference.py": DOUBLER})
    write_tree(tmp_path, {"cut.tar.gz": b"\x1f\x8b", "client.py": ""})
    done = sagedock("check", tmp_path, "--runner=process", "--json", "--data=[[1]]")
    found = {(f["subject"], f["check"], f["status"]) for f in json.loads(done.stdout)["findings"]}
    assert {row for row in found if row[2] != "pass"} == {
        (f"{tmp_path}/cut.tar.gz", "archive", "fail")
    }
    assert ((f"{tmp_path}/team/good.tar.gz", "request", "pass") in found, done.returncode) == (
        True,
        1,
    )
