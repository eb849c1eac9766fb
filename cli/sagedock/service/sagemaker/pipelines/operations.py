"""The calls that define pipelines, and start and read their executions."""

import secrets
import time

from sagedock.service.account import Account, by_name
from sagedock.service.errors import invalid
from sagedock.service.sagemaker.kinds import EXECUTION, PIPELINE, listing, named_in
from sagedock.service.sagemaker.pipelines.definition import Definition
from sagedock.service.sagemaker.pipelines.execution import Execution
from sagedock.service.sagemaker.pipelines.expressions import as_text
from sagedock.service.state.records import Record, page_of
from sagedock.storage import s3
from sagedock_contract.text import decode

_LARGEST_DEFINITION = 2**21


def create_pipeline(account: Account, request: Record) -> Record:
    if not (request := _with_definition(account, request)).get("PipelineDefinition"):
        raise invalid("Give a PipelineDefinition or a PipelineDefinitionS3Location.")
    defaults = {"PipelineDisplayName": request["PipelineName"], "PipelineStatus": "Active"}
    with account.records.transaction():
        earlier = account.records.repeated(PIPELINE, request)
        return earlier or account.records.create(PIPELINE, defaults | request)


def update_pipeline(account: Account, request: Record) -> Record:
    changes = _with_definition(account, request)
    return account.records.update(PIPELINE, changes.pop("PipelineName"), **changes)


def delete_pipeline(account: Account, request: Record) -> Record:
    records = account.records
    with records.transaction():
        pipeline = named_in(account, PIPELINE, request)
        for execution in records.children(EXECUTION, pipeline["PipelineArn"]):
            if EXECUTION.status_of(execution) in Execution.unfinished:
                raise invalid("The pipeline has an execution that is running. Stop it first.")
            records.delete(EXECUTION, EXECUTION.arn_of(execution))
        records.delete(PIPELINE, pipeline["PipelineArn"])
    return pipeline


def start_pipeline_execution(account: Account, request: Record) -> Record:
    records, run = account.records, secrets.token_hex(6)
    given = {each["Name"]: each["Value"] for each in request.get("PipelineParameters", [])}
    with records.transaction():
        if earlier := records.repeated(EXECUTION, request):
            return earlier
        pipeline = named_in(account, PIPELINE, request)
        inherited = {k: pipeline[k] for k in ("ParallelismConfiguration",) if k in pipeline}
        record = records.create(
            EXECUTION,
            {"PipelineExecutionDisplayName": f"execution-{run}"} | inherited | request,
            **{key: pipeline[key] for key in ("PipelineName", "PipelineArn", "PipelineDefinition")},
            PipelineExecutionStatus="Executing",
            StartTime=time.time(),
            _id=run,
            _name=f"{pipeline['PipelineName']}/{run}",
            _arn=f"{pipeline['PipelineArn']}/execution/{run}",
            _parent=pipeline["PipelineArn"],
            _parameters=Definition(pipeline["PipelineDefinition"]).parameters(given),
            _steps={},
            _retries=0,
        )
        records.update(PIPELINE, pipeline["PipelineArn"], LastRunTime=time.time())
    return Execution(account, record).launch()


def retry_pipeline_execution(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record, token = named_in(account, EXECUTION, request), request["ClientRequestToken"]
        if record.get("_retry_token") == token:
            return record
        if (status := EXECUTION.status_of(record)) not in ("Failed", "Stopped"):
            raise invalid(f"Only a failed or stopped execution can be retried. This is {status}.")
        record = account.records.update(
            EXECUTION,
            EXECUTION.arn_of(record),
            PipelineExecutionStatus="Executing",
            FailureReason=None,
            _steps={n: s for n, s in record["_steps"].items() if s["StepStatus"] == "Succeeded"},
            _retries=record["_retries"] + 1,
            _retry_token=token,
        )
    return Execution(account, record).launch()


def list_pipeline_executions(account: Account, request: Record) -> Record:
    parent = named_in(account, PIPELINE, request)["PipelineArn"]
    page = listing(account, EXECUTION, request | {"_parent": parent})
    for each in page["PipelineExecutionSummaries"]:
        each["PipelineExecutionFailureReason"] = each.get("FailureReason")
    return page


def list_pipeline_execution_steps(account: Account, request: Record) -> Record:
    if "PipelineExecutionArn" not in request:
        raise invalid("Give a PipelineExecutionArn.")
    steps = list(named_in(account, EXECUTION, request)["_steps"].values())
    order = 1 if request.get("SortOrder") == "Ascending" else -1
    return page_of(steps[::order], request, "PipelineExecutionSteps")


def list_pipeline_parameters_for_execution(account: Account, request: Record) -> Record:
    values = named_in(account, EXECUTION, request)["_parameters"]
    listed = [{"Name": name, "Value": as_text(value)} for name, value in values.items()]
    return page_of(listed, request, "PipelineParameters")


def describe_pipeline_definition_for_execution(account: Account, request: Record) -> Record:
    return named_in(account, EXECUTION, request)


def _with_definition(account: Account, request: Record) -> Record:
    if place := request.pop("PipelineDefinitionS3Location", None):
        content = s3.read(f"s3://{place['Bucket']}/{place['ObjectKey']}", _LARGEST_DEFINITION)
        request["PipelineDefinition"] = decode(content, errors="replace")
    if (
        "PipelineDefinition" in request
        and Definition(request["PipelineDefinition"]).uses_experiments
    ):
        account.warn("pipelines", ["PipelineExperimentConfig"])
    return request


OPERATIONS = Execution.stopping() | by_name(
    create_pipeline,
    update_pipeline,
    delete_pipeline,
    start_pipeline_execution,
    retry_pipeline_execution,
    list_pipeline_executions,
    list_pipeline_execution_steps,
    list_pipeline_parameters_for_execution,
    describe_pipeline_definition_for_execution,
)
