"""The PyTorch interface, on gloo for CPUs and NCCL for GPUs."""
