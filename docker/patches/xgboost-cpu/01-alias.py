"""Also register the CPU build as `xgboost`, which smdebug looks up and requirements name.

Otherwise such a requirement would install the CUDA build over it.
This can go once a wheel can provide a second name to pip.
"""

from pathlib import Path

[record] = Path().glob("xgboost_cpu-*.dist-info")
version = record.stem.partition("-")[2]
alias = Path(f"xgboost-{version}.egg-info")  # a wheel may hold only one .dist-info
alias.mkdir()
(alias / "PKG-INFO").write_text(f"Metadata-Version: 2.1\nName: xgboost\nVersion: {version}\n")
