"""Symbolic links in what a job reads and writes."""

import os

import pytest

import sagedock as api
from sagedock_contract import archives
from support.command import files_in, sagedock
from support.files import write_tree
from support.selection import sample_runners

LINKS = """
    ml=$(dirname "$SM_MODEL_DIR")
    mkdir "$ml/checkpoints/best" && echo weights >"$ml/checkpoints/best/model.pt"
    cd "$SM_MODEL_DIR" && echo words >vocab.txt
    ln -s "$ml/checkpoints/best/model.pt" absolute.pt
    ln -s ../checkpoints/best folder
    ln -s "$SM_MODEL_DIR/vocab.txt" within.txt
    ln -s absolute.pt chained.pt
    ln -s vocab.txt kept.txt
    ln -s "$ml" circle
    ln -s loop loop
    ln -s /nowhere broken
    mkfifo pipe
"""


@sample_runners
def test_what_links_lead_to_is_packed_with_a_warning(tmp_path, runner):
    write_tree(tmp_path, {"run.sh": LINKS})
    done = sagedock("train", "run.sh", "--name=job", "--runner", runner, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "SageMaker would not do so" in done.stderr
    assert "broken -> /nowhere" in done.stderr

    archives.unpack(tmp_path / "sagedock-jobs/job/model.tar.gz", model := tmp_path / "model")
    found = {str(p.relative_to(model)): p.read_text() for p in model.rglob("*") if p.is_file()}
    assert found == {
        **dict.fromkeys(("absolute.pt", "chained.pt", "folder/model.pt"), "weights\n"),
        **dict.fromkeys(("vocab.txt", "within.txt", "kept.txt"), "words\n"),
    }
    assert [path.name for path in model.rglob("*") if path.is_symlink()] == ["kept.txt"]


def test_the_model_folder_may_itself_be_a_link(tmp_path, pytorch_training_image):
    private = write_tree(tmp_path / "private", {"diary": "not the container's to see"})
    script = f"""
        cd /opt/ml && mkdir checkpoints/best && echo weights >checkpoints/best/model.pt
        ln -s {private}/diary checkpoints/best/absolute
        ln -s ../../../private/diary checkpoints/best/relative
        rmdir model && ln -s /opt/ml/checkpoints/best model
    """
    source = write_tree(tmp_path / "code", {"run.sh": script})
    job = api.TrainingJob(source=source, jobs_folder=tmp_path, checkpoints=tmp_path / "kept")
    result = api.train(job)
    assert files_in(result.folder.model) == {"model.pt": "weights\n"}
    assert (tmp_path / "kept/best/model.pt").exists()


def test_a_channels_links_arrive(tmp_path, runner):
    write_tree(tmp_path, {"data/own": "1", "store/blob": "2", "store/folder/deep": "3"})
    (tmp_path / "data/file").symlink_to(tmp_path / "store/blob")
    (tmp_path / "data/folder").symlink_to("../store/folder")
    script = 'cd "$SM_CHANNEL_TRAIN" && cat own file folder/deep >"$SM_MODEL_DIR/seen"'
    source = write_tree(tmp_path / "code", {"run.sh": script})
    job = api.TrainingJob(
        source=source, channels={"train": tmp_path / "data"}, jobs_folder=tmp_path, runner=runner
    )
    assert files_in(api.train(job).folder.model) == {"seen": "123"}
    assert sorted(os.listdir(tmp_path / "store")) == ["blob", "folder"]


def test_a_jobs_model_and_output_can_be_channels(tmp_path, runtime):
    first = 'echo m >"$SM_MODEL_DIR/weights"; echo o >"$SM_OUTPUT_DATA_DIR/rows"'
    second = 'cat "$SM_CHANNEL_BASE/weights" "$SM_CHANNEL_TRAIN/rows" >"$SM_MODEL_DIR/seen"'
    write_tree(tmp_path, {"first.sh": first, "second.sh": second})
    common = {"jobs_folder": tmp_path / "jobs", "runner": "process"}
    api.train(api.TrainingJob(source=tmp_path / "first.sh", name="first", **common))

    channels = {"base": "first:model", "train": f"{tmp_path}/jobs/first:output"}
    result = api.train(api.TrainingJob(source=tmp_path / "second.sh", channels=channels, **common))
    assert files_in(result.folder.model) == {"seen": "m\no\n"}
    with pytest.raises(api.UserError, match="There is no job frist"):
        api.train(api.TrainingJob(channels={"base": "frist:model"}, **common))
