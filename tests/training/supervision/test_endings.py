"""Exit codes, and the reason in output/failure."""

import sysconfig

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock_training.supervision.tracebacks import readable_lines, uncaught_exception
from support.files import write_tree

SAVE = "import os; open(os.environ['SM_MODEL_DIR'] + '/weights', 'w')"

ENDINGS = {
    "exception after much output": (
        """
        import sys
        class Odd(Exception): pass
        def deep(n):
            if n == 0: raise Odd("bad batch")
            [deep(n - 1)]
        print("noise\\n" * 50_000, file=sys.stderr)
        deep(200)
        """,
        1,
        "Odd: bad batch\ntrain.py exited with code 1.",
    ),
    "chained, with noise at exit": (
        """
        import atexit
        atexit.register(lambda: 1 / 0)
        try: {}["a"]
        except KeyError as error: raise ValueError("no column:\\n\\ta") from error
        """,
        1,
        "ValueError: no column: a\n",
    ),
    "message after a handled traceback": (
        """
        import sys, traceback
        def attempt():
            try: 1 / 0
            except Exception: traceback.print_exc()
        attempt()
        sys.exit("no data found")
        """,
        1,
        "no data found\n",
    ),
    "bare code": (
        "import sys; print('epoch 3', file=sys.stderr); sys.exit(42)",
        42,
        "train.py exited with code 42.",
    ),
    "arguments": (
        "import argparse; argparse.ArgumentParser().parse_args(['--x'])",
        2,
        "train.py: error: unrecognized arguments: --x",
    ),
    "syntax": ("def (", 1, "SyntaxError: "),
    "segfault": ("import ctypes; ctypes.string_at(0)", 139, "SIGSEGV: Segmentation fault"),
    "kill": ("import os; os.kill(os.getpid(), 9)", 137, "SIGKILL: Killed"),
    "bus error": ("import os; os.kill(os.getpid(), 7)", 135, "Too little shared memory"),
    "what the toolkit takes for success": (
        """raise OSError("terminate called after throwing an instance of 'gloo::EnforceNotMet'")""",
        1,
        "OSError: terminate called",
    ),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_the_code_is_the_scripts_and_the_reason_leads_with_the_cause(run, name):
    script, code, start = ENDINGS[name]
    host = run(script, expect=code)
    assert host.failure().startswith(start)
    assert start.splitlines()[0] in host.own_lines()[-1]
    assert not (host.tree / "output/success").exists()


def test_a_long_message_leaves_room_for_the_rest(run):
    assert "exited with code 1" in run("raise ValueError('x' * 5000)", expect=1).failure()


LONG_PATH = "/data/" + "year=2024/" * 20


@pytest.mark.parametrize(
    ("to_stderr", "fault", "cause"),
    [
        (True, "raise ValueError('none' + ' at all' * 20)", f"ValueError: none{' at all' * 20}\n"),
        (False, "raise ValueError('none' + ' at all' * 20)", f"ValueError: none{' at all' * 20}\n"),
        (False, "print('5/10 [==>..]', end=''); 1 / 0", "ZeroDivisionError: division by zero\n"),
        (False, "raise ValueError('a key, ' * 1000)", "ValueError: a key, a key, "),
        (False, f"raise OSError('no {LONG_PATH}')", f"OSError: no {LONG_PATH}\n"),
        (False, "exec('def f(:')", "SyntaxError: "),
        (False, "raise OSError('unable to write to file </torch_1>')", "Too little shared memory"),
    ],
)
def test_the_cause_is_found_below_the_box_that_rich_draws(run, to_stderr, fault, cause):
    script = f"""
        import sys
        sys.path.append({sysconfig.get_path("purelib")!r})
        import rich.console, rich.traceback
        rich.traceback.install(console=rich.console.Console(stderr={to_stderr}))
        print("INFO: found credentials", file=sys.stderr)
        def load():
            try: {{}}["a"]
            except KeyError: {fault}
        load()
    """
    assert run(script, expect=1).failure().startswith(cause)


def test_an_absent_module_gets_its_fix(run):
    reason = run("import sagemaker", expect=1).failure()
    assert reason.startswith("ModuleNotFoundError: No module named 'sagemaker'")
    assert "Add `sagemaker` to requirements.txt" in reason


@pytest.mark.slow
def test_the_cause_is_found_inside_a_data_loader_worker(run):
    script = """
        import torch
        list(torch.utils.data.DataLoader(["x"], num_workers=1, collate_fn=lambda b: int(b[0])))
    """
    assert run(script, expect=1).failure().startswith("ValueError: invalid literal")


def test_the_scripts_own_reason_stays_first(run):
    script = """
        import os
        open(os.environ["SM_OUTPUT_DIR"] + "/failure", "w").write("labels are missing")
        raise KeyError("label")
    """
    assert run(script, expect=1).failure().startswith("labels are missing\n\nKeyError: 'label'")


def test_success_removes_an_earlier_runs_reason(make_job):
    job = make_job(SAVE)
    write_tree(job.leader.tree, {"output/failure": "old"})
    assert job.run() == [0]
    assert job.leader.failure() == ""
    assert (job.leader.tree / "output/success").exists()
    assert "warning" not in job.leader.stderr()


def test_an_empty_model_folder_gets_a_warning(run):
    host = run("import os; os.mkdir(os.environ['SM_MODEL_DIR'] + '/1')")
    assert "model is empty" in host.stderr()


def test_a_reason_beside_exit_code_0_gets_a_warning(run):
    host = run("import os; open(os.environ['SM_OUTPUT_DIR'] + '/failure', 'w').write('x')")
    assert "but exited 0" in host.stderr()


def test_the_debuggers_readers_learn_that_a_failed_job_has_ended(run):
    script = "import os; os.makedirs(os.environ['SM_OUTPUT_DIR'] + '/tensors/events'); 1 / 0"
    assert (run(script, expect=1).tree / "output/tensors/training_job_end.ts").exists()


TRACEBACK = ["Traceback (most recent call last):", '  File "a.py", line 1, in <module>', "    f()"]


@given(st.lists(st.sampled_from([*TRACEBACK, "E: x:", "Caught E in "]) | st.text()), st.booleans())
def test_the_last_exception_is_found_after_any_output(noise, prefixed):
    uncaught_exception(readable_lines("\n".join(noise)))
    ending = [f"[rank3]: {line}" if prefixed else line for line in [*TRACEBACK, "Last: one"]]
    assert uncaught_exception(readable_lines("\n".join(noise + ending))) == "Last: one"


def test_a_column_name_stays_readable_and_a_key_does_not(run):
    plain = {"label_key": "target", "sort-key": "created_at", "pad_token": "<|endoftext|>"}
    secret = {"api_key": "swordfish", "wandb_key": "opensesame", "hub_token": "letmein"}
    script = "import sys; raise KeyError(' '.join(sys.argv[2::2]))"
    cause = run(script, plain | secret, expect=1).failure().splitlines()[0]
    assert cause == (
        "KeyError: '****(api_key) ****(hub_token) target <|endoftext|> created_at ****(wandb_key)'"
    )


@pytest.mark.parametrize(
    "script",
    [
        "import os; os.environ['SM_CHANNEL_TRAIN']",
        "import os; os.listdir(os.environ['SM_INPUT_DIR'] + '/data/train')",
    ],
)
def test_a_mistyped_channel_is_told_the_real_ones(run, tmp_path, script):
    (tmp_path / "data").mkdir()
    reason = run(script, {}, {"training": tmp_path / "data"}, expect=1).failure()
    assert "The job's channels are: training (SM_CHANNEL_TRAINING)" in reason
