"""The older PyTorch interface in a lone process. tests/images has both interfaces on two hosts."""

import subprocess

import pytest

PROGRAM = """
import smdistributed.dataparallel.torch.distributed as dist
import torch
dist.init_process_group()
value = torch.tensor(3)
dist.all_reduce(value, op=dist.ReduceOp.SUM)
print(dist.get_rank(), dist.get_local_rank(), dist.get_world_size(), value.item())
"""


@pytest.mark.slow
def test_a_lone_pytorch_process_is_a_world_of_one(runtime):
    output = subprocess.check_output(
        [runtime.bin / "python", "-c", PROGRAM], env=runtime.environment, text=True
    )
    assert output.splitlines()[-1] == "0 0 1 3"
