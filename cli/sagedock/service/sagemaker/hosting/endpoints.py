"""Endpoints. One that the service ends with comes back when it next starts."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from aiohttp import web

from sagedock.cancellation import Cancelled
from sagedock.containers import quotas
from sagedock.platform.endpoints import headers
from sagedock.platform.endpoints.errors import ModelNotReadyException, ValidationError
from sagedock.platform.endpoints.guards import BodyBudget
from sagedock.platform.endpoints.routes import RUNTIME_API, Exchange
from sagedock.service.account import Account, by_name
from sagedock.service.errors import invalid
from sagedock.service.sagemaker.hosting.variants import Variant
from sagedock.service.sagemaker.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL, named_in
from sagedock.service.sagemaker.work import Work, reason_for
from sagedock.service.state.records import Record

_POLL_SECONDS = 0.2


def create_endpoint(account: Account, request: Record) -> Record:
    config = _own_copy(account, request)
    record = account.records.create(ENDPOINT, request, EndpointStatus="Creating", _config=config)
    return Endpoint(account, record).launch()


def update_endpoint(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record, config = _in_service(account, request), _own_copy(account, request)
        if config["EndpointConfigName"] == record["EndpointConfigName"]:
            raise invalid("The endpoint has that config already. Create another.")
        fields = {"EndpointStatus": "Updating", "FailureReason": None, "_next_config": config}
        return account.records.update(ENDPOINT, record["EndpointArn"], **fields)


def update_endpoint_weights_and_capacities(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record = _in_service(account, request)
        specs = {each["VariantName"]: each for each in record["_config"]["ProductionVariants"]}
        for wanted in request["DesiredWeightsAndCapacities"]:
            if not (spec := specs.get(wanted["VariantName"])):
                raise invalid(f"There is no variant {wanted['VariantName']} in the endpoint.")
            spec["InitialVariantWeight"] = wanted.get("DesiredWeight", spec["InitialVariantWeight"])
        if not any(each["InitialVariantWeight"] for each in specs.values()):
            raise invalid("The weights of the variants would all be 0. Raise one.")
        account.records.update(ENDPOINT, record["EndpointArn"], **_described(record["_config"]))
        if endpoint := Endpoint.running(account, record["EndpointArn"]):
            endpoint.weights = _weights(record["_config"])
    return record


def delete_endpoint(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record = named_in(account, ENDPOINT, request)
        if record["EndpointStatus"] == "Failed":
            account.records.delete(ENDPOINT, record["EndpointArn"])
            return record
        account.records.update(ENDPOINT, record["EndpointArn"], EndpointStatus="Deleting")
    if endpoint := Endpoint.running(account, record["EndpointArn"]):
        endpoint.stop()
    return record


class Endpoint(Work):
    kind = ENDPOINT
    unfinished = ("Creating", "InService", "Updating", "SystemUpdating", "Deleting")

    def __init__(self, account: Account, record: Record) -> None:
        super().__init__(account, record)
        self.variants: dict[str, Variant] = {}
        self.weights: dict[str, float] = {}
        if record["EndpointStatus"] == "InService":
            self._update(EndpointStatus="SystemUpdating")
        self._is_returning = "ProductionVariants" in record

    async def invoke(
        self,
        request: web.Request,
        route: str,
        budget: BodyBudget,
        authenticate: Callable[[bytes], object],
    ) -> web.StreamResponse:
        started = time.perf_counter()
        while not self.variants and self._is_returning and not self._stopped.is_set():
            if time.perf_counter() - started > quotas.MODEL_READY_SECONDS:
                raise ModelNotReadyException(f"{self.name} is still starting. Retry shortly.")
            await asyncio.sleep(_POLL_SECONDS)
        # Nothing is awaited from here until the deployment has the request, so no update drops it.
        variant = self._choose(request.headers.get(headers.TARGET_VARIANT))
        if variant.is_async != (RUNTIME_API[route] is Exchange.invoke_async):
            fix = "InvokeEndpointAsync" if variant.is_async else "InvokeEndpoint"
            raise ValidationError(f"{self.name} does not take this kind of invocation. Use {fix}.")
        deployment = variant.choose(request.headers.get(headers.TARGET_CONTAINER))
        exchange = Exchange(request, deployment, budget, variant.largest_body, authenticate)
        response = await exchange.respond(RUNTIME_API[route])
        variant.invocations += 1
        variant.latencies.append(time.perf_counter() - started)
        return response

    def _choose(self, name: str | None) -> Variant:
        if not (variants := self.variants):
            raise not_found(self.name)
        if name is None:
            weights = [self.weights.get(each, 1) for each in variants]
            [name] = random.choices(list(variants), weights if any(weights) else None)
        if name not in variants:
            raise ValidationError(f"Set {headers.TARGET_VARIANT} to one of: {', '.join(variants)}.")
        return variants[name]

    def _work(self) -> None:
        self.account.recovered.wait()
        failure = None
        try:
            with suppress(Cancelled):
                self._serve()
        except Exception as error:
            failure = reason_for(error)
        with self.account.records.transaction():
            if self._refresh() == "Deleting":
                self.account.records.delete(ENDPOINT, self.arn)
            elif failure:
                self._conclude("Failed", failure)

    def _serve(self) -> None:
        if self._refresh() == "Deleting":
            return
        serving = self._deploy(self.record["_config"])
        try:
            self._settle(self.record["_config"], "Creating", "SystemUpdating")
            while not self._stopped.wait(_POLL_SECONDS):
                if self._refresh() == "Updating":
                    serving = self._replace(serving)
                for variant in self.variants.values():
                    variant.replace_ended()
        finally:
            self.variants, self._is_returning = {}, False
            serving.close()

    def _deploy(self, config: Record) -> ExitStack:
        """Once all its variants are ready, they take the new requests."""
        with ExitStack() as stack:
            variants = [
                stack.enter_context(Variant(self.account, self.name, config, spec, self._killed))
                for spec in config["ProductionVariants"]
            ]
            self.weights, self.variants = _weights(config), {each.name: each for each in variants}
            return stack.pop_all()

    def _replace(self, old: ExitStack) -> ExitStack:
        config = self.record["_next_config"]
        try:
            new = self._deploy(config)
        except Cancelled:
            raise
        except Exception as error:
            # As on SageMaker, it stays in service with the config that it had.
            self._settle(self.record["_config"], "Updating", failure=reason_for(error)[:1024])
            return old
        old.close()
        self._settle(config, "Updating")
        return new

    def _settle(self, config: Record, *statuses: str, failure: str | None = None) -> None:
        """Put it in service, unless a client has since asked for something else."""
        with self.account.records.transaction():
            if self._refresh() not in statuses:
                return
            fields = {"FailureReason": failure, "_next_config": None, **_described(config)}
            self._update(EndpointStatus="InService", **fields)
        outcome = f", but its update failed: {failure.splitlines()[0]}" if failure else ""
        self.account.say(f"The endpoint {self.name} is InService{outcome}")


def not_found(name: str) -> ValidationError:
    return ValidationError(f"Endpoint {name[:100]} not found. It must be InService.")


def _in_service(account: Account, request: Record) -> Record:
    record = named_in(account, ENDPOINT, request)
    if (status := record["EndpointStatus"]) != "InService":
        raise invalid(f"Cannot update in-progress or failed endpoint: its status is {status}.")
    return record


def _own_copy(account: Account, request: Record) -> Record:
    """Clients delete the config and its models before they delete the endpoint."""
    config = named_in(account, ENDPOINT_CONFIG, request)
    names = [each["ModelName"] for each in config["ProductionVariants"]]
    return config | {"_models": {name: account.records.get(MODEL, name) for name in names}}


def _weights(config: Record) -> dict[str, float]:
    return {v["VariantName"]: v["InitialVariantWeight"] for v in config["ProductionVariants"]}


def _described(config: Record) -> Record:
    variants = [
        {
            "VariantName": spec["VariantName"],
            "DeployedImages": [
                {"SpecifiedImage": container["Image"]}
                for container in config["_models"][spec["ModelName"]]["_containers"]
            ],
            **dict.fromkeys(("CurrentWeight", "DesiredWeight"), spec["InitialVariantWeight"]),
            "CurrentInstanceCount": 1 if "InstanceType" in spec else 0,
            "DesiredInstanceCount": spec.get("InitialInstanceCount"),
            "CurrentServerlessConfig": spec.get("ServerlessConfig"),
        }
        for spec in config["ProductionVariants"]
    ]
    return {
        "_config": config,
        "EndpointConfigName": config["EndpointConfigName"],
        "ProductionVariants": variants,
        "AsyncInferenceConfig": config.get("AsyncInferenceConfig"),
    }


OPERATIONS = by_name(
    create_endpoint, update_endpoint, update_endpoint_weights_and_capacities, delete_endpoint
)
