import os
import subprocess
import sys

from sagedock_contract.programs import module_command


def test_a_module_runs_with_the_users_path_but_not_the_working_folder(tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/program.py").write_text(
        "import json, sys; print(json.dumps([__name__, *sys.argv[1:]])); sys.exit(3)"
    )
    for name in ("json", "program", "runpy", "pkgutil"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    done = subprocess.run(
        [*module_command("program", sys.executable), "-x", "a b"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "library")},
        capture_output=True,
    )
    assert (done.returncode, done.stdout) == (3, b'["__main__", "-x", "a b"]\n')
