"""Where installed packages came from: which of them can move, and no credential on record."""

import json
import os
import re
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from sagedock_contract.requirement_files import (
    RequirementsFile,
    files_in,
    normalized,
    pins,
    release_of,
    wheels_in,
)
from sagedock_contract.runtime import cache_keys, venvs
from sagedock_contract.secrets import has_credentials, without_credentials
from sagedock_contract.text import decode

EDITABLES = "editable"
"""The folder of an environment that holds its copies of local editable projects."""

_REMOTE_INCLUDE = re.compile(r"(-[rc]|--requirement|--constraint)[=\s]*\S+://")
_GIT = re.compile(r"\bgit\+(\w+://[^/\s]*/[^\s@#]*)(?:@([^\s#]+))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_GIT_SECONDS = 5
_DEPENDENCY = re.compile(r"^((?:Requires-Dist: )?([\w.-]+)(?:\[[^\]]*\])?) ?@ ?(\S+)", re.M)
_CREDENTIAL_FILES = re.compile(
    r"(^|/)(\.env[^/]*|[^/]*\.env|\.netrc|\.pypirc|pip\.conf|\.git-credentials|\.aws/.*|\.ssh/.*)$"
)
_LARGEST_SEARCHED = 1 << 20


def unpinned(root: Path, lines: list[str], used_index: bool) -> list[str]:
    """What another installation of these lines might find in another version."""
    pinned = {name for name, is_fixed in pins(lines).items() if is_fixed}
    is_remote = used_index or any("://" in line for line in lines)
    found = ["a file that it includes by address"] * any(map(_REMOTE_INCLUDE.match, lines))
    for each in metadata.distributions(path=[str(venvs.site_packages(root))]):
        if origin := json.loads(each.read_text("direct_url.json") or "{}"):
            revision = origin.get("vcs_info", {}).get("requested_revision", "")
            moves = not (is_local(origin, root) or _COMMIT.fullmatch(revision))
        else:
            moves = is_remote and normalized(each.name) not in pinned
        if moves and each.read_text("INSTALLER"):
            found.append(f"{each.name} {each.version}")
    return sorted(found, key=str.lower)


def fetched(roots: Iterable[Path], requirements: RequirementsFile, code_dir: Path) -> list[str]:
    """The normalized names of what these environments hold that did not come with the code."""
    carried = set(map(release_of, [*requirements.local_paths(), *wheels_in(code_dir)]))
    names = set()
    for root in roots:
        for each in metadata.distributions(path=[str(venvs.site_packages(root))]):
            name, origin = normalized(each.name), each.read_text("direct_url.json")
            came = is_local(json.loads(origin), root) if origin else (name, each.version) in carried
            if not came and each.read_text("INSTALLER"):
                names.add(name)
    return sorted(names)


def is_local(origin: dict[str, object], root: Path) -> bool:
    """Whether a direct_url.json names a file or folder that came with the code."""
    # pip keeps its checkouts for `-e git+...` in src, and records them as local folders.
    address, checkouts = str(origin["url"]), f"{(root / 'src').as_uri()}/"
    return (
        address.startswith("file:")
        and not address.startswith(checkouts)
        and "vcs_info" not in origin
    )


def branches(lines: Iterable[str]) -> str | None:
    """A digest of the commits that Git requirements name now. None if a server does not say."""
    heads = []
    for address, revision in (found for line in lines for found in _GIT.findall(line)):
        if _COMMIT.fullmatch(revision):
            continue
        try:
            heads.append(
                subprocess.check_output(
                    ["git", "ls-remote", "--", address, revision or "HEAD"],
                    env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=_GIT_SECONDS,
                    start_new_session=True,  # so that ssh has no terminal to ask at
                )
            )
        except (OSError, ValueError, subprocess.SubprocessError):
            return None
    return cache_keys.digest(heads)


def remove_credentials(root: Path) -> None:
    """Take credentials out of what pip and the build tools have recorded in an environment."""
    site_packages = venvs.site_packages(root)
    for path in site_packages.glob("*.dist-info/direct_url.json"):
        origin = json.loads(path.read_bytes())
        if (parts := urlsplit(origin["url"])).scheme != "file":
            # Some servers of files take a token as one of the folders.
            place = parts.path if "vcs_info" in origin else f"/{parts.path.rpartition('/')[2]}"
            origin["url"] = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{place}"
            path.write_text(json.dumps(origin))

    def without_address(dependency: re.Match[str]) -> str:
        if not has_credentials(dependency[3]):
            return dependency[0]
        # Its name alone is enough once it is installed. Otherwise that would mean the index's.
        installed = metadata.distributions(name=dependency[2], path=[str(site_packages)])
        return dependency[1] if any(installed) else without_credentials(dependency[0])

    records = [*site_packages.glob("*.dist-info/METADATA")]
    for folder in (root / EDITABLES, root / "src"):
        records += folder.glob("**/*.egg-info/*")
    for path in filter(Path.is_file, records):
        text = path.read_text("latin-1")
        if (cleaned := _DEPENDENCY.sub(without_address, text)) != text:
            path.write_text(cleaned, "latin-1")


def editable_with_credentials(requirements: RequirementsFile) -> str | None:
    """What holds a credential in an editable requirement, whose whole folder has to stay."""
    listings = {path.resolve() for path in requirements.local_paths()}
    for project in requirements.editables():
        if isinstance(project, str):
            if has_credentials(project):
                return "its address"
            continue
        for name, path in files_in(project, leave_out={"__pycache__"}):
            if _CREDENTIAL_FILES.search(name):
                return name
            if path.stat().st_size <= _LARGEST_SEARCHED:
                text = decode(path.read_bytes(), errors="replace")
                if "://" not in text or "\0" in text:
                    continue
                # An index's address may hold a token that nothing marks as one.
                if has_credentials(text) or path.resolve() in listings:
                    return name
    return None
