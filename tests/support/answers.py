"""Checks each answer that a botocore client gets against the shape that AWS declares for it."""

import json

from botocore.parsers import ResponseParser

_JSON_TYPES = {
    **dict.fromkeys(("structure", "map"), dict),
    **dict.fromkeys(("integer", "long"), int),
    **dict.fromkeys(("float", "double", "timestamp"), (int, float)),
    "list": list,
    "string": str,
    "boolean": bool,
}


class WrongShape(BaseException):
    """The SDKs catch every ordinary exception."""


def faults(value, shape, path, is_json):
    if shape.serialization.get("eventstream"):
        return
    if is_json and not isinstance(value, _JSON_TYPES[shape.type_name]):
        yield f"{path} is {value!r}, and no {shape.type_name}"
    elif shape.type_name == "structure":
        yield from (f"{path} lacks {name}" for name in shape.required_members if name not in value)
        for name, member in value.items():
            if name in shape.members:
                yield from faults(member, shape.members[name], f"{path}.{name}", is_json)
            elif name != "ResponseMetadata":
                yield f"{path} has no member {name}"
    elif shape.type_name == "list":
        for each in value:
            yield from faults(each, shape.member, f"{path}[]", is_json)
    elif shape.type_name == "map":
        for each in value.values():
            yield from faults(each, shape.value, f"{path}[]", is_json)
    elif shape.type_name == "string" and value:
        if shape.enum and value not in shape.enum:
            yield f"{path} cannot be {value!r}"
        if len(value) > shape.metadata.get("max", len(value)):
            yield f"{path} is too long"


def checked(parse):
    def parse_and_check(self, response, shape):
        parsed = parse(self, response, shape)
        if shape is not None and response["status_code"] < 300:
            # The parser would drop what it does not know, so JSON is checked as it was sent.
            is_json = "amz-json" in response["headers"].get("Content-Type", "")
            answer = json.loads(response["body"]) if is_json else parsed
            if found := list(faults(answer, shape, shape.name, is_json)):
                raise WrongShape(found)
        return parsed

    return parse_and_check


def check_every_answer(set_attribute=setattr):
    set_attribute(ResponseParser, "parse", checked(ResponseParser.parse))
