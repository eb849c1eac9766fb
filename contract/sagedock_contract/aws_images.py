"""Which of AWS's images one of ours stands in for. Their versions differ in some formats."""

import os
import re
from typing import NamedTuple

VARIABLE = "SAGEDOCK_AWS_IMAGE"


class AwsImage(NamedTuple):
    repository: str
    tag: str

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}"

    @classmethod
    def from_environment(cls) -> "AwsImage":
        """The image that the variable names, or with no variable none in particular."""
        repository, _, tag = os.environ.get(VARIABLE, "").rpartition("/")[2].partition(":")
        return cls(repository, tag)

    @property
    def is_xgboost(self) -> bool:
        return self.repository in ("sagemaker-xgboost", "xgboost")

    def is_xgboost_up_to(self, *version: int) -> bool:
        """Whether it is AWS's XGBoost image, of this version or an earlier one.

        Tag 1.2-1 is (1, 2, 1). The repository `xgboost` is older than any such tag.
        """
        numbers = tuple(map(int, re.findall(r"\d{1,9}", self.tag)[:3]))
        return self.repository == "xgboost" or (self.is_xgboost and () < numbers <= version)
