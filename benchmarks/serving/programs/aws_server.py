"""AWS's own `serve`."""

import os

from sagemaker_pytorch_serving_container import serving, torchserve

from benchmarks.serving.programs.log_level import with_log_level

if __name__ == "__main__":
    torchserve.DEFAULT_TS_LOG_FILE = with_log_level(torchserve.DEFAULT_TS_LOG_FILE)
    # Outside a container, /etc is not ours to write in.
    torchserve.TS_CONFIG_FILE = os.path.abspath("sagemaker-ts.properties")
    serving.main()
