"""Real TorchServe on this host, with its stock settings apart from ports and tokens."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from sagedock.storage.cache import cached
from support.endpoints import Client
from support.needs import need
from support.ports import free_port

LOCK = Path(__file__).parents[1] / "locks/torchserve.txt"


def install(runtime):
    """Return a folder holding the whole wheel. The images' copy has no Java frontend."""

    def fill(folder):
        options = ["--quiet", "--no-deps", "--require-hashes", "--target", folder, "-r", LOCK]
        command = [runtime.bin / "python", "-m", "pip", "install", *options]
        subprocess.run(command, env=runtime.environment, check=True)

    return cached("torchserve", [LOCK], fill)


class TorchServe(Client):
    """Serves one unpacked artifact at /invocations, or with `as_on_aws` a folder of them.

    Each is then at /models/NAME/invoke, behind the toolkit and with the toolkit's own settings.
    """

    def __init__(self, runtime, artifact, as_on_aws=False):
        need(shutil.which("java"), "needs Java 17 (Debian's openjdk-17-jre-headless)")
        package = install(runtime)
        # Not pytest's tmp_path, which can be too long for the workers' Unix sockets.
        self.folder = Path(tempfile.mkdtemp(prefix="torchserve-"))
        shutil.copytree(artifact, self.folder / ("store" if as_on_aws else "store/model"))
        models = [f"{name}={name}" for name in os.listdir(self.folder / "store")]
        self.http_port, management, metrics, grpc, grpc_management = (free_port() for _ in range(5))
        settings = {
            "inference_address": f"http://127.0.0.1:{self.http_port}",
            "management_address": f"http://127.0.0.1:{management}",
            "metrics_address": f"http://127.0.0.1:{metrics}",
            "grpc_inference_address": "127.0.0.1",
            "grpc_inference_port": grpc,
            "grpc_management_address": "127.0.0.1",
            "grpc_management_port": grpc_management,
            "default_workers_per_model": 1,
            "default_startup_timeout": 600,
            "disable_system_metrics": "true",
        }
        config = self.folder / "config.properties"
        variables, stock = {}, ""
        if as_on_aws:
            toolkit = "sagemaker_pytorch_serving_container"
            [path] = runtime.bin.parent.glob(f"lib/python3.??/site-packages/{toolkit}")
            stock = (path / "etc/default-ts.properties").read_text() + "\n"
            settings["default_service_handler"] = f"{toolkit}.handler_service:handle"
            variables["SAGEMAKER_MULTI_MODEL"] = "true"
        config.write_text(stock + "".join(f"{name}={value}\n" for name, value in settings.items()))
        command = [
            *(runtime.bin / "python", package / "bin/torchserve", "--start", "--foreground"),
            *("--ts-config", config, "--disable-token-auth", "--no-config-snapshots"),
            *("--model-store", "store", "--models", *models),
        ]
        paths = {"PYTHONPATH": str(package), "TMPDIR": str(self.folder), "TEMP": str(self.folder)}
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=runtime.environment | paths | variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        print(self.log()[-8000:])  # pytest shows it when the test has failed
        shutil.rmtree(self.folder, ignore_errors=True)

    def running(self):
        return self.process.poll() is None

    def log(self):
        return (self.folder / "log").read_text(errors="replace")
