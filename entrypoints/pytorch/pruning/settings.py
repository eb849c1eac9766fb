"""The classifier's hyperparameters, and those of pruning."""

import argparse
from collections.abc import Callable

from common.hyperparameters import Parser, fraction, positive_int


def read_settings() -> argparse.Namespace:
    parser = Parser(epochs=3, learning_rate=0.01, units=64)
    parser.add("network", _one_of("plain", "residual"), "plain", "the kind of network")
    parser.add("filters", positive_int, 16, "width of the first stage; later ones double it")
    parser.add("ranking", _one_of("taylor", "random"), "taylor", "what picks the filters to remove")
    parser.add("rounds", _count, 3, "maximum rounds of removing filters and fine-tuning")
    parser.add("prune_fraction", fraction, 0.25, "of each unpruned layer, removed in each round")
    parser.add("fine_tune_epochs", positive_int, 1, "passes over the images after each removal")
    parser.add("accuracy_floor", fraction, None, "lowest validation accuracy to accept")
    return parser.parse_args()


def _count(text: str) -> int:
    try:
        return 0 if float(text) == 0 else positive_int(text)
    except (ValueError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up") from None


def _one_of(*names: str) -> Callable[[str], str]:
    def choose(text: str) -> str:
        if (name := text.strip().lower()) not in names:
            raise argparse.ArgumentTypeError(f"{text!r} is not {' or '.join(names)}")
        return name

    return choose
