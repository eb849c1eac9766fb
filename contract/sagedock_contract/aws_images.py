"""Which of AWS's images one of ours stands in for. Their versions differ in some formats."""

import os
import re
import sys
from typing import NamedTuple

from sagedock_contract.rows import version_key

VARIABLE = "SAGEDOCK_AWS_IMAGE"


class AwsImage(NamedTuple):
    repository: str
    """Empty if only a tag was given, and both scikit-learn's and XGBoost's images have it."""
    tag: str

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}".removeprefix(":")

    @classmethod
    def parse(cls, text: str) -> "AwsImage":
        repository, _, tag = text.rpartition("/")[2].rpartition(":")
        return cls(repository, tag) if repository or tag[:1].isdigit() else cls(tag, "")

    @classmethod
    def from_environment(cls) -> "AwsImage":
        """The image that the variable names, or with no variable none in particular."""
        return cls.parse(os.environ.get(VARIABLE, ""))

    @property
    def is_xgboost(self) -> bool:
        return self.repository in ("sagemaker-xgboost", "xgboost")

    @property
    def is_scikit_learn(self) -> bool:
        """Whether it may be AWS's scikit-learn image. A row's own version, such as 1.2, is none."""
        is_tag = bool(re.match(r"[\d.]+-\d|0\.20", self.tag))
        return is_tag and self.repository in ("sagemaker-scikit-learn", "")

    def for_algorithm(self) -> "AwsImage":
        """As algorithm mode takes it. Only XGBoost's image has that, so a bare tag is XGBoost's."""
        return self if self.repository or not self.tag else AwsImage("sagemaker-xgboost", self.tag)

    @property
    def xgboost_version(self) -> tuple[int, ...]:
        """(1, 2, 1) for XGBoost's tag 1.2-1. With no such tag, it is above any version.

        The repository `xgboost` counts as the oldest version.
        """
        if self.repository == "xgboost":
            return (0,)
        return (self.is_xgboost and version_key(self.tag)) or (sys.maxsize,)
