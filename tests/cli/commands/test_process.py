from support.command import one_line_error, sagedock
from support.files import write_tree

UPPER = """
import json, pathlib, sys
host = json.load(open("/opt/ml/config/resourceconfig.json"))["current_host"]
for path in pathlib.Path("/opt/ml/processing/raw").iterdir():
    pathlib.Path("/opt/ml/processing/out", path.name).write_text(f"{host} {sys.argv[1]}")
    path.unlink()
"""


def process(folder, *arguments):
    return sagedock("process", "--framework=tabular", *arguments, cwd=folder)


def test_hosts_process_their_shares_of_a_copy(tmp_path, image_of):
    image_of("tabular", "training")
    write_tree(tmp_path, {"main.py": UPPER, "raw/a": "", "raw/b": ""})
    folders = ["-i", "raw=raw", "-o", "out=made/here", "--hosts=2", "--shard=raw"]
    done = process(tmp_path, "main.py", *folders, "--", "--flag")
    assert done.returncode == 0, done.stderr
    made = {path.name: path.read_text() for path in (tmp_path / "made/here").iterdir()}
    assert made == {"a": "algo-1 --flag", "b": "algo-2 --flag"}
    assert (tmp_path / "raw/a").exists()


def test_a_failure_gives_its_code_and_message_and_keeps_the_outputs(tmp_path, image_of):
    image_of("tabular", "training")
    script = "cd /opt/ml; touch processing/out/half; echo Ran dry > output/message; exit 3"
    done = process(write_tree(tmp_path, {"main.sh": script}), "main.sh", "-o", "out=made")
    assert done.returncode == 3
    assert done.stderr.splitlines()[-1].endswith("exited with code 3. Ran dry")
    assert (tmp_path / "made/half").exists()
    assert "not below" in one_line_error(process(tmp_path, "main.sh", "-o", "../x=made"))
    assert "nothing at absent" in one_line_error(process(tmp_path, "main.sh", "-i", "a=absent"))
    assert "not a folder" in one_line_error(process(tmp_path, "main.sh", "-o", "out=main.sh"))


def test_outputs_that_cannot_be_copied_are_kept(tmp_path, image_of, monkeypatch):
    image_of("tabular", "training")
    script = "cd /opt/ml/processing/out; mkdir taken; echo kept > taken/file"
    write_tree(tmp_path, {"main.sh": script, "made/taken": ""})
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = process(tmp_path, "main.sh", "-o", "out=made")
    [kept] = tmp_path.glob("*-kept")
    assert (done.returncode, f"kept in {kept}" in done.stderr) == (1, True)
    assert (kept / "algo-1/processing/out/taken/file").read_text() == "kept\n"
