"""What the service stores about each kind of record, beside the answer to its Describe call.

These are a stored format. A new field needs a default; any other change needs a migration.
"""

from dataclasses import dataclass, field
from typing import Any

from sagedock.service.state.records import Record


@dataclass(frozen=True, kw_only=True)
class NoState:
    pass


@dataclass(frozen=True, kw_only=True)
class ModelState:
    containers: list[Record]
    """Their definitions, with each model package replaced by its containers."""


@dataclass(frozen=True, kw_only=True)
class ModelCopy(ModelState):
    """A model as it was when a job or an endpoint took it, since clients delete models early."""

    description: Record


@dataclass(frozen=True, kw_only=True)
class ConfigCopy:
    """An endpoint config and its models, as they were when an endpoint took them."""

    description: Record
    models: dict[str, ModelCopy]


@dataclass(frozen=True, kw_only=True)
class EndpointState:
    config: ConfigCopy
    next_config: ConfigCopy | None = None


@dataclass(frozen=True, kw_only=True)
class JobState:
    uses_gpus: bool = False
    started: bool = False
    interrupted: bool = False
    """The service ended while it ran."""
    notices: list[str] = field(default_factory=list)
    """What stood in for its images and instances."""


@dataclass(frozen=True, kw_only=True)
class TuningTrial:
    number: int
    """From 0. A repeat has the number of the trial that it repeats."""
    values: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class TrainingState(JobState):
    framework: str | None = None
    trial: TuningTrial | None = None
    objective: float | None = None
    has_report: bool = False


@dataclass(frozen=True, kw_only=True)
class TransformState(JobState):
    model: ModelCopy


@dataclass(frozen=True, kw_only=True)
class TuningState:
    seed: int
    failure: str = ""
    """Why a trial could not be created."""


@dataclass(frozen=True, kw_only=True)
class PackageGroupState:
    versions: int = 0


@dataclass(frozen=True, kw_only=True)
class StepState:
    description: Record
    """Its entry in ListPipelineExecutionSteps."""
    due: float = 0
    """When its next attempt may start."""
    made: str = ""
    """The ARN of the job or model that it created, or found in the cache."""
    cache_key: str = ""

    @property
    def status(self) -> str:
        return str(self.description["StepStatus"])


@dataclass(frozen=True, kw_only=True)
class ExecutionState:
    parameters: dict[str, Any]
    steps: dict[str, StepState] = field(default_factory=dict)
    abandoned: dict[str, str] = field(default_factory=dict)
    """For each step that RetryPipelineExecution runs again, the ARN of what it made before."""
    retries: int = 0
    retry_token: str = ""


@dataclass(frozen=True, kw_only=True)
class CachedStepState:
    made: str
    execution: str
