"""The hyperparameters that every classifier takes, which arrive as `--name value` arguments."""

import argparse
import json
import math
from collections.abc import Callable
from typing import Any, NoReturn

from .errors import InputError


class Parser(argparse.ArgumentParser):
    """Takes `batch_size` and `batch-size` alike, and refuses a name it does not know."""

    def __init__(self, *, epochs: int, learning_rate: float, units: int) -> None:
        super().__init__(allow_abbrev=False)
        self._names: list[str] = []
        self.add("epochs", positive_int, epochs, "passes over the training images")
        self.add("batch_size", positive_int, 128, "images per step, over all processes together")
        self.add("learning_rate", positive_float, learning_rate, "peak of the schedule")
        self.add("units", positive_int, units, "width of the dense layers")
        self.add("seed", seed, 0, "fixes the first weights and the order of the images")
        self.add("classes", class_names, None, "names for labels 0, 1, ...")
        self.add("image_size", positive_int, None, "side to which picture files are resized")

    def add(self, name: str, convert: Callable[[str], Any], default: object, meaning: str) -> None:
        self._names.append(name)
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        self.add_argument(*spellings, type=convert, default=default, help=meaning)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. The hyperparameters are: {', '.join(self._names)}.")


def positive_int(text: str) -> int:
    return int(_number(text, "a whole number above 0", lambda n: n > 0 and n.is_integer()))


def positive_float(text: str) -> float:
    return _number(text, "a number above 0", lambda n: 0 < n < math.inf)


def fraction(text: str) -> float:
    return _number(text, "a number between 0 and 1", lambda n: 0 < n < 1)


def seed(text: str) -> int:
    wanted = f"a whole number from 0 to {2**32 - 1}"
    return int(_number(text, wanted, lambda n: 0 <= n < 2**32 and n.is_integer()))


def _number(text: str, wanted: str, is_valid: Callable[[float], bool]) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not is_valid(number):
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
    return number


def class_names(text: str) -> list[str]:
    """Read a JSON list, or names separated by commas."""
    try:
        listed = json.loads(text) if text.lstrip().startswith("[") else text.split(",")
    except ValueError:
        raise argparse.ArgumentTypeError('write a list as JSON, such as ["cat", "dog"]') from None
    names = [str(name).strip() for name in listed]
    if not all(names) or len(set(names)) < len(names):
        raise argparse.ArgumentTypeError("give each class a name of its own")
    return names
