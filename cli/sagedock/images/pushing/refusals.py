"""Turns what Docker prints after a failed push into a cause and a fix."""

import re

from sagedock.wording import option

POLICY = "docs/aws.md has the policy"


def one_line(output: str) -> str:
    return " ".join(output.replace("Error response from daemon:", "").split()).rstrip(".")


def explain_refusal(uri: str, output: str) -> str:
    said = one_line(output)
    # The repository's own name may hold any of these words.
    words = re.sub(r"\S*/\S*", "", said.lower())
    if action := re.search(r"not authorized to perform: (ecr:\w+)", said):
        return f"Pushing {uri} needs the permission {action[1]}. Grant it: {POLICY}."
    if re.search(r"\bimmutable\b|cannot be overwritten", words):
        return (
            f"{uri} exists already, and its repository's tags are immutable. "
            f"Push under a new one with {option('tags')}, or make the tags mutable."
        )
    if "no basic auth credentials" in words:
        fix = f"Run docker login, or give {option('username')} and {option('password')}."
    elif re.search(r"\b(denied|unauthorized|forbidden|40[13])\b", words):
        fix = f"This user lacks a permission to push there. For ECR, {POLICY}."
    elif words.endswith("eof"):
        fix = f"Check the network. ECR also hangs up when a permission is missing: {POLICY}."
    else:
        fix = "Check the registry, and that the Docker engine can reach it."
    return f"Cannot push {uri}: {said}. {fix}"
