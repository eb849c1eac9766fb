"""The model registry: groups, and the numbered packages in them."""

from sagedock.service.account import Account, by_name, combined
from sagedock.service.errors import invalid
from sagedock.service.sagemaker.experiments.lineage import record_package
from sagedock.service.sagemaker.kinds import PACKAGE, PACKAGE_GROUP, deleting, listing, named_in
from sagedock.service.sagemaker.states import PackageGroupState
from sagedock.service.state.records import Record

_GROUP = "ModelPackageGroupName"
_ADDITIONAL = "AdditionalInferenceSpecifications"


def create_model_package_group(account: Account, request: Record) -> Record:
    fields = {"ModelPackageGroupStatus": "Completed", "CreatedBy": {}}
    return account.records.create(PACKAGE_GROUP, request | fields)


def delete_model_package_group(account: Account, request: Record) -> Record:
    with account.records.transaction():
        arn = PACKAGE_GROUP.arn_of(named_in(account, PACKAGE_GROUP, request))
        if account.records.children(PACKAGE, arn):
            raise invalid("The group still contains model packages. Delete them first.")
        account.records.delete(PACKAGE_GROUP, arn)
    return {}


def create_model_package(account: Account, request: Record) -> Record:
    records = account.records
    fields: Record = {
        "ModelPackageStatus": "Completed",
        "ModelPackageStatusDetails": {"ValidationStatuses": []},
    }
    with records.transaction():
        if earlier := records.repeated(PACKAGE, request):
            return earlier
        if _GROUP not in request:
            return record_package(account, records.create(PACKAGE, request | fields))
        group = named_in(account, PACKAGE_GROUP, request)
        name, parent = group[_GROUP], PACKAGE_GROUP.arn_of(group)
        version = records.state(PACKAGE_GROUP, name).versions + 1
        records.update(PACKAGE_GROUP, name, PackageGroupState(versions=version))
        fields |= {_GROUP: name, "ModelPackageName": name, "ModelPackageVersion": version}
        fields["ModelPackageArn"] = f"{records.arn_prefix}:{PACKAGE.path}/{name}/{version}"
        request.setdefault("ModelApprovalStatus", "PendingManualApproval")
        return record_package(account, records.create(PACKAGE, request | fields, parent=parent))


def update_model_package(account: Account, request: Record) -> Record:
    with account.records.transaction():
        record, key = named_in(account, PACKAGE, request), "CustomerMetadataProperties"
        properties = record.get(key, {}) | request.get(key, {})
        for name in request.pop(f"{key}ToRemove", []):
            properties.pop(name, None)
        if added := request.pop(f"{_ADDITIONAL}ToAdd", None):
            request[_ADDITIONAL] = [*record.get(_ADDITIONAL, []), *added]
        changes = request | {key: properties or None, "ModelPackageArn": PACKAGE.arn_of(record)}
        return account.records.update(PACKAGE, PACKAGE.arn_of(record), None, **changes)


def list_model_packages(account: Account, request: Record) -> Record:
    """List a group's packages, or by default those that are in none."""
    if _GROUP not in request:
        return listing(account, PACKAGE, {"ModelPackageType": "Unversioned"} | request)
    group = named_in(account, PACKAGE_GROUP, request)
    return listing(account, PACKAGE, request, PACKAGE_GROUP.arn_of(group))


OPERATIONS = combined(
    deleting(PACKAGE),
    by_name(
        create_model_package_group,
        delete_model_package_group,
        create_model_package,
        update_model_package,
        list_model_packages,
    ),
)
