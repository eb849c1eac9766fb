"""Which of AWS's images one of ours stands in for. Their versions differ in some formats."""

import os
import re
from typing import NamedTuple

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

    def is_xgboost_up_to(self, *version: int) -> bool:
        """Whether it is AWS's XGBoost image, of this version or an earlier one.

        Tag 1.2-1 is (1, 2, 1). The repository `xgboost` is older than any such tag.
        """
        numbers = tuple(map(int, re.findall(r"\d{1,9}", self.tag)[:3]))
        return self.repository == "xgboost" or (self.is_xgboost and () < numbers <= version)
