"""Scripts for jobs of several hosts."""

# Each rank says that it is ready, then acts on the file named `order` in its host's code folder.
OBEDIENT = """
import json, os, pathlib, signal, sys, time
hosts = json.loads(os.environ["SM_HOSTS"])
rank = int(os.environ.get("RANK", hosts.index(os.environ["SM_CURRENT_HOST"])))
model = pathlib.Path(os.environ["SM_MODEL_DIR"])

def save(*_):
    while pathlib.Path("hold").exists():
        time.sleep(0.02)
    (model / f"saved-{rank}").touch()
    sys.exit(0)

signal.signal(signal.SIGTERM, save)
if "OMPI_COMM_WORLD_RANK" in os.environ:
    from mpi4py import MPI
    MPI.COMM_WORLD.Barrier()
(model / f"ready-{rank}").touch()
while not pathlib.Path("order").exists():
    time.sleep(0.02)
exec(pathlib.Path("order").read_text())
"""

# Ranks train on different rows, once averaging and once not, and each compares both results with
# one process that is given all the rows.
AVERAGING = """
import json, os, torch, torch.distributed as dist
if "RANK" in os.environ:
    dist.init_process_group("gloo")
else:
    hosts = json.loads(os.environ["SM_HOSTS"])
    rank = hosts.index(os.environ["SM_CURRENT_HOST"])
    dist.init_process_group("gloo", rank=rank, world_size=len(hosts))
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
inputs, targets = torch.randn(8 * size, 5), torch.randn(8 * size, 1)

def train(rows, wrap=lambda model: model):
    torch.manual_seed(1)
    model = wrap(torch.nn.Linear(5, 1))
    for _ in range(10):
        model.zero_grad()
        torch.nn.functional.mse_loss(model(inputs[rows]), targets[rows]).backward()
        for weights in model.parameters():
            weights.data -= 0.1 * weights.grad
    return torch.cat([weights.flatten() for weights in model.parameters()])

own, combined = slice(rank, None, size), train(slice(None))
averaged = train(own, torch.nn.parallel.DistributedDataParallel)
result = {
    "size": size,
    "host": os.environ["SM_CURRENT_HOST"],
    "averaged": (averaged - combined).abs().max().item(),
    "control": (train(own) - combined).abs().max().item(),
}
json.dump(result, open(f"{os.environ['SM_MODEL_DIR']}/{rank}.json", "w"))
dist.barrier()
dist.destroy_process_group()
"""


def start_obedient(job):
    """Start a job of OBEDIENT with one rank a host, and wait until every rank is ready."""
    job.start()
    for rank, host in enumerate(job.hosts):
        host.wait_for(f"model/ready-{rank}")
    return job.hosts


def order(host, statement):
    draft = host.tree / "code/draft"
    draft.write_text(statement)
    draft.rename(draft.with_name("order"))


def assert_averaged(job, per_host=1):
    for rank in range(len(job.hosts) * per_host):
        host = job.hosts[rank // per_host]
        result = host.read_json(f"model/{rank}.json")
        assert (result["size"], result["host"]) == (len(job.hosts) * per_host, host.name)
        assert result["averaged"] < 1e-5
        assert result["control"] > 1e-2
