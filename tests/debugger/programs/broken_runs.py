"""broken_runs.py FOLDER: trains one small network many ways, and judges each run by every rule."""

import json
import sys
from pathlib import Path

import smdebug.pytorch as smd
import torch
from sklearn.datasets import load_digits
from torch import nn

from sagedock_contract.rules import DEFAULT_RULES, hook_config, parse_rule
from sagedock_debugger.evaluation import evaluate_rules
from sagedock_debugger.trial import TrialReader

FOLDER = Path(sys.argv[1])
RULES = [*DEFAULT_RULES, "tensor_variance:min_threshold=1e-5,max_threshold=10"]
SPECS = [parse_rule(rule) for rule in RULES]

torch.set_num_threads(1)
torch.manual_seed(0)
_digits, _order = load_digits(), torch.randperm(1797)
IMAGES = (torch.tensor(_digits.data, dtype=torch.float32)[_order] - 5) / 6
LABELS = torch.tensor(_digits.target)[_order]
TRAINING = torch.arange(400, 1797)


def network():
    return nn.Sequential(
        *(nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU()),
        *(nn.Linear(48, 32), nn.Tanh(), nn.Linear(32, 10)),
    )


def shallow(activation):
    return nn.Sequential(nn.Linear(64, 32), activation, nn.Linear(32, 10))


def shrink(model):
    for parameter in model.parameters():
        parameter.mul_(0.001)


def deep_sigmoids():
    hidden = [layer for _ in range(12) for layer in (nn.Linear(8, 8), nn.Sigmoid())]
    return nn.Sequential(nn.Linear(64, 8), *hidden, nn.Linear(8, 10))


def normalized_convolutions():
    return nn.Sequential(
        *(nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)),
        *(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 10)),
    )


def train(
    name,
    build=network,
    spoil=lambda model: None,
    rate=0.05,
    rows=TRAINING,
    labels=LABELS,
    epochs=3,
    steps=25,
    config=None,
):
    torch.manual_seed(0)
    model, criterion = build(), nn.CrossEntropyLoss()
    with torch.no_grad():
        spoil(model)
    base = {"LocalPath": str(FOLDER / name)}
    config = base | config if config else hook_config(SPECS, base)
    (FOLDER / "hook.json").write_text(json.dumps(config))
    hook = smd.Hook.create_from_json_file(str(FOLDER / "hook.json"))
    hook.register_module(model)
    hook.register_loss(criterion)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate, momentum=0.9)
    for _ in range(epochs):
        hook.set_mode(smd.modes.TRAIN)
        for _ in range(steps):
            batch = rows[torch.randint(len(rows), (128,))]
            optimizer.zero_grad()
            criterion(model(IMAGES[batch]), labels[batch]).backward()
            optimizer.step()
        hook.set_mode(smd.modes.EVAL)
        with torch.no_grad():
            scores = model(IMAGES[:400])
            criterion(scores, labels[:400])
        hook.save_scalar("accuracy", (scores.argmax(1) == labels[:400]).float().mean())
    hook.close()
    trial, lines = TrialReader(FOLDER / name), []
    evaluate_rules(trial, trial.new_steps(), SPECS, lambda verdict: lines.append(verdict.as_json()))
    (FOLDER / f"{name}.jsonl").write_text("\n".join(lines))


def reduced(name):
    return {"CollectionName": name, "CollectionParameters": {"reductions": "abs_mean,variance"}}


def rows_with_few(label, keep):
    scarce = LABELS[TRAINING] == label
    return torch.cat([TRAINING[~scarce], TRAINING[scarce][:keep]])


train("healthy")
train("healthy_convolutions", normalized_convolutions, rate=0.005)
train("deep_sigmoids", deep_sigmoids, epochs=1, steps=2)
train("huge_rate", rate=1e12, epochs=1, steps=11)
train("diverging", lambda: shallow(nn.ReLU()), rate=1e6, epochs=1)
train("zero_rate", rate=0.0)
train("zeroed_layer", spoil=lambda model: model[2].weight.zero_(), epochs=1, steps=2)
train("frozen_layer", spoil=lambda model: model[2].weight.requires_grad_(False), epochs=1)
train("negative_biases", spoil=lambda model: model[2].bias.fill_(-3))
train("huge_weights", spoil=lambda model: model[4].weight.mul_(10_000), epochs=1, steps=2)
train("tiny_weights", spoil=lambda model: model[2].weight.mul_(0.001), epochs=1, steps=2)
train("tiny_everywhere", lambda: shallow(nn.Tanh()), shrink, epochs=1, steps=2)
train("thirty_examples", rows=TRAINING[:30], epochs=22, steps=8)
train("scarce_class", rows=rows_with_few(7, 4))
# One row in six, which nothing in the images tells apart.
train("ignored_class", labels=(torch.arange(1797) % 6 == 0).long(), epochs=1, steps=45)
train("losses_only", epochs=1, steps=2, config={"HookParameters": None})
train(
    "reductions_only",
    deep_sigmoids,
    epochs=1,
    steps=2,
    config={"CollectionConfigurations": [reduced("gradients"), reduced("weights")]},
)
