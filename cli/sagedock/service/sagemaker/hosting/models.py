"""Models and endpoint configs, which are only descriptions."""

from dataclasses import asdict

from sagedock.images.catalogue import CAPABILITY
from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import invalid, unsupported
from sagedock.service.protocol import rules
from sagedock.service.sagemaker import regions
from sagedock.service.sagemaker.addresses import (
    as_s3,
    require_bucket,
    require_object,
    require_objects,
)
from sagedock.service.sagemaker.images import place
from sagedock.service.sagemaker.kinds import ENDPOINT_CONFIG, MODEL, PACKAGE, deleting
from sagedock.service.sagemaker.states import ModelCopy, ModelState
from sagedock.service.state.records import Record


def create_model(account: Account, request: Record) -> Record:
    given = request.get("Containers") or [request["PrimaryContainer"]]
    containers = [each for definition in given for each in _resolved(account, definition)]
    texts = (k + v for each in containers for k, v in each.get("Environment", {}).items())
    rules.check("model", {"variable_bytes": len("".join(texts).encode())})
    for number, container in enumerate(containers, 1):
        container.setdefault("ContainerHostname", f"container-{number}")
        _check(account, container, is_alone=len(containers) == 1)
    if len({each["ContainerHostname"] for each in containers}) < len(containers):
        raise invalid("Two containers have the same ContainerHostname. Rename one.")
    defaults = {"EnableNetworkIsolation": False}
    return account.records.create(MODEL, defaults | request, ModelState(containers=containers))


def create_endpoint_config(account: Account, request: Record) -> Record:
    variants = [{"InitialVariantWeight": 1.0} | each for each in request["ProductionVariants"]]
    if len({each["VariantName"] for each in variants}) < len(variants):
        raise invalid("Two variants have the same name. Rename one.")
    if not any(each["InitialVariantWeight"] for each in variants):
        raise invalid("The weights of the variants are all 0. Raise one.")
    capture = enabled_capture(request)
    for variant in variants:
        model = copy_of_model(account, variant["ModelName"])
        if "ServerlessConfig" in variant:
            rules.check("serverless model", asdict(model))
        if capture:
            rules.check("capturing model", asdict(model))
    places = request.get("AsyncInferenceConfig", {}).get("OutputConfig", {})
    addresses = [places[key] for key in ("S3OutputPath", "S3FailurePath") if key in places]
    if capture:
        addresses.append(capture["DestinationS3Uri"])
    for address in addresses:
        require_bucket(as_s3(address), account.storage)
    return account.records.create(ENDPOINT_CONFIG, request, ProductionVariants=variants)


def copy_of_model(account: Account, name: str) -> ModelCopy:
    containers = account.records.state(MODEL, name).containers
    return ModelCopy(description=account.records.get(MODEL, name), containers=containers)


def require_servers(account: Account, model: ModelCopy) -> None:
    """Refuse a model whose containers would not start on AWS, though their stand-ins would."""
    for uri in (each["Image"] for each in model.containers):
        if (placement := place(account, uri, "inference")).asked and placement.image != uri:
            rules.check("serving image", {"uri": uri, "repository": placement.asked.repository})


def enabled_capture(config: Record) -> Record | None:
    capture: Record = config.get("DataCaptureConfig", {})
    return capture if capture and capture.get("EnableCapture", True) else None


def is_direct(model: ModelCopy) -> bool:
    return bool(model.description.get("InferenceExecutionConfig", {}).get("Mode") == "Direct")


def is_multi_model(container: Record) -> bool:
    return container.get("Mode") == "MultiModel"


def model_data(container: Record) -> tuple[str | None, bool]:
    """The address of a container's model, and whether that is an archive."""
    if source := container.get("ModelDataSource", {}).get("S3DataSource"):
        return as_s3(source["S3Uri"]), source["CompressionType"] == "Gzip"
    return as_s3(container.get("ModelDataUrl", "")) or None, not is_multi_model(container)


def _resolved(account: Account, definition: Record) -> list[Record]:
    """The containers of a definition, which may name a model package."""
    if "ModelPackageName" not in definition:
        return [dict(definition)]
    package = account.records.get(PACKAGE, definition["ModelPackageName"])
    if (status := package.get("ModelApprovalStatus", "Approved")) != "Approved":
        raise invalid(f'Invalid approval status "{status}" for the model package. Approve it.')
    if "InferenceSpecification" not in package:
        raise invalid("The model package has no InferenceSpecification. Give it one.")
    containers = package["InferenceSpecification"]["Containers"]
    if any(each.get("AdditionalModelDataSources") for each in containers):
        raise unsupported("a model package's AdditionalModelDataSources")
    overruled = sorted(definition.keys() - {"ModelPackageName", "Environment"})
    account.warn("CreateModel", [f"{name} beside ModelPackageName" for name in overruled])
    added = definition.get("Environment", {})
    return [each | {"Environment": each.get("Environment", {}) | added} for each in containers]


def _check(account: Account, container: Record, *, is_alone: bool) -> None:
    regions.check_image(container["Image"])
    labels = place(account, container["Image"], "inference").labels
    needed = ["multi-models"] * is_multi_model(container) + ["accept-bind-to-port"] * (not is_alone)
    for label in (CAPABILITY + name for name in needed):
        if labels.get(label) != "true":
            raise invalid(f"{container['Image']} needs the label {label}=true. Add it.")
    address, is_archive = model_data(container)
    if is_multi_model(container):
        require_bucket(address or "", account.storage)
    elif address:
        (require_object if is_archive else require_objects)(address, account.storage)
    if address:
        regions.check_bucket(account, address)


OPERATIONS = combined(
    by_name(create_model, create_endpoint_config), deleting(MODEL), deleting(ENDPOINT_CONFIG)
)
