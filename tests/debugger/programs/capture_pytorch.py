"""capture_pytorch.py FOLDER"""

import sys

import smdebug.pytorch as smd
import torch
from read_back import run_cases
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

EVERY_STEP = smd.SaveConfig(save_interval=1)


def train(hook, dtype=torch.float32, steps=3):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)).to(dtype)
    criterion = nn.CrossEntropyLoss()
    hook.register_module(model)
    hook.register_loss(criterion)
    hook.set_mode(smd.modes.TRAIN)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    copies = {}

    def copy(name, tensor):
        copies[name, "TRAIN", step] = tensor.detach().float().numpy().copy()

    model[1].register_forward_hook(lambda module, inputs, output: copy("1_output_0", output))
    for step in range(steps):  # noqa: B007
        optimizer.zero_grad()
        loss = criterion(model(torch.randn(5, 4).to(dtype)), torch.randint(3, (5,)))
        loss.backward()
        copy("CrossEntropyLoss_output_0", loss)
        for name, parameter in model.named_parameters():
            copy(f"Sequential_{name}", parameter)
            copy(f"gradient/Sequential_{name}", parameter.grad)
        optimizer.step()
    hook.close()
    return copies


def hook_for_all(folder, **options):
    collections = ["weights", "biases", "gradients", "relu_output"]
    hook = smd.Hook(folder, save_config=EVERY_STEP, include_collections=collections, **options)
    hook.get_collection("relu_output")
    return hook


def float32(folder):
    return train(hook_for_all(folder))


def bfloat16(folder):
    return train(hook_for_all(folder), torch.bfloat16)


def tensorboard(folder):
    hook = hook_for_all(folder, export_tensorboard=True)
    hook.save_scalar("size", 7)
    train(hook)
    events = EventAccumulator(f"{folder}/tensorboard/TRAIN").Reload()
    scalars = {
        tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }
    return {"scalars": scalars, "histograms": events.Tags()["histograms"]}


def other_types(folder):
    hook = smd.Hook(folder, save_all=True)
    model = nn.Identity()
    hook.register_module(model)
    types = (torch.int8, torch.int16, torch.float16, torch.complex64, torch.bool)
    values = [torch.tensor([-3, 0, 5]).to(dtype) for dtype in types]
    model([*values, torch.eye(2).to_sparse()])
    hook.close()
    values.append(torch.eye(2))
    return {(f"Identity_output_{n}", "GLOBAL", 0): value.numpy() for n, value in enumerate(values)}


def scalars_between_saved_steps(folder):
    hook = smd.Hook(folder)
    model = nn.Identity()
    hook.register_module(model)
    hook.save_scalar("before", 9.0)
    total = torch.zeros(1)
    for _ in range(2):
        for mode in (smd.modes.TRAIN, smd.modes.EVAL):
            hook.set_mode(mode)
            model(total)
            total += 1
            hook.save_scalar("total", total)
    hook.close()


def scalars_alone(folder):
    hook = smd.Hook(folder)
    for value in (1.0, 2.0, 3.0):
        hook.save_scalar("value", value)
    hook.close()


run_cases(
    sys.argv[1],
    [float32, bfloat16, tensorboard, other_types, scalars_between_saved_steps, scalars_alone],
)
