"""Any registry but the caller's own in ECR."""

import ipaddress
import json
from urllib.parse import urlsplit

from sagedock.images.engine import docker
from sagedock.images.pushing.client import Client, Login
from sagedock.images.pushing.names import parse_registry
from sagedock.images.pushing.refusals import one_line
from sagedock_contract.errors import UserError


class DockerRegistry:
    def __init__(self, address: str, login: Login | None) -> None:
        self._host, self._namespace = parse_registry(address)
        self.login = login

    def prepare(self, repository: str) -> str:
        # The namespace replaces the image's own, because some registries allow only one level.
        if self._namespace:
            repository = f"{self._namespace}/{repository.rpartition('/')[2]}"
        return f"{self._host}/{repository}"

    def media_type(self, client: Client, address: str, digest: str) -> str:
        options = ["--insecure"] if self._engine_allows_http() else []
        done = client.run("manifest", "inspect", *options, f"{address}@{digest}")
        if done.returncode:
            raise UserError(
                f"Cannot confirm what was pushed to {address}: {one_line(done.stderr)}. "
                "This user must be able to pull it, from this machine."
            )
        return str(json.loads(done.stdout).get("mediaType", ""))

    def _engine_allows_http(self) -> bool:
        """Whether the engine's settings allow HTTP, which the client does not find by itself."""
        settings = json.loads(docker("info", "--format={{json .RegistryConfig}}")) or {}
        if entry := (settings.get("IndexConfigs") or {}).get(self._host):
            return not entry["Secure"]
        try:
            name = urlsplit(f"//{self._host}").hostname or ""
            ip = ipaddress.ip_address("127.0.0.1" if name == "localhost" else name)
        except ValueError:
            return False
        networks = settings.get("InsecureRegistryCIDRs") or []
        return any(ip in ipaddress.ip_network(network) for network in networks)
