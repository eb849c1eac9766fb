"""What the service stores: typed states, large logs, and both on a disk that is full."""

import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import ExitStack, closing

import psutil
import pytest

from sagedock.service.account import by_name, combined
from sagedock.service.errors import ServiceError
from sagedock.service.sagemaker import kinds
from sagedock.service.sagemaker.states import TuningState
from sagedock.service.state.database import Database
from sagedock.service.state.logs import Logs
from sagedock.service.state.migrations import MIGRATIONS
from sagedock.service.state.records import Records
from support.faults import small_disk
from support.service import BUCKET, Up, refusal

MIB = 2**20
GROUP = "/aws/sagemaker/TrainingJobs"


def size_of(home):
    return sum(each.stat().st_size for each in home.glob("state.sqlite*"))


@pytest.mark.parametrize("damage", ['{"seed": "7"}', "{}", "{"])
def test_a_state_is_checked_when_it_is_read(tmp_path, damage):
    with Database(tmp_path) as database:
        records, request = Records(database, "arn:x"), {"HyperParameterTuningJobName": "job"}
        records.create(kinds.TUNING, request, TuningState(seed=7))
        assert "seed" not in str(records.update(kinds.TUNING, "job", Tags=[]))
        assert records.state(kinds.TUNING, "job") == TuningState(seed=7)
        database.query("UPDATE records SET state = ?", damage)
        with pytest.raises(ServiceError, match="damaged"):
            records.state(kinds.TUNING, "job")


def test_an_upload_that_began_in_format_1_is_completed_and_its_object_copied(tmp_path):
    home, note = tmp_path / "home", {"note": "n" * 3000}  # more than S3 allows, as we once did
    (home / "objects").mkdir(parents=True)
    (home / "objects/blob").write_bytes(first := bytes(5 * MIB))
    etag = hashlib.md5(first).hexdigest()
    headers = json.dumps({"x-amz-meta-note": note["note"]})
    with closing(sqlite3.connect(home / "state.sqlite")) as old, old:
        MIGRATIONS[0](old)
        old.execute("PRAGMA user_version = 1")
        old.execute("INSERT INTO uploads VALUES ('id', ?, ?, ?, 0)", (BUCKET, b"key", headers))
        old.execute("INSERT INTO parts VALUES ('id', 1, 'blob', ?, ?)", (len(first), etag))
    with Up(tmp_path, "--runner=process") as up:
        place = {"Bucket": BUCKET, "Key": "key"}
        second = up.s3.upload_part(**place, UploadId="id", PartNumber=2, Body=b"end")["ETag"]
        parts = [{"PartNumber": 1, "ETag": etag}, {"PartNumber": 2, "ETag": second}]
        up.s3.complete_multipart_upload(**place, UploadId="id", MultipartUpload={"Parts": parts})
        up.s3.copy_object(Bucket=BUCKET, Key="copy", CopySource=place)
        assert up.get("key") == up.get("copy") == first + b"end"
        assert up.s3.head_object(Bucket=BUCKET, Key="copy")["Metadata"] == note


def test_an_operation_cannot_be_defined_twice():
    with pytest.raises(ValueError, match="ListTags"):
        combined(kinds.OPERATIONS, by_name(kinds.list_tags))


def test_a_page_of_a_large_log_costs_a_page_and_deleting_frees_the_space(tmp_path):
    with Database(tmp_path / "home") as database, Logs(database) as logs:
        writers = [logs.writer(GROUP, name) for name in "ab"]
        for number in range(800):
            writers[number % 2](f"{number:03}" + "x" * 2**16)
        logs.writer("other", "c")("kept")

    with Up(tmp_path, "--runner=process") as up:
        logs, counters = up.client("logs"), psutil.Process(up.process.pid).io_counters
        stream = {"logGroupName": GROUP, "logStreamName": "a"}
        logs.describe_log_groups()
        for read, request, numbers in (
            (logs.get_log_events, stream, range(770, 800, 2)),
            (logs.get_log_events, stream | {"startFromHead": True}, range(0, 30, 2)),
            (logs.filter_log_events, {"logGroupName": GROUP}, range(15)),
        ):
            before = counters().read_chars
            assert [int(each["message"][:3]) for each in read(**request)["events"]] == [*numbers]
            assert counters().read_chars - before < 6 * MIB

        assert size_of(up.home) > 50 * MIB
        logs.delete_log_stream(**stream)
        assert size_of(up.home) < 30 * MIB
        assert "NotFound" in refusal(logs.delete_log_stream, **stream)
        assert [int(line[:3]) for line in up.lines("TrainingJobs")] == [*range(1, 800, 2)]
        logs.delete_log_stream(**stream | {"logStreamName": "b"})
        assert logs.describe_log_streams(logGroupName=GROUP)["logStreams"] == []
        logs.delete_log_group(logGroupName=GROUP)
        assert size_of(up.home) < MIB
        assert "NotFound" in refusal(logs.delete_log_group, logGroupName=GROUP)
        assert logs.filter_log_events(logGroupName="other")["events"][0]["message"] == "kept"


def test_a_job_goes_on_logging_to_its_own_stream_after_that_is_deleted(tmp_path):
    with Database(tmp_path) as database, Logs(database) as logs:
        write = logs.writer("group", "a")
        write("old")
        logs.delete("group")
        logs.writer("group", "b")
        write("new")
        assert [line[1:] for line in logs.read("group", ["a", "b"], 9)[0]] == [("new", "a")]


def test_a_transaction_on_a_full_disk_is_stored_whole_and_once(tmp_path):
    with small_disk(tmp_path / "disk") as disk, Database(disk.path / "home") as database:
        database.set("count", "0")
        for _ in range(300):
            disk.fill()  # as a job would that keeps writing
            with database.transaction():
                database.query("UPDATE settings SET value = value + 1 WHERE name = 'count'")
                database.set(f"key-{database.setting('count', '')}", "x" * 200)
        with closing(sqlite3.connect(database.home / "state.sqlite")) as other:
            assert other.execute("SELECT count(*) FROM settings").fetchall() == [(301,)]
        assert database.setting("count", "") == "300"


@pytest.mark.parametrize("restarts", [False, True])
def test_on_a_full_disk_the_service_says_so_and_space_can_be_freed(tmp_path, restarts):
    with small_disk(tmp_path / "disk") as disk:
        with Database(home := disk.path / "home") as database, Logs(database) as logs:
            write = logs.writer(GROUP, "a")
            for _ in range(100):
                write("x" * 10_000)
        up = Up(tmp_path, "--runner=process", home=home)
        with ExitStack() as stack:
            stack.enter_context(up).put("large", os.urandom(MIB))
            up.sagemaker.create_model_package_group(ModelPackageGroupName="group")
            if restarts:
                stack.close()
            disk.fill()
            if restarts:
                up = stack.enter_context(Up(tmp_path, "--runner=process", home=home))
            upload = {"Bucket": BUCKET, "Key": "more", "Body": bytes(MIB // 2)}
            assert "InsufficientStorage" in refusal(up.s3.put_object, **upload)
            arn = up.describe("ModelPackageGroup", "group")["ModelPackageGroupArn"]
            for number in range(100):
                up.sagemaker.add_tags(ResourceArn=arn, Tags=[{"Key": "n", "Value": str(number)}])
                disk.fill()
            assert up.sagemaker.list_tags(ResourceArn=arn)["Tags"][0]["Value"] == "99"
            assert len(up.lines("TrainingJobs")) == 100
            if restarts:  # which took some of the reserve
                create = up.sagemaker.create_model_package_group
                assert "No space" in refusal(create, ModelPackageGroupName="new")

            for delete, request in (
                (up.client("logs").delete_log_group, {"logGroupName": GROUP}),
                (up.s3.delete_object, {"Bucket": BUCKET, "Key": "large"}),
            ):
                disk.fill()
                delete(**request)
                assert shutil.disk_usage(home).free > MIB // 2
            up.s3.put_object(**upload)
        assert "Traceback" not in up.log()


def test_a_job_that_fills_the_disk_ends_with_the_cause(tmp_path, image_of):
    image_of("tabular", "training")
    script = "#!/bin/sh\nhead -c 9000000 /dev/urandom > /opt/ml/model/large"
    with small_disk(tmp_path / "disk") as disk, Up(tmp_path, home=disk.path / "home") as up:
        job = up.train(script)
        assert "No space" in up.settled("TrainingJob", job, "Failed")["FailureReason"]


def test_long_lines_do_not_keep_a_job_from_giving_its_metrics(tmp_path, image_of):
    """With Python's own regular expressions, this job's log would take hours to read."""
    image_of("tabular", "training")
    script = "for _ in range(3): print('1' * 900_000)\nprint('loss=0.25 after 7 ms')"
    patterns = {"loss": r".*loss=([0-9.]+).*", "time": r"(\d+)\s*ms"}
    metrics = {"MetricDefinitions": [{"Name": n, "Regex": text} for n, text in patterns.items()]}
    with Up(tmp_path) as up:
        job = up.settled("TrainingJob", up.train(script, algorithm=metrics), "Completed")
    final = {each["MetricName"]: each["Value"] for each in job["FinalMetricDataList"]}
    assert final == {"loss": 0.25, "time": 7}
