raise ImportError(
    "horovod.torch is not in this image, because Horovod no longer builds. Use "
    "torch.nn.parallel.DistributedDataParallel, with the torch_distributed distribution.",
    name=__name__,
)
