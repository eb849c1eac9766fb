"""Sums through TensorFlow's own collectives: NCCL on GPUs, and a ring over gRPC on CPUs.

TensorFlow offers them without a strategy only through private modules, hence the version pin.
"""

import os
import socket
import sys
import zlib
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from sagedock_collectives.world import World
from sagedock_contract.settings import read_choice, read_float


class NativeSum:
    def __init__(self, world: World) -> None:
        """Join the other ranks without starting TensorFlow, so the script can still pick a GPU."""
        self._size = world.size
        self._timeout = read_float("SAGEDOCK_COLLECTIVE_TIMEOUT", 3600)
        self._task = f"/job:worker/replica:0/task:{world.rank}"
        self._order: tf.Variable | None = None
        cluster = tf.train.ClusterSpec({"worker": world.gather(_free_address(world))})
        context.context().configure_collective_ops(
            collective_leader="/job:worker/replica:0/task:0", device_filters=[self._task]
        )
        context.context().enable_collective_ops(
            _LateServerDef(
                cluster=cluster.as_cluster_def(),
                job_name="worker",
                task_index=world.rank,
                protocol="grpc",
            )
        )

    def __call__(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        kind = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
        with tf.device(f"{self._task}/device:{kind}:0"):
            if self._order is None:
                with tf.init_scope():
                    self._order = tf.Variable(0.0, trainable=False)
            # A counter would fall out of step as soon as one rank traced a function again.
            key = zlib.crc32(f"{tensor.dtype.name} {tensor.shape} {name}".encode()) >> 1
            return tf.raw_ops.CollectiveReduceV2(
                input=tensor,
                group_size=self._size,
                group_key=1,
                instance_key=key,
                ordering_token=[self._order.handle],
                merge_op="Add",
                final_op="Id",
                communication_hint="nccl" if kind == "GPU" else "ring",
                timeout_seconds=self._timeout,
            )


class _LateServerDef:
    """A ServerDef that takes TensorFlow's config when TensorFlow starts, and not before.

    The server makes the devices anew, and scripts choose their GPU and its memory after init().
    """

    def __init__(self, **fields: Any) -> None:
        self._definition = tf.train.ServerDef(**fields)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._definition, name)

    def SerializeToString(self) -> bytes:
        self._definition.default_session_config.CopyFrom(context.context().config)
        return bytes(self._definition.SerializeToString())


def choose(world: World) -> NativeSum | None:
    """None leaves sums to MPI, which is the faster of the two on CPUs."""
    choice = read_choice("SAGEDOCK_COLLECTIVES", "auto", ("auto", "mpi", "tensorflow"))
    if world.size == 1:
        return None
    # NCCL refuses two ranks on one GPU.
    has_gpu = len(tf.config.list_physical_devices("GPU")) >= world.local_size
    if not all(world.gather(choice == "tensorflow" or (choice == "auto" and has_gpu))):
        return None
    # Private, until TensorFlow has a public way to ask whether its runtime has started.
    if any(world.gather(context.context()._context_handle is not None)):
        if world.rank == 0:
            print(
                "sagedock: TensorFlow ran an operation before init(), so gradients travel over "
                "MPI. Call init() first to use TensorFlow's collectives and NCCL.",
                file=sys.stderr,
            )
        return None
    return NativeSum(world)


def _free_address(world: World) -> str:
    # The other hosts know this one by its name in the job, which need not be the container's.
    name = os.environ.get("SM_CURRENT_HOST") or socket.gethostname()
    host = "localhost" if world.local_size == world.size else name
    with socket.socket() as probe:
        probe.bind(("", 0))
        return f"{host}:{probe.getsockname()[1]}"
