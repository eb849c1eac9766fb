"""Follows a page of the docs, with a wheel that is installed outside the checkout."""

import os
import re
import shutil
import signal
import socket
import subprocess
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress

import requests

from support.containers import CHECKOUT
from support.files import write_tree
from support.installation import install, wheel
from support.sdk import launcher_variables
from support.waiting import wait_until

RUN_AN_IMAGE = ("train", "check", "serve", "transform", "pack", "optimize")
# A here-document, or a line with its continuations.
COMMAND = re.compile(r"[^\n]*<<'END'\n.*?\nEND|(?:\\\n|[^\n])+", re.DOTALL)
KEEP_VARIABLES = '\nenv -0 > "$0"'


class User:
    """Types each `sh` block, and saves each `python` block that begins with a file's name.

    It adds only a free port and a log of what pip does.
    """

    def __init__(self, folder, aws):
        self._bin, self._state = install(wheel, folder), folder / "variables"
        self._variables = launcher_variables("v2", folder / "bin")
        self._variables["SAGEDOCK_RUN_CACHE_DIR"] = str(folder / "cache")
        self._programs = folder / "bin"
        for name, program in (("make", f"{shutil.which('make')} -C {CHECKOUT}"), ("aws", aws)):
            (self._programs / name).write_text(f'#!/bin/sh\nexec {program} "$@"')
            (self._programs / name).chmod(0o755)
        self._pip_log = write_tree(folder / "pip", {"log": ""}) / "log"
        self._options = [f"--volume={self._pip_log.parent}:/pip", "--env=PIP_LOG=/pip/log"]
        self.url = None

    def installations_of(self, package):
        return len(re.findall(rf"Successfully installed .*\b{package}-", self._pip_log.read_text()))

    @contextmanager
    def following(self, page, root, start=".", without=None, **variables):
        """Gives what the commands printed, by their names. An endpoint lasts for the block.

        `root` stands for the checkout, and `start` is a folder in it. The command `without` is
        left out.
        """
        ignore = shutil.ignore_patterns("sagedock-jobs", "labels", "*.tar.gz")
        shutil.copytree(CHECKOUT / "examples", root / "examples", ignore=ignore, dirs_exist_ok=True)
        (root / ".venv").symlink_to(self._bin.parent)
        variables = os.environ | self._variables | variables | {"PWD": str(root / start)}
        variables["PATH"] = f"{self._bin}:{variables['PATH']}"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url, printed = f"http://127.0.0.1:{port}", defaultdict(list)
        blocks = re.findall(r"(?s)```(sh|python)\n(.*?)```", (CHECKOUT / page).read_text())
        with ExitStack() as stack:
            for language, text in blocks:
                if language == "python":
                    name = re.match(r"# (\S+\.py)\n", text)[1]
                    write_tree(root / variables["PWD"], {name: text})
                    continue
                for command in COMMAND.findall(text):
                    if command == without:
                        continue
                    name, command = self._completed(command, port)
                    variables["PATH"] = f"{self._programs}:{variables['PATH']}"
                    settings = {"cwd": variables["PWD"], "env": variables, "text": True}
                    if name == "serve":
                        stack.enter_context(self._serving(command, root / "serve.log", settings))
                        continue
                    script = ["bash", "-eo", "pipefail", "-c", command + KEEP_VARIABLES]
                    done = subprocess.run([*script, self._state], capture_output=True, **settings)
                    print("$", command, "\n", done.stdout, done.stderr)  # shown if the test fails
                    assert done.returncode == 0
                    printed[name].append(done.stdout)
                    pairs = self._state.read_text().split("\0")[:-1]
                    variables = dict(pair.split("=", 1) for pair in pairs)
            yield printed

    def _completed(self, command, port):
        command = re.sub(r" {2,}#.*", "", command).replace(":8080", f":{port}", 1)
        program, *rest = command.split()
        if program != "sagedock":
            return "serve" if program == "docker" and rest[-1] == "serve" else program, command
        added = self._options if rest[0] in RUN_AN_IMAGE else []
        added = [*added, f"--port={port}"] if rest[0] in ("serve", "invoke") else added
        return rest[0], " ".join([command, *added])

    @contextmanager
    def _serving(self, command, log, settings):
        def is_ready():
            assert process.poll() is None
            with suppress(requests.ConnectionError):
                return requests.get(f"{self.url}/ping").ok

        with log.open("w") as file:
            script = ["bash", "-c", f"exec {command}"]
            process = subprocess.Popen(script, stdout=file, stderr=file, **settings)
        try:
            yield wait_until(is_ready, "the endpoint", seconds=600)
        finally:
            process.send_signal(signal.SIGTERM)
            code = process.wait(120)
            print(log.read_text())
        assert code == 0
