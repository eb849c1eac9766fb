"""Real containers, driven with plain `docker run` as the platform would."""

import os
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]

# AWS's libraries must never look for an account.
NO_CLOUD = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}

# Containers share this machine's cores, so an MPI rank that waits must not spin.
SHARED_CORES = {"OMPI_MCA_mpi_yield_when_idle": 1}


def docker(*arguments, check=True):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)
    if check and done.returncode:
        raise RuntimeError(f"docker {arguments[0]} failed: {done.stdout}{done.stderr}")
    return done.stdout.strip()


def environment_options(variables):
    return [f"--env={name}={value}" for name, value in variables.items()]


class Container:
    """Started at once, and removed on leaving the `with` block."""

    def __init__(self, image, command, options=()):
        options = [*environment_options(NO_CLOUD | SHARED_CORES), *options]
        if os.environ.get("SAGEDOCK_TEST_MOUNT_SOURCE"):
            options.append(f"--volume={CHECKOUT}:/opt/sagedock:ro")
        arguments = [command] if isinstance(command, str) else command
        self.id = docker("create", "--pull=never", *options, image, *arguments)
        try:
            docker("start", self.id)
        except RuntimeError:
            self.remove()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove()

    def streams(self):
        """Standard output and standard error so far, as bytes."""
        done = subprocess.run(["docker", "logs", self.id], capture_output=True, check=False)
        return done.stdout, done.stderr

    def log(self):
        return b"".join(self.streams()).decode(errors="replace")

    def running(self):
        return docker("inspect", "--format={{.State.Running}}", self.id) == "true"

    def wait(self, seconds=600):
        """The exit code."""
        return int(subprocess.check_output(["docker", "wait", self.id], timeout=seconds))

    def signal(self, name):
        docker("kill", f"--signal={name}", self.id)

    def stop(self, grace=120):
        docker("stop", "-t", grace, self.id)
        return self.wait()

    def port(self, inner=8080):
        """The host's port for `--publish 127.0.0.1::<inner>`."""
        return int(docker("port", self.id, inner).splitlines()[0].rpartition(":")[2])

    def exec(self, *command):
        return docker("exec", self.id, *command)

    def remove(self):
        print(self.log()[-8000:])  # pytest shows it when the test has failed
        docker("rm", "--force", self.id, check=False)


def output_of(image, command, options=()):
    """Run a command that must succeed, with no network, and return its standard output."""
    with Container(image, command, ["--network=none", *options]) as container:
        assert container.wait() == 0, container.log()
        return container.streams()[0].decode()
