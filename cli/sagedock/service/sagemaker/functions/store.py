"""The functions: those that clients created, and the user's files that stand in for AWS's."""

import base64
import hashlib
import io
import re
import uuid
import zipfile
from datetime import UTC, datetime
from pathlib import Path

from sagedock.service.account import Account, by_name
from sagedock.service.errors import ServiceError
from sagedock.service.function_files import FunctionFile, function_name
from sagedock.service.protocol import rules
from sagedock.service.sagemaker.states import NoState
from sagedock.service.state.records import Record, RecordKind
from sagedock.wording import option
from sagedock_contract.files import published

# Records are found by an ARN in SageMaker's form, so FunctionArn is one more field.
FUNCTION = RecordKind("LambdaFunction", "lambda-function", NoState)
_LARGEST_CODE = 250 * 2**20
_LONGEST_TIMEOUT = 900
_DEFAULTS = {
    "Description": "",
    "Timeout": 3,
    "MemorySize": 128,
    "Version": "$LATEST",
    "PackageType": "Zip",
    "State": "Active",
    "LastUpdateStatus": "Successful",
}


def find(account: Account, reference: str) -> Record:
    """The configuration of a function, given its name or an ARN in any account."""
    name = function_name(reference)
    if given := stand_in(account, name):
        arn = reference if reference.startswith("arn:") else _arn(account, name)
        fields = {"Handler": f"{given.path.stem}.{given.handler}", "Timeout": _LONGEST_TIMEOUT}
        return _DEFAULTS | fields | {"FunctionName": name, "FunctionArn": arn}
    found = account.records.find(FUNCTION, name)
    if found and re.search(rf"(^|:){re.escape(found['FunctionName'])}(:\$LATEST)?$", reference):
        return found
    raise ServiceError(
        "ResourceNotFoundException",
        f"Function not found: {reference}. Create it or, if it exists only on AWS, "
        f"name its file with {option('functions')} when you start the service.",
        404,
    )


def stand_in(account: Account, name: str) -> FunctionFile | None:
    return account.options.functions.get(name)


def zip_of(account: Account, name: str) -> Path:
    return account.options.home / "functions" / f"{name.lower()}.zip"


def create_function(account: Account, request: Record) -> Record:
    name, content = function_name(request["FunctionName"]), _read(account, request.pop("Code"))
    rules.check("lambda function", request)
    with account.records.transaction():
        if stand_in(account, name) or account.records.find(FUNCTION, name):
            raise ServiceError("ResourceConflictException", f"Function already exist: {name}", 409)
        return account.records.create(
            FUNCTION,
            _DEFAULTS | request | _store(account, name, content) | _revision(),
            LambdaFunctionName=name,
            FunctionName=name,
            FunctionArn=_arn(account, name),
        )


def update_function_code(account: Account, request: Record) -> Record:
    content = _read(account, request)
    with account.records.transaction():
        if not (name := _to_change(account, request)):
            return find(account, request["FunctionName"])
        return account.records.update(
            FUNCTION, name, **_store(account, name, content) | _revision()
        )


def update_function_configuration(account: Account, request: Record) -> Record:
    with account.records.transaction():
        if not (name := _to_change(account, request)):
            return find(account, request["FunctionName"])
        changes = request | {"FunctionName": name} | _revision()
        rules.check("lambda function", find(account, name) | changes)
        return account.records.update(FUNCTION, name, None, **changes)


def delete_function(account: Account, request: Record) -> Record:
    with account.records.transaction():
        if name := _to_change(account, request):
            account.records.delete(FUNCTION, name)
            zip_of(account, name).unlink(missing_ok=True)
    return {}


def get_function_configuration(account: Account, request: Record) -> Record:
    return find(account, request["FunctionName"])


def get_function(account: Account, request: Record) -> Record:
    found = find(account, request["FunctionName"])
    return {"Configuration": found, "Tags": found.get("Tags")}


def _to_change(account: Account, request: Record) -> str | None:
    """The function's name, or None if a file stands in for it."""
    name = str(find(account, request["FunctionName"])["FunctionName"])
    if given := stand_in(account, name):
        account.say_once(f"{given.path} stands in for {name}, so requests do not change it")
        return None
    return name


def _read(account: Account, code: Record) -> bytes:
    rules.check("lambda code", code)
    try:
        content = (
            base64.b64decode(code["ZipFile"])
            if "ZipFile" in code
            else account.storage.read(f"s3://{code['S3Bucket']}/{code['S3Key']}", _LARGEST_CODE)
        )
        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            size = sum(each.file_size for each in zipped.infolist())
    except (ValueError, TypeError, NotImplementedError, zipfile.BadZipFile):
        raise _bad_value("Could not unzip uploaded file. Give a zip of the code.") from None
    if size > _LARGEST_CODE:
        raise _bad_value(f"Unzipped size must be smaller than {_LARGEST_CODE} bytes.")
    return content


def _store(account: Account, name: str, content: bytes) -> Record:
    (path := zip_of(account, name)).parent.mkdir(exist_ok=True)
    with published(path) as file:
        file.write(content)
    digest = base64.b64encode(hashlib.sha256(content).digest()).decode()
    return {"CodeSize": len(content), "CodeSha256": digest}


def _revision() -> Record:
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "+0000")
    return {"LastModified": now, "RevisionId": str(uuid.uuid4())}


def _arn(account: Account, name: str) -> str:
    return f"{account.records.arn_prefix.replace(':sagemaker:', ':lambda:')}:function:{name}"


def _bad_value(message: str) -> ServiceError:
    return ServiceError("InvalidParameterValueException", message)


OPERATIONS = by_name(
    create_function,
    update_function_code,
    update_function_configuration,
    delete_function,
    get_function,
    get_function_configuration,
)
