"""The three calls to STS and IAM that the SDKs make. Every role exists, and may do anything."""

import json
from collections.abc import Callable, Mapping
from urllib.parse import quote

from aiohttp import web

from sagedock.service.errors import ServiceError, unsupported
from sagedock.service.protocol import xml

ROLE = "SageMakerRole"
TRUST = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Principal": {"Service": "sagemaker.amazonaws.com"},
            "Action": "sts:AssumeRole",
        }
    ],
}


def answer(account: str, form: Mapping[str, str]) -> web.Response:
    if (action := form.get("Action", "")) not in OPERATIONS:
        raise unsupported(f"the operation {action[:100]}")
    result = OPERATIONS[action](account, form)
    return xml.response(f"{action}Response", {f"{action}Result": result})


def _caller(account: str, _: Mapping[str, str]) -> object:
    # get_execution_role() needs the caller to be a role.
    arn = f"arn:aws:sts::{account}:assumed-role/{ROLE}/sagedock"
    return {"Arn": arn, "UserId": f"AROA{account}:sagedock", "Account": account}


def _role(account: str, form: Mapping[str, str]) -> object:
    if not (name := form.get("RoleName")):
        raise ServiceError("ValidationError", "RoleName must not be empty.")
    role = {"Path": "/", "RoleName": name, "RoleId": f"AROA{account}"}
    role |= {"Arn": f"arn:aws:iam::{account}:role/{name}", "CreateDate": xml.timestamp(0)}
    return {"Role": role | {"AssumeRolePolicyDocument": quote(json.dumps(TRUST))}}


def _simulation(_: str, form: Mapping[str, str]) -> object:
    asked = [value for name, value in form.items() if name.startswith("ActionNames.")]
    results = [{"EvalActionName": name, "EvalDecision": "allowed"} for name in asked]
    return {"EvaluationResults": {"member": results}, "IsTruncated": False}


OPERATIONS: dict[str, Callable[[str, Mapping[str, str]], object]] = {
    "GetCallerIdentity": _caller,
    "GetRole": _role,
    "SimulatePrincipalPolicy": _simulation,
}
