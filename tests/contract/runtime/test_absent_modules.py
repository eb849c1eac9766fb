import pytest

from sagedock_contract.runtime.absent_modules import fix_for

MISSING = "ModuleNotFoundError: No module named "


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (MISSING + "'sagemaker'", "Add `sagemaker`"),
        (MISSING + "'sagemaker.session'", "install `sagemaker<3`"),
        (MISSING + "'sagemaker.serverless'", "install `sagemaker<3`"),
        ("AttributeError: module 'sagemaker' has no attribute 'Session'", "`sagemaker<3`"),
        ("ImportError: cannot import name 'Session' from 'sagemaker' (a.py)", "`sagemaker<3`"),
        (MISSING + "'sagemaker_tensorflow'", "FastFile"),
        (MISSING + "'tensorflow_io'", "model_dir=False"),
        ("UnimplementedError: File system scheme 's3' not implemented", "model_dir=False"),
        ("AttributeError: module 'tensorflow' has no attribute 'estimator'", "Keras"),
        (MISSING + "'horovod.torch'", "DistributedDataParallel"),
        (MISSING + "'tensorflow_serving'", "rest_uri"),
        ("OSError: libfabric.so.1: cannot open shared object file", "EFA"),
        ("ValueError: numpy.dtype size changed, may indicate binary incompatibility", "numpy<2"),
        ("OSError: libtorchtext.so: undefined symbol: _ZN5torch6detail10class_base", "conda-forge"),
        (MISSING + "'timm'", "Put timm beside the script"),
    ],
)
def test_the_fix_fits_the_error(error, fix):
    assert fix in fix_for(error)


@pytest.mark.parametrize("error", ["ValueError: sagemaker", MISSING + "'torch.six'"])
def test_other_errors_get_none(error):
    assert fix_for(error) is None
