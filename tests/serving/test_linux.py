import os
import subprocess
import sys

# A new process, since this one's allocator has long since adapted.
FAULTS = """
import resource, sys
from sagedock_serving import linux
if sys.argv[1] == "keep":
    linux.keep_free_memory()
for _ in range(5):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    copies = [b"x" * 600_000 for _ in range(8)]
    del copies
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def faults(mode):
    environment = {"PYTHONPATH": os.pathsep.join(sys.path)}
    return int(subprocess.check_output([sys.executable, "-c", FAULTS, mode], env=environment))


def test_memory_that_one_large_body_freed_serves_the_next():
    assert faults("keep") < faults("default") / 10
