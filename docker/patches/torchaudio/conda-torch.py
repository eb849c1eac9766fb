"""Let torchaudio 2.1.2 take conda-forge's torch, which calls itself 2.1.2.post104.

This can go with the row for PyTorch 2.1.
"""

from pathlib import Path

for path in Path().glob("torchaudio-2.1.2.dist-info/METADATA"):
    path.write_bytes(path.read_bytes().replace(b"torch (==2.1.2)", b"torch (==2.1.2.*)"))
