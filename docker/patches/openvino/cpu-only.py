"""Remove the plug-ins for Intel's GPUs and NPUs, 58 MiB that no SageMaker host can use.

This can go once OpenVINO publishes a wheel without them.
"""

from pathlib import Path

for name in ("libopenvino_intel_gpu_plugin.so", "libopenvino_intel_npu_plugin.so", "cache.json"):
    Path("openvino/libs", name).unlink()
