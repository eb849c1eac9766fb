"""The calls that define pipelines, and start and read their executions."""

import secrets
import time
from dataclasses import replace

from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import invalid
from sagedock.service.protocol import rules
from sagedock.service.sagemaker.kinds import EXECUTION, PIPELINE, listing, named_in
from sagedock.service.sagemaker.pipelines import callbacks, versions
from sagedock.service.sagemaker.pipelines.definition import CALLS, Definition
from sagedock.service.sagemaker.pipelines.execution import ExecutionWork
from sagedock.service.sagemaker.pipelines.expressions import as_text
from sagedock.service.sagemaker.pipelines.validation import validate
from sagedock.service.sagemaker.states import ExecutionState
from sagedock.service.state.records import Record, page_of
from sagedock_contract.text import decode

_LARGEST_DEFINITION = 2**21
_INHERITED = ("ParallelismConfiguration", "PipelineVersionId", "RoleArn")


def create_pipeline(account: Account, request: Record) -> Record:
    if not (request := _with_definition(account, request)).get("PipelineDefinition"):
        raise invalid("Give a PipelineDefinition or a PipelineDefinitionS3Location.")
    defaults = {"PipelineDisplayName": request["PipelineName"], "PipelineStatus": "Active"}
    with account.records.transaction():
        earlier = account.records.repeated(PIPELINE, request)
        return earlier or versions.add(
            account, account.records.create(PIPELINE, defaults | request)
        )


def update_pipeline(account: Account, request: Record) -> Record:
    changes = _with_definition(account, request)
    with account.records.transaction():
        versions.latest(account, changes)
        changed = account.records.update(PIPELINE, changes.pop("PipelineName"), **changes)
        return versions.add(account, changed)


def delete_pipeline(account: Account, request: Record) -> Record:
    records = account.records
    with records.transaction():
        pipeline = named_in(account, PIPELINE, request)
        for execution in records.children(EXECUTION, pipeline["PipelineArn"]):
            if EXECUTION.status_of(execution) in ExecutionWork.unfinished:
                raise invalid("The pipeline has an execution that is running. Stop it first.")
            for kind in CALLS.values():
                for call in records.children(kind, EXECUTION.arn_of(execution)):
                    records.delete(kind, kind.arn_of(call))
            records.delete(EXECUTION, EXECUTION.arn_of(execution))
        for version in records.children(versions.VERSION, pipeline["PipelineArn"]):
            records.delete(versions.VERSION, versions.VERSION.arn_of(version))
        records.delete(PIPELINE, pipeline["PipelineArn"])
    return pipeline


def start_pipeline_execution(account: Account, request: Record) -> Record:
    records, run = account.records, secrets.token_hex(6)
    given = {each["Name"]: each["Value"] for each in request.get("PipelineParameters", [])}
    with records.transaction():
        if earlier := records.repeated(EXECUTION, request):
            return earlier
        pipeline = versions.chosen(account, request)
        inherited = {key: pipeline[key] for key in _INHERITED if key in pipeline}
        record = records.create(
            EXECUTION,
            {"PipelineExecutionDisplayName": f"execution-{run}"} | inherited | request,
            ExecutionState(parameters=Definition(pipeline["PipelineDefinition"]).parameters(given)),
            parent=pipeline["PipelineArn"],
            **{key: pipeline[key] for key in ("PipelineName", "PipelineArn", "PipelineDefinition")},
            PipelineExecutionStatus="Executing",
            StartTime=time.time(),
            PipelineExecutionArn=f"{pipeline['PipelineArn']}/execution/{run}",
        )
        now, arn = time.time(), EXECUTION.arn_of(record)
        records.update(PIPELINE, pipeline["PipelineArn"], LastRunTime=now, LastExecutionTime=now)
        version = pipeline["PipelineVersionArn"]
        records.update(versions.VERSION, version, LastExecutionPipelineExecutionArn=arn)
    return ExecutionWork(account, record).launch()


def retry_pipeline_execution(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record, token = named_in(account, EXECUTION, request), request["ClientRequestToken"]
        state = _state_of(account, request)
        if state.retry_token == token:
            return record
        if (status := EXECUTION.status_of(record)) not in ("Failed", "Stopped"):
            raise invalid(f"Only a failed or stopped execution can be retried. This is {status}.")
        steps = Definition(record["PipelineDefinition"]).steps
        reached = [name for name in state.steps if steps[name].type == "Fail"]
        rules.check("pipeline retry", {"FailSteps": reached})
        kept = {name: step for name, step in state.steps.items() if step.status == "Succeeded"}
        made = {
            name: step.made for name, step in state.steps.items() if step.made and name not in kept
        }
        record = account.records.update(
            EXECUTION,
            EXECUTION.arn_of(record),
            replace(
                state,
                steps=kept,
                abandoned=state.abandoned | made,
                retries=state.retries + 1,
                retry_token=token,
            ),
            PipelineExecutionStatus="Executing",
            FailureReason=None,
            **{key: request[key] for key in ("ParallelismConfiguration",) if key in request},
        )
    return ExecutionWork(account, record).launch()


def update_pipeline_execution(account: Account, request: Record) -> Record:
    return account.records.update(EXECUTION, request.pop("PipelineExecutionArn"), **request)


def list_pipeline_executions(account: Account, request: Record) -> Record:
    parent = named_in(account, PIPELINE, request)["PipelineArn"]
    page = listing(account, EXECUTION, request, parent)
    for each in page["PipelineExecutionSummaries"]:
        each["PipelineExecutionFailureReason"] = each.get("FailureReason")
    return page


def list_pipeline_execution_steps(account: Account, request: Record) -> Record:
    if "PipelineExecutionArn" not in request:
        raise invalid("Give a PipelineExecutionArn.")
    steps = [step.description for step in _state_of(account, request).steps.values()]
    order = 1 if request.get("SortOrder") == "Ascending" else -1
    return page_of(steps[::order], request, "PipelineExecutionSteps")


def list_pipeline_parameters_for_execution(account: Account, request: Record) -> Record:
    values = _state_of(account, request).parameters
    listed = [{"Name": name, "Value": as_text(value)} for name, value in values.items()]
    return page_of(listed, request, "PipelineParameters")


def describe_pipeline_definition_for_execution(account: Account, request: Record) -> Record:
    return named_in(account, EXECUTION, request)


def _state_of(account: Account, request: Record) -> ExecutionState:
    return account.records.state(EXECUTION, request["PipelineExecutionArn"])


def _with_definition(account: Account, request: Record) -> Record:
    if place := request.pop("PipelineDefinitionS3Location", None):
        content = account.storage.read(
            f"s3://{place['Bucket']}/{place['ObjectKey']}", _LARGEST_DEFINITION
        )
        request["PipelineDefinition"] = decode(content, errors="replace")
    if "PipelineDefinition" in request:
        validate(account, request["PipelineDefinition"])
    return request


OPERATIONS = combined(
    ExecutionWork.stopping(),
    callbacks.OPERATIONS,
    versions.OPERATIONS,
    by_name(
        create_pipeline,
        update_pipeline,
        delete_pipeline,
        start_pipeline_execution,
        retry_pipeline_execution,
        update_pipeline_execution,
        list_pipeline_executions,
        list_pipeline_execution_steps,
        list_pipeline_parameters_for_execution,
        describe_pipeline_definition_for_execution,
    ),
)
