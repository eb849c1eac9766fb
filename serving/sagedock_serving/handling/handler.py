"""The interface that every style of handler implements.

A handler is a generator for each request. Where it needs the model it yields a `ModelCall`, and is
resumed with the prediction or the exception. That pause lets several requests share one call.
"""

from collections.abc import Callable, Generator, Hashable
from typing import Any, NamedTuple, Protocol, TypeVar

from sagedock_serving.handling.context import HandlerExchange

Result = TypeVar("Result")


class RecordLines(list[Any]):
    """Requests that came in one body, a line each, or their predictions."""


class Predictor(Protocol):
    def group(self, data: Any) -> Hashable | None:
        """The group of inputs with which this one may share a call. With none, it goes alone."""

    def predict(self, inputs: list[Any]) -> list[Any]:
        """A prediction for each input."""


class ModelCall(NamedTuple):
    predictor: Predictor
    data: Any


Steps = Generator[ModelCall, Any, Result]


class Handler(Protocol):
    batches: bool
    """Whether its requests benefit from batching."""

    def __call__(self, exchange: HandlerExchange) -> Steps[object]: ...


class ListPredictor:
    """Batches calls of a function of the user's that takes a list of inputs."""

    def __init__(
        self,
        name: str,
        function: Callable[[list[Any]], Any],
        group: Callable[[Any], Hashable] = lambda data: True,
    ) -> None:
        self._name = name
        self._function = function
        self._group = group

    def group(self, data: Any) -> Hashable:
        return self._group(data)

    def predict(self, inputs: list[Any]) -> list[Any]:
        expected = len(inputs)
        results = self._function(inputs)
        if not isinstance(results, list) or len(results) != expected:
            found = f"{len(results)} items" if isinstance(results, list) else type(results).__name__
            raise TypeError(
                f"{self._name} must return a list with one item per request, not {found}."
            )
        return results


def run_alone(steps: Steps[Result]) -> Result:
    """Take one request through its steps, outside any batch."""
    try:
        call = next(steps)
        while True:
            try:
                (prediction,) = call.predictor.predict([call.data])
            except Exception as error:
                call = steps.throw(error)
            else:
                call = steps.send(prediction)
    except StopIteration as end:
        result: Result = end.value
        return result
