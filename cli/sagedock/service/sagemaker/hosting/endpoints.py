"""Endpoints. One that the service ends with comes back when it next starts."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from aiohttp import web

from sagedock.cancellation import Cancelled
from sagedock.containers import quotas
from sagedock.platform.endpoints.async_calls import CallStore
from sagedock.platform.endpoints.async_inputs import ALL_OF_S3
from sagedock.platform.endpoints.endpoint import POLL_SECONDS, HostedEndpoint
from sagedock.platform.endpoints.errors import ModelNotReadyException, ValidationError
from sagedock.platform.endpoints.guards import BodyBudget
from sagedock.platform.endpoints.routes import RUNTIME_API
from sagedock.platform.endpoints.spec import AsyncSpec, CaptureSpec, EndpointSpec, VariantSpec
from sagedock.service.account import Account, by_name
from sagedock.service.errors import invalid
from sagedock.service.protocol import rules
from sagedock.service.sagemaker.addresses import as_s3
from sagedock.service.sagemaker.hosting.containers import describe_containers
from sagedock.service.sagemaker.hosting.models import (
    copy_of_model,
    enabled_capture,
    is_direct,
    require_servers,
)
from sagedock.service.sagemaker.kinds import ENDPOINT, ENDPOINT_CONFIG, named_in
from sagedock.service.sagemaker.states import ConfigCopy, EndpointState
from sagedock.service.sagemaker.work import Work, reason_for
from sagedock.service.state.records import Record
from sagedock.storage.leases import remove_folder

# The members of a variant that an update can set or retain, by their names in those requests.
_ADJUSTABLE = {
    "DesiredWeight": "InitialVariantWeight",
    "DesiredInstanceCount": "InitialInstanceCount",
}


def create_endpoint(account: Account, request: Record) -> Record:
    state = EndpointState(config=_copy_of_config(account, request))
    record = account.records.create(ENDPOINT, request, state, EndpointStatus="Creating")
    return EndpointWork(account, record).launch()


def update_endpoint(account: Account, request: Record) -> Record:
    config = _copy_of_config(account, request)
    with account.records.transaction():
        record = _in_service(account, request)
        arn = record["EndpointArn"]
        state = replace(account.records.state(ENDPOINT, arn), next_config=config)
        if request.get("RetainAllVariantProperties"):
            _retain(state.config, config, request.get("ExcludeRetainedVariantProperties", []))
        stored = account.records.find(ENDPOINT_CONFIG, record["EndpointConfigName"])
        facts = {"old": state.config.description, "new": config.description, "stored": stored}
        rules.check("endpoint update", facts)
        return account.records.update(
            ENDPOINT, arn, state, EndpointStatus="Updating", FailureReason=None
        )


def update_endpoint_weights_and_capacities(account: Account, request: Record) -> Record:
    with account.records.transaction():
        arn = _in_service(account, request)["EndpointArn"]
        state = account.records.state(ENDPOINT, arn)
        variants = _variants(state.config)
        for wanted in request["DesiredWeightsAndCapacities"]:
            if not (each := variants.get(wanted["VariantName"])):
                raise invalid(f"There is no variant {wanted['VariantName']} in the endpoint.")
            each |= {own: wanted[name] for name, own in _ADJUSTABLE.items() if name in wanted}
            rules.check("variant update", {"variant": each, "wanted": wanted})
            if limits := wanted.get("ServerlessUpdateConfig"):
                each["ServerlessConfig"] |= limits
                rules.check("ProductionVariantServerlessConfig", each["ServerlessConfig"])
        weights = {name: each["InitialVariantWeight"] for name, each in variants.items()}
        if not any(weights.values()):
            raise invalid("The weights of the variants would all be 0. Raise one.")
        record = account.records.update(ENDPOINT, arn, state, **_described(state.config))
        if work := EndpointWork.running(account, arn):
            work.hosted.weights = weights
            for name, variant in work.hosted.variants.items():
                limits = variants[name].get("ServerlessConfig", {})
                variant.max_concurrency = limits.get("MaxConcurrency")
    return record


def list_monitoring_schedules(account: Account, request: Record) -> Record:
    """None can be created, but code that deletes an endpoint often asks first."""
    return {"MonitoringScheduleSummaries": []}


def delete_endpoint(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record = named_in(account, ENDPOINT, request)
        if record["EndpointStatus"] == "Failed":
            _forget(account, record)
            return record
        account.records.update(ENDPOINT, record["EndpointArn"], EndpointStatus="Deleting")
    if work := EndpointWork.running(account, record["EndpointArn"]):
        work.stop()
    return record


async def invoke(
    account: Account,
    name: str,
    route: str,
    request: web.Request,
    budget: BodyBudget,
    authenticate: Callable[[bytes], object],
) -> web.StreamResponse:
    """Answer a call of the runtime API. One to an endpoint that is coming back waits for it."""
    arn, started = f"{account.records.arn_prefix}:endpoint/{name}", time.monotonic()
    while (work := EndpointWork.running(account, arn)) and not work.stop_reason:
        if work.hosted.variants:
            return await work.hosted.respond(request, RUNTIME_API[route], budget, authenticate)
        if "ProductionVariants" not in work.record:
            break
        if time.monotonic() - started > quotas.MODEL_READY_SECONDS:
            raise ModelNotReadyException(f"{work.name} is still starting. Retry shortly.")
        await asyncio.sleep(POLL_SECONDS)
    raise ValidationError(f"Endpoint {name[:100]} not found. It must be InService.")


class EndpointWork(Work[EndpointState]):
    """Deploys what an endpoint's record asks for, and records how that went."""

    kind = ENDPOINT
    unfinished = ("Creating", "InService", "Updating", "SystemUpdating", "Deleting")

    def __init__(self, account: Account, record: Record) -> None:
        super().__init__(account, record)
        self.hosted = HostedEndpoint(account.loop, _calls(account, record), self._killed)
        self.notices: list[str] = []
        """What stands in for its images and instances."""
        if record["EndpointStatus"] == "InService":
            self._update(EndpointStatus="SystemUpdating")

    def _work(self) -> None:
        self.account.recovered.wait()
        failure, comes_back = None, False
        try:
            with self.hosted:
                with suppress(Cancelled):
                    self._serve()
                comes_back = self._refresh() != "Deleting"
                self.hosted.drain(comes_back=comes_back)
        except Exception as error:
            failure = reason_for(error)
        # Its calls are still stored, so a deletion that came since is left to the next service.
        if comes_back:
            return
        with self.account.records.transaction():
            if self._refresh() == "Deleting":
                _forget(self.account, self.record)
            elif failure:
                self._conclude("Failed", failure)

    def _serve(self) -> None:
        if self._refresh() == "Deleting":
            return
        self._deploy(config := self.state.config)
        self._settle(config, "Creating", "SystemUpdating")
        while not self._stopped.wait(POLL_SECONDS):
            if self._refresh() == "Updating":
                self._replace(self.state)
            self.hosted.watch()

    def _deploy(self, config: ConfigCopy) -> None:
        self.hosted.deploy(spec := _translate(self.account, self.name, config))
        containers = (each for variant in spec.variants for each in variant.containers)
        self.notices = list(dict.fromkeys(text for each in containers for text in each.notices))

    def _replace(self, state: EndpointState) -> None:
        assert state.next_config
        try:
            self._deploy(state.next_config)
        except Cancelled:
            raise
        except Exception as error:
            # As on SageMaker, it stays in service with the config that it had.
            self._settle(state.config, "Updating", failure=reason_for(error)[:1024])
        else:
            self._settle(state.next_config, "Updating")

    def _settle(self, config: ConfigCopy, *statuses: str, failure: str | None = None) -> None:
        """Put it in service, unless a client has since asked for something else."""
        with self.account.records.transaction():
            if self._refresh() not in statuses:
                return
            fields = {"EndpointStatus": "InService", "FailureReason": failure}
            self._update(EndpointState(config=config), **fields, **_described(config))
        outcome = f", but its update failed: {failure.splitlines()[0]}" if failure else ""
        self.account.say(f"The endpoint {self.name} is InService{outcome}")


def log_group(endpoint: str) -> str:
    return f"/aws/sagemaker/Endpoints/{endpoint}"


def _translate(account: Account, endpoint: str, config: ConfigCopy) -> EndpointSpec:
    def translate(variant: Record) -> VariantSpec:
        name, model = variant["VariantName"], config.models[variant["ModelName"]]
        streams = (f"{name}/{each['ContainerHostname']}" for each in model.containers)
        writers = [account.logs.writer(log_group(endpoint), stream) for stream in streams]
        serverless = variant.get("ServerlessConfig", {})
        memory = serverless.get("MemorySizeInMB", 0) * 2**20 or None
        instance_type = variant.get("InstanceType", "")
        seconds = variant.get("ContainerStartupHealthCheckTimeoutInSeconds")
        seconds = quotas.SERVERLESS_STARTUP_SECONDS if serverless else seconds
        containers = describe_containers(
            account,
            model,
            writers,
            instance_type,
            memory=memory,
            startup_seconds=seconds,
            is_isolated=config.description.get("EnableNetworkIsolation", False),
        )
        return VariantSpec(
            containers,
            name,
            variant["InitialVariantWeight"],
            is_direct(model),
            quotas.SERVERLESS_PAYLOAD_BYTES if serverless else quotas.PAYLOAD_BYTES,
            serverless.get("MaxConcurrency"),
            _capture(config, f"{endpoint}/{name}"),
        )

    asynchronous = None
    if asked := config.description.get("AsyncInferenceConfig"):
        failures = as_s3(asked["OutputConfig"].get("S3FailurePath", ""))
        asynchronous = AsyncSpec(
            output=as_s3(asked["OutputConfig"]["S3OutputPath"]),
            inputs=ALL_OF_S3,
            failures=failures,
            writes_failures=bool(failures),
            at_once=asked.get("ClientConfig", {}).get("MaxConcurrentInvocationsPerInstance"),
        )
    return EndpointSpec(
        variants=[translate(each) for each in config.description["ProductionVariants"]],
        asynchronous=asynchronous,
        is_synchronous=not asynchronous,
        restarts=True,
    )


def _capture(config: ConfigCopy, folder: str) -> CaptureSpec | None:
    if not (asked := enabled_capture(config.description)):
        return None
    types = asked.get("CaptureContentTypeHeader", {})
    return CaptureSpec(
        f"{as_s3(asked['DestinationS3Uri']).rstrip('/')}/{folder}",
        asked["InitialSamplingPercentage"],
        [mode for each in asked["CaptureOptions"] for mode in each["CaptureMode"].split("And")],
        types.get("CsvContentTypes", ()),
        types.get("JsonContentTypes", ()),
    )


def _variants(config: ConfigCopy) -> dict[str, Record]:
    return {each["VariantName"]: each for each in config.description["ProductionVariants"]}


def _retain(old: ConfigCopy, new: ConfigCopy, excluded: list[Record]) -> None:
    """Give each new variant the weight and the count of the old one of its name."""
    names = _ADJUSTABLE.keys() - {each["VariantPropertyType"] for each in excluded}
    for name, variant in _variants(new).items():
        before = _variants(old).get(name, {})
        variant |= {
            own: before[own] for own in map(_ADJUSTABLE.__getitem__, names) if own in before
        }


def _described(config: ConfigCopy) -> Record:
    variants = [
        {
            "VariantName": each["VariantName"],
            "DeployedImages": [
                {"SpecifiedImage": container["Image"]}
                for container in config.models[each["ModelName"]].containers
            ],
            **dict.fromkeys(("CurrentWeight", "DesiredWeight"), each["InitialVariantWeight"]),
            "CurrentInstanceCount": each.get("InitialInstanceCount", int("InstanceType" in each)),
            "DesiredInstanceCount": each.get("InitialInstanceCount"),
            "CurrentServerlessConfig": each.get("ServerlessConfig"),
        }
        for each in config.description["ProductionVariants"]
    ]
    if capture := config.description.get("DataCaptureConfig"):
        is_enabled = bool(enabled_capture(config.description))
        capture = {"KmsKeyId": ""} | capture
        capture |= {
            "EnableCapture": is_enabled,
            "CaptureStatus": "Started" if is_enabled else "Stopped",
            "CurrentSamplingPercentage": capture["InitialSamplingPercentage"],
        }
    return {
        "DataCaptureConfig": capture,
        "EndpointConfigName": config.description["EndpointConfigName"],
        "ProductionVariants": variants,
        "AsyncInferenceConfig": config.description.get("AsyncInferenceConfig"),
    }


def _in_service(account: Account, request: Record) -> Record:
    record = named_in(account, ENDPOINT, request)
    if (status := record["EndpointStatus"]) != "InService":
        raise invalid(f"Cannot update in-progress or failed endpoint: its status is {status}.")
    return record


def _copy_of_config(account: Account, request: Record) -> ConfigCopy:
    config = named_in(account, ENDPOINT_CONFIG, request)
    names = [each["ModelName"] for each in config["ProductionVariants"]]
    models = {name: copy_of_model(account, name) for name in names}
    for model in models.values():
        require_servers(account, model)
    return ConfigCopy(description=config, models=models)


def _calls(account: Account, record: Record) -> CallStore:
    folder = account.options.home / "invocations" / record["EndpointName"].lower()
    return CallStore(folder, account.storage)


def _forget(account: Account, record: Record) -> None:
    remove_folder(_calls(account, record).folder)
    account.records.delete(ENDPOINT, record["EndpointArn"])


OPERATIONS = by_name(
    create_endpoint,
    update_endpoint,
    update_endpoint_weights_and_capacities,
    delete_endpoint,
    list_monitoring_schedules,
)
