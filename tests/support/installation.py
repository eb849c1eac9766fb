"""sagedock installed away from the checkout, as a user installs it."""

import subprocess
import sys

from support.containers import CHECKOUT


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=CHECKOUT)
    return next(folder.glob("*.whl"))


def git_address(folder):
    """A repository of the working tree, so that uncommitted work is tested too."""
    git = ["git", f"--git-dir={folder}/repository", f"--work-tree={CHECKOUT}"]
    run("git", "init", "--quiet", "--bare", folder / "repository")
    run(*git, "add", "--all")
    run(*git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test")
    return f"git+file://{folder}/repository"


def install(source, folder):
    """`source` is one of the two above. Returns the new environment's bin folder."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    run(*pip, "install", "--quiet", "--no-compile", source(folder))
    return folder / "venv/bin"
