"""torch.compile where there is no C++ compiler, as in the inference images."""

import pytest

from support.endpoints import PUPPET

pytestmark = pytest.mark.rarely_changed

ON_LOAD = """
    imported_early = "torch._dynamo" in sys.modules
    import torch
    triple = torch.compile(torch.nn.Linear(1, 1, bias=False), mode="reduce-overhead")
    triple.load_state_dict({"_orig_mod.weight": torch.tensor([[3.0]])})

    @torch.compile(fullgraph=True)
    def double(x):
        return 2 * x

    rectifier = torch.nn.ReLU()
    rectifier.compile()
"""


@pytest.mark.slow
def test_models_run_uncompiled_with_one_warning(single):
    files = {"code/inference.py": PUPPET, "on_load.py": ON_LOAD}
    with single(files, CXX="no-such-compiler") as endpoint:
        assert (
            endpoint.ready().evaluate("rectifier(double(triple(torch.ones(1)))).item()").json() == 6
        )
        assert endpoint.evaluate("imported_early").json() is False
        assert endpoint.log().count("no C++ compiler") == 1
