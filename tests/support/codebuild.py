"""Runs a buildspec's phases as CodeBuild does, and refuses what it cannot imitate."""

import os
import shlex
import subprocess

PHASES = ("install", "pre_build", "build", "post_build")

# All commands share a shell. One that fails ends its phase, and the build too, except that
# post_build follows a failed build phase.
_PHASE = """
run_phase() {
    local command
    for command in "$@"; do
        eval "$command" || { export CODEBUILD_BUILD_SUCCEEDING=0; return 1; }
    done
}
export CODEBUILD_BUILD_SUCCEEDING=1
"""


def batch_variables(spec):
    """The variables of each build in the batch."""
    return [build["env"]["variables"] for build in spec["batch"]["build-list"]]


def run_build(spec, source, overrides):
    """The finished shell, with the whole log as its stdout."""
    assert spec["version"] == 0.2
    assert set(spec) <= {"version", "batch", "env", "phases"}
    assert set(spec["env"]) <= {"shell", "variables"}
    assert set(spec["phases"]) <= set(PHASES)
    lines = [_PHASE]
    for name in PHASES:
        phase = spec["phases"].get(name, {"commands": []})
        assert set(phase) <= {"commands", "runtime-versions"}
        ending = "" if name == "build" else " || exit 1"
        lines.append(shlex.join(["run_phase", *phase["commands"]]) + ending)
    lines.append('[ "$CODEBUILD_BUILD_SUCCEEDING" = 1 ]')
    variables = spec["env"].get("variables", {}) | overrides | {"CODEBUILD_SRC_DIR": str(source)}
    return subprocess.run(
        [spec["env"]["shell"], "-c", "\n".join(lines)],
        cwd=source,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
