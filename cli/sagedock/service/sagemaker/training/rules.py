"""A job's debugger rules: their statuses, and the action that stops the job."""

import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sagedock.platform.debugger import Verdict
from sagedock.platform.jobs.description import RuleSet
from sagedock.service.state.records import Record
from sagedock.storage.s3 import Storage
from sagedock_contract.errors import UserError
from sagedock_contract.rules import parse_rule

_STATUSES = {"fired": "IssuesFound", "passed": "NoIssuesFound"}
_NOT_PARAMETERS = ("rule_to_invoke", "action_json", "source_s3_uri")
_LARGEST_RULE = 2**20


def first_statuses(record: Record, arn_prefix: str) -> Record:
    """The two lists of a new job's record."""

    def status(config: Record, state: str, details: str | None = None) -> Record:
        name = config["RuleConfigurationName"]
        job = f"{record['TrainingJobName'][:26]}-{name[:26]}".lower()
        return {
            "RuleConfigurationName": name,
            "RuleEvaluationJobArn": f"{arn_prefix}:processing-job/{job}",
            "RuleEvaluationStatus": state,
            "StatusDetails": details,
            "LastModifiedTime": time.time(),
        }

    lists = {
        "DebugRuleEvaluationStatuses": [
            status(each, "InProgress") for each in record.get("DebugRuleConfigurations", [])
        ],
        "ProfilerRuleEvaluationStatuses": [
            status(each, "Error", "sagedock has no profiler.")
            for each in record.get("ProfilerRuleConfigurations", [])
        ],
    }
    return {key: statuses for key, statuses in lists.items() if statuses}


class RuleStatuses:
    """The rules of one job, whose statuses it keeps up to date in the job's record."""

    def __init__(self, record: Record, update: Callable[..., None]) -> None:
        self._configs: list[Record] = record.get("DebugRuleConfigurations", [])
        self._statuses: list[Record] = record.get("DebugRuleEvaluationStatuses", [])
        self._has_hook, self._update = "DebugHookConfig" in record, update
        self._lock = threading.Lock()

    def rule_sets(self, scratch: Path, storage: Storage) -> list[RuleSet]:
        """The rules that can be evaluated. The code of the user's own goes below `scratch`."""
        # A verdict names only its rule, so one debugger can judge each rule only once.
        debuggers: dict[int, dict[str, tuple[int, str]]] = defaultdict(dict)
        seen: Counter[str] = Counter()
        for index, config in enumerate(self._configs):
            try:
                text = self._spell(config, scratch / f"rule-{index}", storage)
                name = parse_rule(text).name
            except UserError as error:
                self._set(index, "Error", str(error))
            else:
                debuggers[seen[name]][name] = (index, text)
                seen[name] += 1
        return [
            RuleSet(
                [text for _, text in rules.values()],
                partial(self._take_verdict, rules),
                writes_report=not number,
            )
            for number, rules in debuggers.items()
        ]

    def give_up(self) -> None:
        """Give the status Error to those that have no verdict once the job has ended."""
        for index, status in enumerate(self._statuses):
            if status["RuleEvaluationStatus"] == "InProgress":
                self._set(index, "Error", "The job ended before this rule had a verdict.")

    def _spell(self, config: Record, folder: Path, storage: Storage) -> str:
        """The rule as `parse_rule` reads it."""
        if not self._has_hook:
            raise UserError("The job saves no tensors. Give it a DebugHookConfig.")
        given = config.get("RuleParameters", {})
        name = given.get("rule_to_invoke", "")
        if source := given.get("source_s3_uri"):
            folder.mkdir()
            (folder / "rule.py").write_bytes(storage.read(source, _LARGEST_RULE))
            name = f"{folder}/rule.py:{name}"
        elif not name.isidentifier():  # or it could name a file of this machine
            raise UserError(f"There is no rule {name!r}. Correct rule_to_invoke.")
        parameters = (f"{k}={value}" for k, value in given.items() if k not in _NOT_PARAMETERS)
        return f"{name}:{','.join(parameters)}"

    def _take_verdict(self, rules: dict[str, tuple[int, str]], verdict: Verdict) -> bool:
        """Record a verdict, and return whether its rule's action is to stop the job."""
        index, _ = rules[verdict["rule"]]
        self._set(index, _STATUSES.get(verdict["status"], "Error"), verdict["message"])
        return "stoptraining" in actions_of(self._configs[index])

    def _set(self, index: int, status: str, details: str) -> None:
        with self._lock:
            self._statuses[index] |= {
                "RuleEvaluationStatus": status,
                "StatusDetails": details[:1024],
                "LastModifiedTime": time.time(),
            }
            self._update(DebugRuleEvaluationStatuses=self._statuses)


def actions_of(config: Record) -> list[str]:
    try:
        actions = json.loads(config.get("RuleParameters", {}).get("action_json", "[]"))
        return [each["name"] for each in (actions if isinstance(actions, list) else [actions])]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise UserError('action_json must be a list such as [{"name": "stoptraining"}].') from None
