"""What AWS's images have and ours lack, and what to do about each."""

import re

from sagedock_contract.runtime import version_errors

_FIXES = {
    r"No module named 'sagemaker'": (
        "This image does not carry the SageMaker Python SDK. Add `sagemaker` to requirements.txt, "
        "or `sagemaker<3` if the script was written for version 2."
    ),
    r"No module named 'sagemaker\.(?!(core|train|serve|mlops)\b)|import name '\w+' from 'sagemaker'"
    r"|module 'sagemaker' has no attribute": (
        "Version 3 of the SageMaker Python SDK moved most of version 2's names. If the script was "
        "written for version 2, install `sagemaker<3`."
    ),
    r"No module named 'tensorflow_io|File system scheme 's3' not implemented": (
        "This image has no tensorflow_io, so TensorFlow cannot open s3:// paths. Read from a "
        "channel and write under /opt/ml; in the SDK's TensorFlow estimator, pass model_dir=False."
    ),
    r"No module named 'sagemaker_tensorflow'": (
        "This image has no PipeModeDataset. Give the channel the FastFile input mode, and read "
        "its files with tf.data."
    ),
    r"No module named 'horovod\.torch|cannot import name 'torch' from 'horovod'": (
        "This image has no Horovod for PyTorch. Use torch's DistributedDataParallel, which works "
        "under the mpi and torch_distributed distributions."
    ),
    r"No module named 'tensorflow_serving'": (
        "This image has no TensorFlow Serving, and so no gRPC. Send the request to "
        "context.rest_uri, or call the model from predict_fn."
    ),
    r"libfabric\.so|libefa\.so|libnccl-net[\w-]*\.so: cannot open|NET/OFI": (
        "This image has no EFA drivers, and hosts talk over TCP. Remove FI_PROVIDER and any "
        "option that selects efa or ofi."
    ),
    r"No module named 'smdistributed\.modelparallel": (
        "This image has no SageMaker model parallel library. Use torch's FSDP under the "
        "torch_distributed distribution."
    ),
    r"numpy\.dtype size changed|numpy\.core\.multiarray failed to import": (
        "A package was compiled for another NumPy. In requirements.txt, pin numpy to a version of "
        "that package's time, such as numpy<2."
    ),
    r"undefined symbol: _ZN(5torch|2at|3c10)": (
        "That package was compiled for another build of torch than this image's, which for CPUs is "
        "conda-forge's. Pin another release of torch, which then comes from PyPI."
    ),
}
_ANY_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")


def fix_for(text: str) -> str | None:
    """What to do about what an error message shows to be missing, or of another version."""
    for pattern, fix in _FIXES.items():
        if re.search(pattern, text):
            return fix
    if advice := version_errors.fix_for(text):
        return advice
    if missing := _ANY_MODULE.search(text):
        return (
            f"Put {missing[1]} beside the script, or add the package that provides it to "
            "requirements.txt."
        )
    return None
