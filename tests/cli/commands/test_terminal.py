"""The debugger's prompt and the shell, through a real terminal."""

import signal
import tarfile
import threading
import time

import pexpect
import pytest

import sagedock as api
from sagedock import terminal
from sagedock.handle import Handle
from support.command import SAGEDOCK, files_in, one_line_error, sagedock
from support.containers import docker
from support.files import write_tree
from support.packages import wheel
from support.selection import sample_runners

pytestmark = pytest.mark.slow


def in_terminal(folder, *arguments):
    return pexpect.spawn(
        SAGEDOCK[0], [*SAGEDOCK[1:], *arguments], cwd=folder, timeout=120, encoding="utf-8"
    )


def exit_code(terminal):
    terminal.expect(pexpect.EOF)
    return terminal.wait()


def test_a_script_waits_at_a_breakpoint(tmp_path, runner):
    script = """
        import os, pathlib
        rate = 6
        breakpoint()
        pathlib.Path(os.environ["SM_MODEL_DIR"], "rate").write_text(str(rate))
    """
    write_tree(tmp_path, {"train.py": script})
    with in_terminal(tmp_path, "train", ".", "--name=job", "--attach", "--runner", runner) as user:
        user.expect_exact("(Pdb) ")
        user.sendline("p rate * 7")
        user.expect(r"\b42\s+\(Pdb\) ")
        user.sendline("rate = 9")
        user.sendline("continue")
        assert exit_code(user) == 0
    assert files_in(tmp_path / "sagedock-jobs/job/model.tar.gz") == {"rate": "9"}


@sample_runners
def test_a_handler_waits_at_a_breakpoint(tmp_path, runner):
    handler = """
        def model_fn(model_dir):
            return 6

        def transform_fn(model, body, content_type, accept):
            answer = "before"
            breakpoint()
            return answer
    """
    write_tree(tmp_path, {"code/inference.py": handler})
    with in_terminal(tmp_path, "serve", ".", "--port=0", "--attach", "--runner", runner) as user:
        user.expect(r"Ready at (\S+) ")
        with in_terminal(tmp_path, "invoke", "--data=[1]", "--url", user.match[1]) as caller:
            user.expect_exact("(Pdb) ")
            user.sendline("answer = str(model * 7)")
            user.sendline("continue")
            assert exit_code(caller) == 0
            assert caller.before.strip() == "42"
        user.sendintr()
        assert exit_code(user) == 0


def test_a_shell_has_the_jobs_environment(tmp_path, runner):
    files = {"train.py": "raise SystemExit(9)", "requirements.txt": "greeting\n"}
    write_tree(tmp_path / "code", files | wheel("wheels", "greeting", "1.5"))
    write_tree(tmp_path, {"data/rows": "1,2"})
    options = ["--name=job", "--shell", "-ctrain=data", "-pepochs=3", "--runner", runner]
    with in_terminal(tmp_path, "train", "code", *options) as user:
        user.expect(r"[#$] $")
        user.sendline("sh -c 'echo a''sleep; exec sleep 600'")
        user.expect_exact("asleep")
        user.sendintr()  # ends the shell's command, and not the job
        user.expect(r"[#$] $")
        user.sendline('test -t 0 && python -c "import greeting" && ls train.py && echo "it"works')
        user.expect_exact("itworks")
        user.sendline('echo "$SM_HP_EPOCHS" | cat - "$SM_CHANNEL_TRAIN/rows" >"$SM_MODEL_DIR/seen"')
        user.sendline("exit")
        assert exit_code(user) == 0
    result = api.JobResult.load(tmp_path / "sagedock-jobs/job")
    assert files_in(result.folder.model) == {"seen": "3\n1,2"}
    assert result.packages == {"greeting": "1.5"}


def test_a_shell_needs_a_terminal(tmp_path):
    assert "needs a terminal" in one_line_error(sagedock("train", "--shell", cwd=tmp_path))


def test_a_shell_needs_an_image_of_ours(tmp_path, docker_engine):
    tarfile.open(tmp_path / "empty.tar", "w").close()
    image = docker("import", tmp_path / "empty.tar").strip()
    try:
        with pytest.raises(api.UserError, match="would train rather than open a shell"):
            api.train(api.TrainingJob(image=image, shell=True, jobs_folder=tmp_path))
    finally:
        docker("image", "rm", image)


def test_a_signal_that_reaches_another_thread_still_stops_the_work():
    class Signalled(Handle):
        def _run(self):
            time.sleep(0.3)  # until the main thread waits
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            return self._stopped.wait(30)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert terminal.run_to_end(Signalled())
    finally:
        signal.signal(signal.SIGINT, previous)
