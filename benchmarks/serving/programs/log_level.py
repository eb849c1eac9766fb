"""AWS's Java servers have no setting for their log level, so LOG_LEVEL edits a copy of its file."""

import os
import re
from pathlib import Path


def with_log_level(stock: str) -> str:
    if not (level := os.environ.get("LOG_LEVEL")):
        return stock
    edited = Path("log4j2.xml").absolute()
    edited.write_text(re.sub(r'level="(info|all)"', f'level="{level}"', Path(stock).read_text()))
    return str(edited)
