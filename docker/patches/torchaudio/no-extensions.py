"""Remove the extensions of torchaudio 0.13.1, which need CUDA, and let it use Python instead.

This can go with the row for PyTorch 1.13.
"""

import re
from pathlib import Path

if any(Path().glob("torchaudio-0.13.1.dist-info")):
    for path in Path().glob("torchaudio/*.so"):
        path.unlink()
    for name, old, new in (
        ("_extension.py", r"\n_check_cuda_version\(\)\n", "\n"),
        # It expects the error that an earlier torch gave for a missing operator.
        ("functional/filtering.py", r"RuntimeError as err:\n.*\n +raise\n", "AttributeError:\n"),
    ):
        path = Path("torchaudio", name)
        path.write_text(re.sub(old, new, path.read_text()))
