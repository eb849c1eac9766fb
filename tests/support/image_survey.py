"""Runs inside an image, and prints as JSON what its files weigh and which should not be there."""

import hashlib
import json
import os
import re
import stat
import sys
from collections import defaultdict
from pathlib import Path

ADDED_BY_DOCKER = {"/dev", "/proc", "/sys"}
LARGE = 256 * 1024
CACHE = re.compile(
    r"/\.cache/|^/(root|tmp|var/tmp|build|var/cache/apt|var/lib/apt/lists|opt/python/pkgs)/"
)
NO_CACHE = re.compile(r"^/root/\.(bashrc|profile)$|/lock$")
MAY_HOLD_KEYS = re.compile(r"^/(etc|home|root)/|\.(pem|key|crt|cer)$|/id_\w+$|_key$")
PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----")


def regular_files(folder):
    for entry in os.scandir(folder):
        details = entry.stat(follow_symlinks=False)
        if stat.S_ISDIR(details.st_mode) and entry.path not in ADDED_BY_DOCKER:
            yield from regular_files(entry.path)
        elif stat.S_ISREG(details.st_mode):
            yield entry.path, details


def digest(path):
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def groups(items, key):
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return [group for group in found.values() if len(group) > 1]


def is_our_doing(copies):
    """The prefix is one layer, and Debian's git and perl packages hold a few files twice."""
    return not f"{os.path.commonpath(copies)}/".startswith(("/opt/python/", "/usr/"))


def certificates(*paths):
    text = "".join(Path(path).read_text() for path in paths)
    return set(re.findall(r"(?s)-----BEGIN CERTIFICATE-----.*?-----END", text))


def survey(host_bundle_digest):
    files = dict(regular_files("/"))
    unlinked = {details.st_ino: path for path, details in files.items()}.values()
    large = [path for path in unlinked if files[path].st_size >= LARGE]
    same_size = groups(large, lambda path: files[path].st_size)
    sensitive = list(filter(MAY_HOLD_KEYS.search, files))
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    debians = certificates(*Path("/usr/share/ca-certificates/mozilla").iterdir())
    copies = [group for paths in same_size for group in groups(paths, digest)]
    return {
        "bytes": sum(files[path].st_size for path in unlinked),
        "copies": list(filter(is_our_doing, copies)),
        "caches": [path for path in files if CACHE.search(path) and not NO_CACHE.search(path)],
        "keys": [path for path in sensitive if PRIVATE_KEY.search(Path(path).read_bytes())],
        "added authorities": len(certificates(bundle) - debians),
        "host bundles": [p for p in sensitive if p != bundle and digest(p) == host_bundle_digest],
    }


if __name__ == "__main__":
    print(json.dumps(survey(sys.argv[1])))
