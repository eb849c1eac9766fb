"""Batch transform, from inputs to outputs."""

import gzip
import json
import textwrap
import threading
from dataclasses import replace

import pytest

from sagedock import transform
from sagedock.platform.transforms import progress, sender
from sagedock.platform.transforms.inputs import find_inputs
from sagedock.platform.transforms.settings import TransformJob
from sagedock.platform.transforms.transform import TransformHandle
from sagedock.storage.s3 import users_storage
from sagedock_contract.errors import UserError
from support.command import one_line_error, sagedock
from support.faults import small_disk
from support.files import write_tree
from support.hosting import Running, plain_server, write_archive
from support.selection import sample_runners
from support.waiting import wait_until

ECHO = "def answer(request, body): request.reply(body)"
SIZES = "def answer(request, body): request.reply(len(body))"
KIB_LINE = b"x" * 1023 + b"\n"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(runtime, tmp_path, out, monkeypatch):
    monkeypatch.setattr(sender, "FIRST_PAUSE_SECONDS", 0)
    environment = plain_server(tmp_path / "bin")

    def run(code, files, **options):
        model = write_tree(tmp_path / "model", {"answer.py": textwrap.dedent(code)})
        places = {"model": model, "input": write_tree(tmp_path / "in", files), "output": out}
        return transform(
            TransformJob(runner="process", environment=environment, **places | options)
        )

    return run


@sample_runners
@pytest.mark.slow
def test_the_command_runs_a_real_model(runner, tmp_path, out):
    handler = "def model_fn(folder): return 2\ndef predict_fn(rows, model): return rows * model"
    model = write_archive(tmp_path / "model.tar.gz", {"code/inference.py": handler})
    files = {"a.csv": b"\xef\xbb\xbfx,y\r\n1,2\r\n\r\n3,4", "b/c.json": "[[5]]", "bad.csv": "1\nx"}
    inputs = write_tree(tmp_path / "in", files)
    done = sagedock("transform", model, inputs, out, "--accept=text/csv", "--runner", runner)
    assert contents(out) == {"a.csv.out": b"2.0,4.0\n6.0,8.0\n", "b/c.json.out": b"10.0\n"}
    assert "bad.csv failed: lines 1-2: The container answered 400" in done.stderr
    assert "a.csv: dropped a byte order mark" in done.stderr
    assert (done.returncode, "1 of 3 files failed" in done.stderr.splitlines()[-1]) == (1, True)


def test_each_input_gets_an_output_of_its_name(run, out, monkeypatch, capsys):
    monkeypatch.setattr(progress, "REPORT_SECONDS", 0)
    files = {"a.csv": b"1\n2\n", "x/b.jsonl": b"[1]", "c.png": b"\r\n\n\0", "empty.csv": b""}
    result = run(ECHO, files | {".DS_Store": b"\0"})
    expected = files | {"x/b.jsonl": b"[1]\n"}
    assert contents(out) == {f"{name}.out": body for name, body in expected.items()}
    assert result.outputs == {name: f"{out}/{name}.out" for name in files}
    log = capsys.readouterr().err
    assert "at 100% of a.csv" in log
    assert "Transformed 4 of 4 files, 4 records" in log


def test_by_default_requests_are_filled_to_six_megabytes(run, out):
    run(SIZES, {"a.csv": KIB_LINE * (6 * 1024 + 1)})
    assert (out / "a.csv.out").read_text() == "6291456\n1024\n"


@pytest.mark.parametrize(
    ("wishes", "options", "sizes"),
    [
        ({"MaxPayloadInMB": 1}, {}, [2**20, 1024]),
        ({"MaxPayloadInMB": 1}, {"max_payload_mb": 2}, [2**20 + 1024]),
        ({"BatchStrategy": "SINGLE_RECORD"}, {"skip_lines": 1022}, [1024] * 3),
        ({"BatchStrategy": "SingleRecord"}, {"strategy": "multi-record"}, [2**20 + 1024]),
        ({}, {"strategy": "single-record", "skip_lines": 1023}, [1024] * 2),
    ],
)
def test_the_jobs_settings_beat_the_containers(run, out, wishes, options, sizes):
    run(f"PARAMETERS = {wishes}\n{SIZES}", {"a.csv": KIB_LINE * 1025}, **options)
    assert list(map(int, (out / "a.csv.out").read_text().split())) == sizes


@pytest.mark.parametrize(
    ("wishes", "message"),
    [
        ({"MaxPayloadInMB": "lots"}, "override it with `max_payload_mb`"),
        ({"BatchStrategy": "ALL"}, "override it with `strategy`"),
        ({"MaxConcurrentTransforms": 17}, "more than SageMaker's 100 MB"),
        (b"<html>", "no JSON object"),
    ],
)
def test_bad_execution_parameters_are_explained(run, wishes, message):
    with pytest.raises(UserError, match=message):
        run(f"PARAMETERS = {wishes!r}\n{ECHO}", {"a.csv": "1"})


def test_the_container_is_told_only_what_the_caller_chose(run, out):
    code = """
        names = ["BATCH", "BATCH_STRATEGY", "MAX_PAYLOAD_IN_MB", "MAX_CONCURRENT_TRANSFORMS"]
        def answer(request, body):
            told = [os.environ.get(f"SAGEMAKER_{name}") for name in names]
            request.reply([*told, request.headers["Content-Type"], request.headers["Accept"]])
    """
    run(code, {"a.csv": "1"})
    assert json.loads(contents(out)["a.csv.out"]) == ["true", None, None, None, "text/csv", None]
    options = {"strategy": "single-record", "max_payload_mb": 0, "concurrency": 2}
    run(code, {}, content_type="a/b", accept="c/d", **options)
    assert json.loads(contents(out)["a.csv.out"]) == [
        "true",
        "SINGLE_RECORD",
        "0",
        "2",
        "a/b",
        "c/d",
    ]


def test_requests_overlap_up_to_the_limit_and_answers_keep_their_order(run, out):
    code = """
        import threading
        PARAMETERS = {"MaxConcurrentTransforms": 3, "BatchStrategy": "SINGLE_RECORD"}
        places, done = threading.Semaphore(3), [threading.Event() for _ in range(9)]

        def answer(request, body):
            number = int(body)
            if not places.acquire(blocking=False):
                return request.reply(b"too many", 400)
            if number % 3 < 2:  # each three finish in reverse
                done[number + 1].wait()
            places.release()
            request.reply(body)
            done[number].set()
    """
    run(code, {"a.csv": "0\n1\n2\n3\n", "b.csv": "4\n", "c.csv": "5\n6\n7\n8\n"})
    assert contents(out) == {
        "a.csv.out": b"0\n1\n2\n3\n",
        "b.csv.out": b"4\n",
        "c.csv.out": b"5\n6\n7\n8\n",
    }


def test_other_text_is_split_untouched_and_assembled_as_asked(run, out):
    options = {"content_type": "text/plain", "split": "line", "strategy": "single-record"}
    run(SIZES, {"a.txt": b"ab\r\n\nc"}, assemble="none", **options)
    assert contents(out) == {"a.txt.out": b"411"}


def test_a_whole_file_must_fit_the_payload_unless_there_is_no_limit(run, out):
    code = "def answer(r, body): r.reply([len(body), r.headers['Transfer-Encoding']])"
    result = run(code, {"fits.npy": bytes(2**20), "large.npy": bytes(2**20 + 1)}, max_payload_mb=1)
    assert "larger than the payload limit of 1 MB" in result.failures["large.npy"]
    assert contents(out) == {"fits.npy.out": b"[1048576, null]"}
    run(code, {}, max_payload_mb=0)
    assert contents(out)["large.npy.out"] == b'[1048577, "chunked"]'


def test_server_errors_are_retried_three_times_and_client_errors_never(run, out):
    code = """
        tries = []
        def answer(request, body):
            tries.append(body)
            status, failures = map(int, body.split(b","))
            if tries.count(body) > failures:
                request.reply(tries.count(body))
            elif status:
                request.reply({"error": "not now"}, status)
            else:
                request.close_connection = True
    """
    files = {"a.csv": "500,3", "b.csv": "503,4", "c.csv": "400,1", "d.csv": "0,1"}
    result = run(code, files)
    assert contents(out) == {"a.csv.out": b"4\n", "d.csv.out": b"2\n"}
    assert result.failures == {
        "b.csv": "line 1: The container answered 503: not now. (tried 4 times)",
        "c.csv": "line 1: The container answered 400: not now.",
    }


def test_a_late_answer_fails_its_file(run, tmp_path):
    code = f"def answer(request, body): wait('{tmp_path}/never')"
    result = run(code, {"a.csv": "1"}, timeout=0.1, retries=0)
    assert "did not answer within 0.1 s" in result.failures["a.csv"]


def test_a_file_that_fails_midway_leaves_no_output_and_spares_the_rest(run, out, capsys):
    code = "def answer(request, body): request.reply(body, 400 if b'bad' in body else 200)"
    write_tree(out, {"again.csv.out": "earlier"})
    files = {"a.csv": "1\n\n2\nbad\n3\n4\n5", "again.csv": "bad", "b.csv": '1\n2\n"', "c.csv": "6"}
    result = run(code, files, strategy="single-record", concurrency=2)
    assert contents(out) == {".again.csv.out.earlier": b"earlier", "c.csv.out": b"6\n"}
    assert result.failures["a.csv"].startswith("line 4: ")
    assert "pass `header='present'`" in result.failures["again.csv"]
    assert "line 3" in result.failures["b.csv"]
    assert ".again.csv.out.earlier" in capsys.readouterr().err
    run(code, {"again.csv": "7"}, strategy="single-record")
    assert contents(out) == {"again.csv.out": b"7\n", "c.csv.out": b"6\n"}


def test_a_full_disk_ends_the_job_with_its_cause(run, tmp_path):
    code = "def answer(request, body): request.reply(bytes(int(body)))"
    files = {"a.json": "5", "b.json": "5000000", "c.json": "5"}
    with small_disk(tmp_path / "disk") as disk:
        with pytest.raises(UserError, match=r"disk is full.* 1 of 3 files"):
            run(code, files, output=disk.path)
        assert list(contents(disk.path)) == ["a.json.out"]


def test_half_an_answer_is_never_kept(run, out):
    code = """
        def answer(request, body):
            request.begin(200, {"Content-Length": 100})
            request.wfile.write(b"half")
            request.close_connection = True
    """
    assert "no whole answer" in run(code, {"a.csv": "1"}).failures["a.csv"]
    assert contents(out) == {}


def test_a_container_that_dies_ends_the_job(run, out, monkeypatch):
    monkeypatch.setattr(sender, "FIRST_PAUSE_SECONDS", 0.1)
    code = "def answer(request, body): os._exit(9) if b'2' in body else request.reply(body)"
    write_tree(out, {"a.csv.out": "old", "z/z.csv.out": "old"})
    with pytest.raises(UserError, match="ended with exit code 9"):
        run(code, {"a.csv": "1", "b.csv": "2", "c.csv": "3", "z/z.csv": "4"}, retries=20)
    assert contents(out) == {"a.csv.out": b"1\n", "z/.z.csv.out.earlier": b"old"}


def test_ctrl_c_leaves_only_whole_outputs(runtime, tmp_path, out):
    code = f"def answer(r, body): wait('{tmp_path}/gate') if b'4' in body else r.reply(body)"
    model = write_tree(tmp_path / "model", {"answer.py": code})
    inputs = write_tree(tmp_path / "in", {"a.csv": "1\n", "b.csv": "2\n3\n4\n"})
    path = plain_server(tmp_path / "bin")["PATH"]
    options = ("--runner=process", f"--env=PATH={path}", "--strategy=single-record")
    with Running(tmp_path, "transform", model, inputs, out, *options) as running:
        wait_until((tmp_path / "gate.entered").exists, "the last request")
        assert [path.name for path in out.glob("*.out")] == ["a.csv.out"]
        running.interrupt()
        assert running.wait() == 130
    assert contents(out) == {"a.csv.out": b"1\n"}
    assert list(running.temp.iterdir()) == []
    assert "Traceback" not in running.log()


def test_outputs_among_the_inputs_are_not_transformed_again(run, tmp_path):
    for _ in range(2):
        assert list(run(ECHO, {"a.csv": "1"}, output=tmp_path / "in").outputs) == ["a.csv"]


def test_linked_folders_are_followed_short_of_a_loop(run, tmp_path):
    inputs = write_tree(tmp_path / "in", {})
    (inputs / "linked").symlink_to(write_tree(tmp_path / "elsewhere", {"a.csv": "1"}))
    (inputs / "twice").symlink_to("linked")
    (tmp_path / "elsewhere/deep").symlink_to(write_tree(tmp_path / "far", {"b.csv": "2"}))
    (inputs / "loop").symlink_to(inputs)
    (inputs / "broken.csv").symlink_to("absent")
    result = run(ECHO, {})
    assert list(result.outputs) == [
        *("linked/a.csv", "linked/deep/b.csv", "twice/a.csv", "twice/deep/b.csv")
    ]
    assert list(result.failures) == ["broken.csv"]


def test_the_model_inputs_and_outputs_may_be_in_s3(run, bucket, tmp_path, monkeypatch):
    code = "def answer(request, body): request.reply(body, 400 if b'bad' in body else 200)"
    model = write_archive(tmp_path / "model.tar.gz", {"answer.py": code})
    good = {f"part/{number}.csv": b"%d\n" % number for number in range(5)}
    objects = {f"in/{name}": body for name, body in good.items()}
    objects |= {"in/bad.csv": b"bad", "other/x.csv": b"1", "model.tar.gz": model.read_bytes()}
    objects |= {"in/results/old.csv.out": b"old", "in/results/bad.csv.out": b"earlier"}
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    s3, root = bucket.meta.client, f"s3://{bucket.name}"
    for key, body in objects.items():
        s3.put_object(Bucket=bucket.name, Key=key, Body=body)
    places = {"input": f"{root}/in", "output": f"{root}/in/results/"}
    result = run("", {}, model=f"{root}/model.tar.gz", **places)
    listed = s3.list_objects_v2(Bucket=bucket.name, Prefix="in/results/", MaxKeys=100)
    keys = [entry["Key"] for entry in listed["Contents"]]
    written = {key: s3.get_object(Bucket=bucket.name, Key=key)["Body"].read() for key in keys}
    assert list(result.failures) == ["bad.csv"]
    assert written.pop("in/results/.bad.csv.out.earlier") == b"earlier"
    assert written == {f"in/results/{k}.out": v for k, v in (good | {"old.csv": b"old"}).items()}
    s3.put_object(Bucket=bucket.name, Key="in/bad.csv", Body=b"1")
    assert not run("", {}, model=f"{root}/model.tar.gz", **places).failures
    assert not list(bucket.objects.filter(Prefix="in/results/."))


def test_an_s3_input_is_a_prefix_of_keys(run, bucket, out):
    root = f"s3://{bucket.name}/data"
    for key in (
        "train/a.csv",
        "train-2.csv",
        "train-more/b.csv",
        "test.csv",
        "train-out/c.csv.out",
    ):
        bucket.put_object(Key=f"data/{key}", Body=key)
    result = run(ECHO, {}, input=f"{root}/train", output=f"{root}/train-out")
    assert list(result.outputs) == ["a.csv", "train-2.csv", "train-more/b.csv"]
    run(ECHO, {}, input=f"{root}/train/")
    assert contents(out) == {"a.csv.out": b"train/a.csv\n"}

    bucket.put_object(Key="data/train/train-2.csv", Body="1")
    with pytest.raises(UserError, match="would both be answered in train-2"):
        run(ECHO, {}, input=f"{root}/train", output=f"{root}/train-out")


def test_a_handle_is_watched_and_stopped_whatever_its_listeners_do(runtime, tmp_path, out):
    code = f"def answer(r, body): wait('{tmp_path}/gate') if b'2' in body else r.reply(body)"
    model = write_tree(tmp_path / "model", {"answer.py": code})
    inputs = write_tree(tmp_path / "in", {"a.csv": "1\n", "b.csv": "2\n"})
    environment = plain_server(tmp_path / "bin")
    job = TransformJob(model, inputs, out, runner="process", environment=environment)
    released, handle = threading.Event(), TransformHandle(job, users_storage())
    with handle.start(lambda _: released.wait(), lambda _: 1 / 0):
        wait_until((out / "a.csv.out").exists, "the first output")
        wait_until((tmp_path / "gate.entered").exists, "the last request")
        assert handle.status == "InProgress"
        handle.stop()
        assert (list(handle.wait().outputs), handle.status) == (["a.csv"], "Stopped")
    released.set()
    assert contents(out) == {"a.csv.out": b"1\n"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent in out", "There is nothing at absent"),
        ("store in out", "takes one model"),
        ("model in out --code=absent", "There is no folder absent"),
        ("model absent out", "no file to transform"),
        ("model notes.txt out", "--content-type"),
        ("model in notes.txt", "Cannot write in notes.txt"),
        ("model in out --concurrency=3 --max-payload=40", "more than SageMaker's 100 MB"),
        ("model in out --split=none --skip-lines=1", "no line can be skipped"),
        ("model in out --content-type=text/csv;header=present", "--skip-lines 1"),
        ("model in out --input-filter=[1:]", "not a filter that SageMaker takes"),
        ("model in out --join-source=input --accept=application/json", "Use --accept text/csv"),
        ("model in out --join-source=input --split=none", "Use --split line"),
        ("model in out --join-source=input --content-type=image/png", "need CSV, JSON or"),
        ("model in out --content-type=text/csv;charset=UTF-16", "Leave it out"),
    ],
)
def test_a_mistake_is_one_line(runtime, tmp_path, arguments, message):
    write_tree(tmp_path, dict.fromkeys(["store/a.mar", "model/w.pt", "in/a.csv", "notes.txt"], "1"))
    done = sagedock("transform", *arguments.split(), "--runner=process", cwd=tmp_path)
    assert message in one_line_error(done)


def test_gzipped_inputs_are_unpacked_unless_the_handler_may_want_them_so(run, out):
    lines = b"[1]\n[2]\n"
    files = dict.fromkeys(["a.json.gz", "b.jsonl.GZ", "c.csv"], gzip.compress(lines))
    result = run(ECHO, files | {"cut.csv.gz": gzip.compress(lines)[:-6]})
    assert contents(out) == {f"{name}.out": lines for name in files}
    assert "not a whole gzip file" in result.failures["cut.csv.gz"]
    run(ECHO, {}, content_type="application/gzip")
    assert gzip.decompress(contents(out)["a.json.gz.out"]) == lines
    run(ECHO, {}, content_type="a/b", compression="gzip", split="line")
    assert contents(out)["a.json.gz.out"] == lines


def test_a_container_that_loses_a_row_fails_the_file(run, out, capsys, monkeypatch):
    code = """
        def answer(request, body):
            rows = [row for row in body.splitlines(True) if not row.startswith((b"0", b"name"))]
            rows += [b"extra\\n"] * body.count(b"9")
            request.reply(b"".join(rows), headers={"Content-Type": "text/csv"})
    """
    files = {"lost.csv": "1\n0\n2", "more.csv": "8\n9\n", "words.csv": "name,text\nal,hi\nbo,yo\n"}
    result = run(code, files | {"ids.csv": "a1,1\nname,2\na3,3"})
    assert sorted(result.failures) == ["ids.csv", "lost.csv", "words.csv"]
    assert result.failures["lost.csv"].startswith("lines 1-3: The container gave 2 answers to 3")
    log = capsys.readouterr().err
    assert "more.csv, lines 1-2: The container gave 3 answers to 2 records" in log
    run(code, {}, header="present")
    assert contents(out)["words.csv.out"] == b"al,hi\nbo,yo\n"

    def as_under_up(*arguments):
        return [replace(each, refuses_doubt=False) for each in find_inputs(*arguments)]

    monkeypatch.setattr("sagedock.platform.transforms.transform.find_inputs", as_under_up)
    result = run(code, {"hidden.csv": "id,text\nname,hi\nbo,yo\n"})
    assert ("words.csv" in result.outputs, "hidden.csv" in result.failures) == (True, True)


@pytest.mark.parametrize("kind", ["application/json", "text/csv"])
def test_an_answered_header_hides_no_missing_answer(run, kind):
    code = f"""
        import json
        def answer(request, body):
            sizes = [len(row) for row in body.splitlines() if b"drop" not in row]
            text = json.dumps(sizes) if "json" in {kind!r} else "\\n".join(map(str, sizes))
            request.reply(text.encode(), headers={{"Content-Type": {kind!r}}})
    """
    files = {"lost.csv": "id,text\n1,a\n2,drop\n3,c\n", "whole.csv": "id,text\n1,a\n2,b\n"}
    result = run(code, files | {"plain.csv": "1,a\n2,drop\n3,c\n"})
    assert list(result.outputs) == ["whole.csv"]
    assert "one too few" in result.failures["lost.csv"]
    assert "2 answers to 3" in result.failures["plain.csv"]


def test_each_request_is_told_the_names_of_its_columns(run, out):
    code = "def answer(r, body): r.reply(r.headers['X-Sagedock-Layout'].partition('names=')[2])"
    files = {"a.csv": "id,b,a\n1,2,3\n4,5,6\n"}
    run(code, files, strategy="single-record", input_filter="$[1:]")
    assert contents(out)["a.csv.out"].replace(b'"', b"") == b"b,a\nb,a\n"


def test_a_gzipped_input_unpacks_only_to_the_limit(run, monkeypatch):
    monkeypatch.setenv("SAGEDOCK_MAX_UNPACKED_GB", "0.001")
    result = run(SIZES, {"a.json.gz": gzip.compress(bytes(2**21))}, max_payload_mb=0)
    assert "SAGEDOCK_MAX_UNPACKED_GB" in result.failures["a.json.gz"]


@pytest.mark.slow
def test_real_rows_through_the_real_server(runtime, tmp_path, out):
    handler = """
        def model_fn(folder): pass
        def predict_fn(rows, model): return rows / 3
    """
    many = b"1,2\n" * (2**18 - 1)  # with a line of eight bytes, just over one request
    files = {
        "long.csv": many + b"10,20,\n",
        "bad-at-the-cut.csv": many + b"\nbad,row\n1,2\n",
        "missing.csv": b"a,b,c\n3,6,\n",
        "pandas.csv": b"0,1,2\n3,6,9\n",
        "unused-row.csv": b"\n3,6\n,\n3,6\n",
    }
    model = write_tree(tmp_path / "model", {"code/inference.py": handler})
    inputs = write_tree(tmp_path / "in", files)
    job = TransformJob(model, inputs, out, accept="text/csv", max_payload_mb=1, runner="process")
    failures = transform(job).failures
    written = contents(out)
    assert written.pop("long.csv.out").count(b"\n") == 2**18
    assert written == {"missing.csv.out": b"1.0,2.0,nan\n"}
    assert f"CSV line {2**18 + 1}, column 1: 'bad'" in failures["bad-at-the-cut.csv"]
    assert "CSV line 3 has no values" in failures["unused-row.csv"]
    assert "`header='present'`" in failures["pandas.csv"]
