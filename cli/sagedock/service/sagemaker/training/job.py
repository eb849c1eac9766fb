"""A training job: its request as the platform's description, and its progress as AWS's answer."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from sagedock import events
from sagedock.containers import ContainerOptions
from sagedock.containers.hosts import TOO_LONG, host_names
from sagedock.platform.jobs.description import JobDescription, JobInput
from sagedock.platform.jobs.run import JobStage
from sagedock.platform.jobs.training import training_environment
from sagedock.service.account import Account
from sagedock.service.sagemaker.images import place
from sagedock.service.sagemaker.jobs import PlatformJob
from sagedock.service.sagemaker.kinds import TRAINING
from sagedock.service.sagemaker.states import TrainingState
from sagedock.service.sagemaker.training.inputs import (
    config_files,
    hyperparameter,
    input_of,
    outputs_of,
)
from sagedock.service.sagemaker.training.rules import RuleStatuses
from sagedock.service.state.records import Record
from sagedock.storage import s3
from sagedock.storage.job_folder import JobOutput
from sagedock.storage.leases import temporary_folder


def transition(record: Record, status: str, message: str) -> Record:
    """The fields that move a job to another secondary status."""
    now, earlier = time.time(), record.get("SecondaryStatusTransitions", [])
    ended = [{"EndTime": now} | each for each in earlier]
    new = {"Status": status, "StartTime": now, "StatusMessage": message}
    return {"SecondaryStatus": status, "SecondaryStatusTransitions": [*ended, new]}


class Training(PlatformJob[TrainingState]):
    kind, activity = TRAINING, "Training"

    def __init__(self, account: Account, record: Record) -> None:
        super().__init__(account, record)
        self._rules = RuleStatuses(record, self._update)
        self._last_values: dict[str, float] = {}

    @property
    def hosts(self) -> list[str]:
        return host_names(self.record["ResourceConfig"]["InstanceCount"])

    def _inputs(self) -> list[JobInput]:
        return [input_of(self.record, each) for each in self.record.get("InputDataConfig", [])]

    def _outputs(self) -> list[JobOutput]:
        return outputs_of(self.record, self.state.framework)

    def _describe(self, stack: ExitStack) -> JobDescription:
        account, record, hosts = self.account, self.record, len(self.hosts)
        algorithm, is_isolated = record["AlgorithmSpecification"], record["EnableNetworkIsolation"]
        instance_type = record["ResourceConfig"]["InstanceType"]
        placement = place(account, algorithm["TrainingImage"], "training", instance_type, hosts)
        self._provide(placement, self._on_building)
        self._enter("Downloading", "Downloading input data")
        code = hyperparameter(record, "sagemaker_submit_directory")
        program, *leading = algorithm.get("ContainerEntrypoint") or [None]
        arguments = algorithm.get("ContainerArguments") or ([] if program else ["train"])
        options = placement.options(account, record.get("Environment", {}), is_isolated)
        rule_files = stack.enter_context(temporary_folder(account.scratch))
        outputs = self._outputs()
        return JobDescription(
            kind="training",
            folder=self._folder,
            options=ContainerOptions(**options),
            config_files=partial(config_files, record, outputs),
            arn=self.arn,
            hosts=hosts,
            command=[*leading, *arguments],
            entrypoint=program,
            environment={"TRAINING_JOB_ARN": self.arn} | training_environment(self.name, hosts),
            source=code if s3.is_address(code) and not is_isolated else None,
            hyperparameters=record.get("HyperParameters", {}),
            inputs=self._inputs(),
            outputs=outputs,
            metrics={m["Name"]: m["Regex"] for m in algorithm.get("MetricDefinitions", [])},
            tab_in_metrics=b"#011",  # as syslog spells it
            rule_sets=self._rules.rule_sets(rule_files, account.storage),
            max_run=record["StoppingCondition"].get("MaxRuntimeInSeconds"),
            quiet=True,
        )

    def _on_building(self, event: events.Event) -> None:
        """Show each step of a build as the message of one status, which the SDK prints."""
        if isinstance(event, events.Notice):
            passed = self.record["SecondaryStatusTransitions"]
            if passed[-1]["Status"] != "Starting":
                self._enter("Starting", event.text.strip())
            else:
                latest = passed[-1] | {"StatusMessage": event.text.strip()}
                self._update(SecondaryStatusTransitions=[*passed[:-1], latest])

    def _on_reading(self, metric: str, host: str, value: float) -> None:
        self._last_values[metric] = value
        if math.isfinite(value):
            self.account.logs.add_reading(self.name, metric, host, value)

    def _on_stage(self, stage: JobStage) -> None:
        super()._on_stage(stage)
        if stage == "running":
            self._enter("Training", "Training is in progress")
        elif stage == "finishing":
            # A job that is recovered has lost the end of its log, and so reports no final metrics.
            final = {name: v for name, v in self._last_values.items() if math.isfinite(v)}
            objective = final.get(hyperparameter(self.record, "_tuning_objective_metric"))
            self._update(
                replace(self.state, objective=objective, has_report=self._folder.report.exists()),
                FinalMetricDataList=[
                    {"MetricName": name, "Value": value, "Timestamp": time.time()}
                    for name, value in final.items()
                ],
                **transition(self.record, "Uploading", "Uploading the model and outputs"),
            )

    def _last_fields(self, status: str, reason: str) -> Record:
        self._rules.give_up()
        started = self.record.get("TrainingStartTime")
        seconds = started and math.ceil(time.time() - started)
        is_late = status == "Stopped" and reason.startswith(TOO_LONG)
        secondary = "MaxRuntimeExceeded" if is_late else status
        return super()._last_fields(status, reason) | {
            **transition(self.record, secondary, reason[:1024] or f"Training job {status.lower()}"),
            "TrainingTimeInSeconds": seconds,
            "BillableTimeInSeconds": seconds,
        }

    def _enter(self, status: str, message: str) -> None:
        self._update(**transition(self.record, status, message))
