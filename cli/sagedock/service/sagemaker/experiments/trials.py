"""Experiments and trials, and which trial components belong to them."""

from sagedock.service.account import Account, Operation, by_name, combined
from sagedock.service.protocol import rules
from sagedock.service.sagemaker.kinds import EXPERIMENT, TRIAL, TRIAL_COMPONENT, named_in
from sagedock.service.sagemaker.states import NoState
from sagedock.service.state.records import Record, RecordKind


def create(
    account: Account, kind: RecordKind[NoState], request: Record, parent: str | None = None
) -> Record:
    """Store one of the three kinds. Its name keeps its case, and its ARN is in lower case."""
    name = request[f"{kind.name}Name"]
    arn = f"{account.records.arn_prefix}:{kind.path}/{name.lower()}"
    record = {"DisplayName": name, **request, f"{kind.name}Arn": arn}
    return account.records.create(kind, record, parent=parent)


def open_trial(account: Account, experiment: str, trial: str) -> None:
    """Create an experiment and a trial in it, unless they exist."""
    with account.records.transaction():
        if not account.records.find(EXPERIMENT, experiment):
            account.call("CreateExperiment", {"ExperimentName": experiment})
        if not account.records.find(TRIAL, trial):
            account.call("CreateTrial", {"ExperimentName": experiment, "TrialName": trial})


def belongs_to(component: Record, key: str, name: str) -> bool:
    """Whether one of a trial component's parents has this TrialName, or ExperimentName."""
    return any(each[key].lower() == name.lower() for each in component.get("Parents", []))


def components_in(account: Account, key: str, name: str) -> list[Record]:
    return [c for c in account.records.every(TRIAL_COMPONENT) if belongs_to(c, key, name)]


def create_experiment(account: Account, request: Record) -> Record:
    return create(account, EXPERIMENT, request)


def delete_experiment(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record = named_in(account, EXPERIMENT, request)
        trials = account.records.children(TRIAL, EXPERIMENT.arn_of(record))
        rules.check("deleted experiment", record | {"trials": trials})
        account.records.delete(EXPERIMENT, EXPERIMENT.arn_of(record))
    return record


def create_trial(account: Account, request: Record) -> Record:
    with account.records.transaction():
        experiment = named_in(account, EXPERIMENT, request)
        named = request | {"ExperimentName": experiment["ExperimentName"]}
        return create(account, TRIAL, named, EXPERIMENT.arn_of(experiment))


def list_trials(account: Account, request: Record) -> Record:
    parent = component = None
    if "ExperimentName" in request:
        parent = EXPERIMENT.arn_of(named_in(account, EXPERIMENT, request))
    if "TrialComponentName" in request:
        component = named_in(account, TRIAL_COMPONENT, request)

    def keep(trial: Record) -> bool:
        return not component or belongs_to(component, "TrialName", trial["TrialName"])

    page, token = account.records.page(TRIAL, request, keep, parent)
    return {"TrialSummaries": page, "NextToken": token}


def delete_trial(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record = named_in(account, TRIAL, request)
        components = components_in(account, "TrialName", record["TrialName"])
        rules.check("deleted trial", record | {"components": components})
        account.records.delete(TRIAL, TRIAL.arn_of(record))
    return record


def associate_trial_component(account: Account, request: Record) -> Record:
    return _set_membership(account, request, is_member=True)


def disassociate_trial_component(account: Account, request: Record) -> Record:
    return _set_membership(account, request, is_member=False)


def _set_membership(account: Account, request: Record, *, is_member: bool) -> Record:
    with account.records.transaction():
        trial = named_in(account, TRIAL, request)
        component = named_in(account, TRIAL_COMPONENT, request)
        parent = {key: trial[key] for key in ("TrialName", "ExperimentName")}
        others = [each for each in component.get("Parents", []) if each != parent]
        parents = [*others, parent] if is_member else others
        account.records.update(TRIAL_COMPONENT, TRIAL_COMPONENT.arn_of(component), Parents=parents)
    return trial | component


def _updating(kind: RecordKind[NoState]) -> dict[str, Operation]:
    def update(account: Account, request: Record) -> Record:
        changes = dict(request)
        return account.records.update(kind, changes.pop(f"{kind.name}Name"), **changes)

    return {f"Update{kind.name}": update}


OPERATIONS = combined(
    by_name(create_experiment, delete_experiment, create_trial, list_trials, delete_trial),
    by_name(associate_trial_component, disassociate_trial_component),
    _updating(EXPERIMENT),
    _updating(TRIAL),
)
