"""What the command and the Python API offer, as plain data that a release can be recorded in."""

import dataclasses
import inspect
import re

import click

import sagedock
from sagedock.commands.main import sagedock as group


def describe():
    context = click.Context(group)
    return {
        "commands": {
            name: options_of(group.get_command(context, name))
            for name in group.list_commands(context)
        },
        "api": {name: members_of(getattr(sagedock, name)) for name in sagedock.__all__},
    }


def options_of(command):
    """Flags go by each of their spellings, and arguments by position."""
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    described = {}
    for each in command.params:
        facts = each.to_info_dict()
        names = [*each.opts, *each.secondary_opts]
        for name in [f"argument {arguments.index(each) + 1}"] if each in arguments else names:
            described[name] = {
                "required": each.required,
                "repeats": each.multiple or each.nargs == -1,
                "takes a value": not facts.get("is_flag"),
                "default": repr(facts["default"]),
                "choices": sorted(facts["type"].get("choices", [])),
            }
    return described


def members_of(thing):
    if not inspect.isclass(thing):
        return {"()": parameters_of(thing)}
    if issubclass(thing, Exception):
        return {}
    members = {"()": parameters_of(thing)}
    for name, member in inspect.getmembers(thing):
        if name[0] != "_" or name in ("__enter__", "__exit__"):
            members[name] = parameters_of(member) if inspect.isroutine(member) else []
    if dataclasses.is_dataclass(thing):
        members |= {field.name: [] for field in dataclasses.fields(thing)}
    return members


def parameters_of(function):
    return [spelled(each) for each in inspect.signature(function).parameters.values()]


def spelled(parameter):
    text = re.sub(" at 0x[0-9a-f]+", "", str(parameter.replace(annotation=parameter.empty)))
    return f"{text} by name" if parameter.kind is parameter.KEYWORD_ONLY else text
