"""Lets a test spell out the user's files."""

import textwrap
from pathlib import Path


def write_tree(root, files):
    """Write {relative path: text or bytes}. Text is dedented."""
    root = Path(root)
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        path.write_bytes(content)
    return root
