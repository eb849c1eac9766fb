"""Stores what smdebug's own reader finds in a trial, for comparison outside the runtime."""

import pickle
from pathlib import Path

from smdebug.trials import create_trial


def read_back(folder):
    """{(tensor name, mode, step of that mode): value}"""
    trial = create_trial(str(folder))
    values = {}
    for step in trial.steps():
        mode, mode_step = trial.mode_modestep(step)
        for name in trial.tensor_names(step=step):
            values[name, mode.name, mode_step] = trial.tensor(name).value(mode_step, mode)
    return values


def run_cases(folder, cases):
    """Each case trains into a folder of its own, and returns its own copies of the tensors."""
    results = {}
    for case in cases:
        trial = Path(folder, case.__name__)
        copies = case(str(trial))
        results[case.__name__] = {"copies": copies, "saved": read_back(trial)}
    Path(folder, "results.pickle").write_bytes(pickle.dumps(results))
