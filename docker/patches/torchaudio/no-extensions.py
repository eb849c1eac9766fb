"""Remove the extensions of torchaudio 0.13.1, which need CUDA. It then uses Python instead.

This can go with the row for PyTorch 1.13.
"""

from pathlib import Path

if any(Path().glob("torchaudio-0.13.1.dist-info")):
    for path in Path().glob("torchaudio/*.so"):
        path.unlink()
