import pytest

from sagedock_contract.runtime.absent_modules import cure_for

MISSING = "ModuleNotFoundError: No module named "


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        (MISSING + "'sagemaker'", "Add `sagemaker`"),
        (MISSING + "'sagemaker_tensorflow'", "FastFile"),
        (MISSING + "'tensorflow_io'", "model_dir=False"),
        ("UnimplementedError: File system scheme 's3' not implemented", "model_dir=False"),
        ("AttributeError: module 'tensorflow' has no attribute 'estimator'", "Keras"),
        (MISSING + "'horovod.torch'", "DistributedDataParallel"),
        (MISSING + "'tensorflow_serving'", "rest_uri"),
        ("OSError: libfabric.so.1: cannot open shared object file", "EFA"),
        (MISSING + "'timm'", "Put timm beside the script"),
    ],
)
def test_the_cure_fits_the_error(error, cure):
    assert cure in cure_for(error)


@pytest.mark.parametrize("error", ["ValueError: sagemaker", MISSING + "'torch.six'"])
def test_other_errors_get_none(error):
    assert cure_for(error) is None
