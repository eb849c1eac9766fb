"""The hooks that a script may define, how each is called, and what it may return."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from sagedock_contract.errors import UserError
from sagedock_serving import negotiation
from sagedock_serving.handling.context import Context, HandlerExchange

Hooks = dict[str, Callable[..., Any]]

# The model_fn family, with their parameters.
LOAD_HOOKS = {
    "pre_model_fn": ("model_dir",),
    "model_fn": ("model_dir",),
    "model_warmup_fn": ("model_dir", "model"),
}
STEPS = {
    "input_fn": ("body", "content_type"),
    "predict_fn": ("data", "model"),
    "output_fn": ("prediction", "accept"),
}
_PARAMETERS = {**LOAD_HOOKS, **STEPS, "transform_fn": ("model", "body", "content_type", "accept")}
TENSORFLOW_HOOKS = (("handler",), ("input_handler", "output_handler"))
"""TensorFlow Serving's two styles. If a script has both, the first is used."""
ALL_HOOKS = (*_PARAMETERS, *TENSORFLOW_HOOKS[1], *TENSORFLOW_HOOKS[0], "handle")


def hooks_of(script: ModuleType | None) -> Hooks:
    found = {name: getattr(script, name, None) for name in _PARAMETERS}
    return {name: hook for name, hook in found.items() if hook is not None}


def summarize(hooks: Hooks) -> str:
    needed = ("model_fn", *(() if "transform_fn" in hooks else STEPS))
    defaults = [name for name in needed if name not in hooks]
    return f"own hooks: {', '.join(hooks) or 'none'}; defaults: {', '.join(defaults) or 'none'}"


def bind_all(hooks: Hooks, context: Context) -> Hooks:
    if "transform_fn" in hooks and (clashes := [name for name in STEPS if name in hooks]):
        raise UserError(
            f"The script defines both transform_fn and {', '.join(clashes)}. "
            "Keep either transform_fn or the separate steps."
        )
    return {name: _bind(name, hook, context) for name, hook in hooks.items()}


def _bind(name: str, hook: Callable[..., Any], context: Context) -> Callable[..., Any]:
    """The hook, given the context if it declares one more parameter than usual, as on AWS."""
    usual = _PARAMETERS[name]
    try:
        signature = inspect.signature(hook)
        extra = list(signature.parameters.values())[len(usual) :]
        if extra and extra[0].kind == extra[0].KEYWORD_ONLY and extra[0].name == "context":
            signature.bind(*usual, context=context)
            return lambda *arguments: hook(*arguments, context=context)
        positional = extra and extra[0].kind <= extra[0].POSITIONAL_OR_KEYWORD
        if positional and (len(extra) == 1 or extra[0].name == "context"):
            signature.bind(*usual, context)
            return lambda *arguments: hook(*arguments, context)
        signature.bind(*usual)
    except TypeError as error:
        raise UserError(
            f"{name} cannot be called ({error}). "
            f"Define it as {name}({', '.join(usual)}), optionally followed by context."
        ) from None
    return hook


def labelled(result: Any, accept: str, exchange: HandlerExchange) -> object:
    """The body of a hook's result, which may come with a content type to replace `accept`."""
    label = None
    if has_type(result):
        if hasattr(result, "status_code"):  # sagemaker_containers' Response
            exchange.report_status(result.status_code)
            for name, value in result.headers.items():
                exchange.add_response_property(name, value)
        result, label = result[:2]
    # Text is sent as UTF-8, whatever the caller asked for.
    label = label or (negotiation.drop_parameter(accept, "charset") if ";" in accept else accept)
    if "*" not in label:
        exchange.response_headers.setdefault("content-type", label)
    return result


def has_type(result: object) -> bool:
    return isinstance(result, tuple) and len(result) > 1 and isinstance(result[1], str | None)
