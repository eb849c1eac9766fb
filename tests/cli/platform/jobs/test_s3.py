"""Jobs whose inputs and outputs are on S3."""

import io
import json
import shutil
import subprocess
import sys
import tarfile

import boto3
import pytest

import sagedock as api
from sagedock.storage import s3
from sagedock_contract import aws
from support.command import SAGEDOCK, sagedock
from support.files import write_tree
from support.waiting import wait_until

SCRIPT = b"""
import json, os, pathlib
model = pathlib.Path(os.environ["SM_MODEL_DIR"])
data = pathlib.Path(os.environ["SM_CHANNEL_TRAIN"])
step = model.parent / "checkpoints/step"
step.write_text(str(int(step.read_text()) + 1))
files = sorted(str(path.relative_to(data)) for path in data.rglob("*.csv"))
(model / "seen.json").write_text(json.dumps(files))
"""


def test_code_data_checkpoints_and_artifact_travel_through_s3(tmp_path, runtime, bucket, capsys):
    objects = {
        "code/fit.py": SCRIPT,
        "data/": b"",
        "data/a b.csv": b"",
        "data/more/c.csv": b"",
        "data-2.csv": b"",
        "other/d.csv": b"",
        "checkpoints/step": b"41",
    }
    for key, body in objects.items():
        bucket.put_object(Key=key, Body=body)
    root = f"s3://{bucket.name}"
    job = api.TrainingJob(
        source=f"{root}/code/fit.py",
        channels={"train": f"{root}/data"},
        checkpoints=f"{root}/checkpoints/",
        upload=f"{root}/jobs",
        name="job",
        jobs_folder=tmp_path,
        runner="process",
    )
    assert api.train(job).reason == ""
    assert "so it also takes data-2.csv" in capsys.readouterr().err

    assert bucket.Object("checkpoints/step").get()["Body"].read() == b"42"
    artifact = bucket.Object("jobs/job/output/model.tar.gz").get()["Body"].read()
    with tarfile.open(fileobj=io.BytesIO(artifact)) as tar:
        assert json.load(tar.extractfile("seen.json")) == ["a b.csv", "data-2.csv", "more/c.csv"]


def test_checkpoints_are_synchronized_and_their_links_delivered_or_named(tmp_path, runtime, bucket):
    script = f"""
        cd "$SM_MODEL_DIR/../checkpoints" && rm stale
        echo weights >7.pt && ln -s 7.pt last.ckpt && ln -s {tmp_path}/private stray
        echo best >"$SM_MODEL_DIR/best" && ln -s "$SM_MODEL_DIR/best" best
        trap 'echo more >>7.pt; exit' TERM
        sleep 600 & wait
    """
    write_tree(tmp_path, {"run.sh": script, "private": "words"})
    bucket.put_object(Key="stale", Body=b"")
    job = api.TrainingJob(
        source=tmp_path / "run.sh",
        checkpoints=f"s3://{bucket.name}",
        jobs_folder=tmp_path,
        runner="process",
    )

    def stored():
        return {each.key: each.get()["Body"].read() for each in bucket.objects.all()}

    with api.start_training(job) as handle:
        wanted = ["7.pt", "best", "last.ckpt"]
        wait_until(lambda: [each.key for each in bucket.objects.all()] == wanted, "a live copy")
    assert stored() == {"best": b"best\n"} | dict.fromkeys(
        ("7.pt", "last.ckpt"), b"weights\nmore\n"
    )
    assert "stray ->" in "".join(api.JobResult.load(handle.folder.path).warnings)


@pytest.mark.rarely_changed
def test_a_checkpoint_that_keeps_growing_is_not_uploaded_at_every_turn(tmp_path, runtime, bucket):
    script = """
        cd ../checkpoints && head -c 8000000 /dev/zero >log
        for _ in $(seq 100); do echo >>log; date +%N >clock; sleep 0.2; done
    """
    write_tree(tmp_path, {"run.sh": script})
    bucket.Versioning().enable()
    options = ["--runner=process", f"--checkpoints=s3://{bucket.name}"]
    assert sagedock("train", "run.sh", *options, cwd=tmp_path).returncode == 0
    uploads = [each.key for each in bucket.object_versions.all()]
    assert uploads.count("log") < uploads.count("clock") - 1
    assert bucket.Object("log").content_length == 8_000_100


def test_deleting_the_local_checkpoints_of_a_killed_job_spares_those_in_s3(
    tmp_path, runtime, bucket
):
    write_tree(tmp_path, {"run.sh": "echo 1 >../checkpoints/step; sleep 600"})
    options = ["--name=job", "--runner=process", f"--checkpoints=s3://{bucket.name}"]
    with subprocess.Popen([*SAGEDOCK, "train", "run.sh", *options], cwd=tmp_path) as process:
        wait_until(lambda: list(bucket.objects.all()), "the checkpoint")
        process.kill()
    shutil.rmtree(tmp_path / "sagedock-jobs/job/checkpoints")
    assert sagedock("clean").returncode == 0
    assert [each.key for each in bucket.objects.all()] == ["step"]


@pytest.mark.parametrize("key", ["x" * 256, f"{'é' * 128}/part", "taken/below", "folder"])
def test_a_key_that_cannot_be_a_file_is_named(tmp_path, bucket, key):
    write_tree(tmp_path, {"taken": "", "folder/file": ""})
    bucket.put_object(Key=key, Body=b"")
    with pytest.raises(api.UserError, match=f"{key}.* cannot be a file"):
        s3.users_storage().download(f"s3://{bucket.name}", tmp_path)


def test_a_listing_goes_past_the_first_page(bucket):
    for number in range(7):
        bucket.put_object(Key=f"data/{number}", Body=b"")
    client = aws.s3_client()
    client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2)
    )
    names = [str(name) for _, name in aws.list_objects(client, f"s3://{bucket.name}/data")]
    assert names == list("0123456")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("s3://{}/nothing", "There is nothing at"),
        ("s3://{}-absent/data", "NoSuchBucket"),
        ("s3://{}/data", "cannot be a file's name"),
    ],
)
def test_a_bad_address_is_explained(tmp_path, bucket, address, message):
    bucket.put_object(Key="data/../escaped", Body=b"")
    with pytest.raises(api.UserError, match=message):
        s3.users_storage().download(address.format(bucket.name), tmp_path / "target")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    ("prefix", "names"),
    [
        ("data/train", ["a", "train-old/b", "train.csv"]),
        ("data/train/", ["a"]),
        ("data/train.csv", ["train.csv"]),
        ("data/tr", ["train-old/b", "train.csv", "train/a"]),
    ],
)
def test_a_channel_is_a_prefix_of_keys(tmp_path, bucket, prefix, names):
    for key in ("data/train/a", "data/train.csv", "data/train-old/b", "data/test/c"):
        bucket.put_object(Key=key, Body=b"")
    s3.users_storage().download(f"s3://{bucket.name}/{prefix}", tmp_path, as_prefix=True)
    found = (str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file())
    assert sorted(found) == names


def test_two_keys_never_share_a_file(tmp_path, bucket):
    for key in ("train/train.csv", "train.csv"):
        bucket.put_object(Key=key, Body=b"")
    with pytest.raises(api.UserError, match=r"would both be train\.csv"):
        s3.users_storage().download(f"s3://{bucket.name}/train", tmp_path, as_prefix=True)


def test_a_failed_upload_is_recorded_and_can_be_repeated(tmp_path, runtime, bucket):
    write_tree(tmp_path, {"train.py": "print('done')"})
    later = boto3.resource("s3").Bucket(f"{bucket.name}-later")
    train = ["train", "train.py", "--runner=process", f"--upload=s3://{later.name}/jobs"]
    assert sagedock(*train, "--name=given-up", cwd=tmp_path).returncode == 1
    assert sagedock(*train, "--name=job", cwd=tmp_path).returncode == 1
    assert sagedock("clean", "given-up", "--no-upload", cwd=tmp_path).returncode == 1
    assert api.JobResult.load(tmp_path / "sagedock-jobs/given-up").status == "Completed"
    failed = api.JobResult.load(tmp_path / "sagedock-jobs/job")
    assert failed.status == "Failed"
    assert "NoSuchBucket" in failed.reason
    assert f"The model is in {failed.folder.model}" in failed.reason

    later.create()
    assert sagedock("clean").returncode == 0
    assert api.JobResult.load(failed.folder.path).status == "Completed"
    keys = [entry.key for entry in later.objects.all()]
    assert keys == ["jobs/job/output/model.tar.gz", "jobs/job/output/output.tar.gz"]


def test_a_job_is_uploaded_though_its_program_ends_first(tmp_path, runtime, bucket):
    write_tree(tmp_path, {"run.sh": "true"})
    job = f"source='run.sh', name='job', runner='process', upload='s3://{bucket.name}'"
    program = f"import sagedock; sagedock.start_training(sagedock.TrainingJob({job}))"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert api.JobResult.load(tmp_path / "sagedock-jobs/job").reason == ""
    assert len(list(bucket.objects.all())) == 2
