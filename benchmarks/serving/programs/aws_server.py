"""AWS's own `serve`. It has no setting for its log level, so LOG_LEVEL edits a copy of its file."""

import os
import re
from pathlib import Path

from sagemaker_pytorch_serving_container import serving, torchserve

if __name__ == "__main__":
    if level := os.environ.get("LOG_LEVEL"):
        stock = Path(torchserve.DEFAULT_TS_LOG_FILE).read_text()
        edited = Path("log4j2.xml").absolute()
        edited.write_text(re.sub(r'level="(info|all)"', f'level="{level}"', stock))
        torchserve.DEFAULT_TS_LOG_FILE = str(edited)
    # Outside a container, /etc is not ours to write in.
    torchserve.TS_CONFIG_FILE = os.path.abspath("sagemaker-ts.properties")
    serving.main()
