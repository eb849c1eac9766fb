import json
import subprocess

from support.command import SAGEDOCK, one_line_error, sagedock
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


def test_outputs_that_cannot_be_copied_are_kept_until_they_can(tmp_path, image_of):
    image_of("tabular", "training")
    script = "cd /opt/ml/processing/out; mkdir taken; echo kept > taken/file"
    write_tree(tmp_path, {"main.sh": script, "made/taken": ""})
    done = process(tmp_path, "main.sh", "--name=job", "-o", "out=made")
    kept = tmp_path / "sagedock-jobs/job/outputs"
    assert (done.returncode, str(kept) in done.stderr) == (1, True)
    assert (kept / "out/taken/file").read_text() == "kept\n"

    (tmp_path / "made/taken").unlink()
    assert sagedock("clean").returncode == 0
    assert (tmp_path / "made/taken/file").read_text() == "kept\n"
    assert not kept.exists()


def test_clean_delivers_the_outputs_of_a_killed_command(tmp_path, image_of):
    script = """
        cd /opt/ml/processing/out
        trap 'echo saved >late; exit' INT
        hostname >contested; ln -s ../in/rows link; ln -s /etc/hostname stray
        echo ready; sleep 600 & wait
    """
    write_tree(tmp_path, {"main.sh": script, "rows": "1"})
    options = [f"--image={image_of('tabular', 'training')}", "--name=job", "--hosts=2"]
    command = [*SAGEDOCK, "process", "main.sh", "-i", "in=.", "-o", "out=made", *options]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as killed:
        assert [b"ready" in killed.stdout.readline() for _ in range(2)] == [True, True]
        killed.kill()

    assert sagedock("clean").returncode == 0
    made = {path.name: path.read_text() for path in (tmp_path / "made").iterdir()}
    assert made == {"contested": "algo-1\n", "link": "1", "late": "saved\n"}
    aside = tmp_path / "sagedock-jobs/job/collisions/algo-2/processing/out/contested"
    assert aside.read_text() == "algo-2\n"
    [record] = json.loads(sagedock("jobs", "job", "--json", cwd=tmp_path).stdout)
    assert (record["kind"], record["status"]) == ("processing", "Stopped")
    link, collision = record["warnings"]
    assert ("out/contested" in collision, "stray" in link) == (True, True)
