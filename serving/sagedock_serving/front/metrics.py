"""Prometheus metrics by model. No request can add a label, and old models' series are dropped."""

import asyncio
import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Sized

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from sagedock_serving.protocol import HttpResponse, ModuleCalls

# A model that comes and goes keeps its counts, and a scraper sees a model's last requests.
MAX_GONE_MODELS = 100
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)


class _Histogram:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect.bisect_left(self._bounds, value)] += 1
        self._sum += value

    def read(self) -> tuple[list[tuple[str, float]], float]:
        names = [*map(str, map(float, self._bounds)), "+Inf"]
        return list(zip(names, itertools.accumulate(self._counts), strict=True)), self._sum


class ModuleMetrics:
    """The calls of one model's optimized modules."""

    def __init__(self) -> None:
        self.by_engine: Counter[str] = Counter()
        self.batch_sizes = _Histogram(_BATCH_SIZES)
        self.in_executor: Counter[tuple[bool, bool]] = Counter()
        """By whether they were joined, and whether they were captured."""

    def add(self, report: ModuleCalls) -> None:
        self.by_engine.update(report.counts)
        for size, was_captured in report.batches:
            self.batch_sizes.observe(size)
            self.in_executor[size > 1, was_captured] += 1


class ModelMetrics:
    """One model's counts, as plain numbers, since the library's own counters each take a lock."""

    def __init__(self) -> None:
        self.statuses: Counter[int] = Counter()
        self.seconds = _Histogram(_SECONDS)
        self.batch_sizes = _Histogram(_BATCH_SIZES)
        self.queue: Sized = ()
        self.loads = {"loaded": 0, "failed": 0}
        self.restarts = 0
        self.module_calls = ModuleMetrics()
        self.workers: dict[str, int] = {}


class ServerMetrics:
    def __init__(self) -> None:
        self._unknown = ModelMetrics()
        self._models = {"": self._unknown}
        # A lost model may still be closing when its name is loaded again.
        self._holders: Counter[str] = Counter()
        self._gone: dict[str, None] = {}

    def of(self, name: str) -> ModelMetrics:
        return self._models.get(name, self._unknown)

    def hold(self, name: str) -> ModelMetrics:
        """Keep a model's series until it is released."""
        self._holders[name] += 1
        self._gone.pop(name, None)
        return self._models.setdefault(name, ModelMetrics())

    def release(self, name: str) -> None:
        self._holders[name] -= 1
        if self._holders[name]:
            return
        del self._holders[name]
        self._gone[name] = None
        if len(self._gone) > MAX_GONE_MODELS:
            oldest = next(iter(self._gone))
            del self._gone[oldest], self._models[oldest]

    async def page(self) -> HttpResponse:
        """Write out the metrics. Hundreds of models take a while, so requests go on meanwhile."""
        body = await asyncio.to_thread(generate_latest, self)
        return HttpResponse(
            200, [(b"content-type", b"text/plain; version=0.0.4; charset=utf-8")], body
        )

    def collect(self) -> Iterator[Metric]:
        by = ["model"]
        requests = CounterMetricFamily("sagedock_requests", "Invocations", labels=[*by, "status"])
        seconds = HistogramMetricFamily("sagedock_request_seconds", "Time to answer", labels=by)
        queued = GaugeMetricFamily("sagedock_queued_requests", "Waiting for a worker", labels=by)
        batches = HistogramMetricFamily("sagedock_batch_size", "Requests run at once", labels=by)
        loads = CounterMetricFamily("sagedock_model_loads", "Loads", labels=[*by, "outcome"])
        restarts = CounterMetricFamily("sagedock_worker_restarts", "Workers lost", labels=by)
        workers = GaugeMetricFamily("sagedock_workers", "Workers", labels=[*by, "state"])
        calls = CounterMetricFamily("sagedock_module_calls", "By engine", labels=[*by, "engine"])
        executed = CounterMetricFamily(
            "sagedock_executor_calls", "Answered there", labels=[*by, "joined", "captured"]
        )
        joined = HistogramMetricFamily("sagedock_executor_batch_size", "By call", labels=by)
        for name, model in dict(self._models).items():
            for engine, count in dict(model.module_calls.by_engine).items():
                calls.add_metric([name, engine], count)
            for ways, count in dict(model.module_calls.in_executor).items():
                executed.add_metric([name, *(str(each).lower() for each in ways)], count)
            if model.module_calls.in_executor:
                joined.add_metric([name], *model.module_calls.batch_sizes.read())
            for state, count in model.workers.items():
                workers.add_metric([name, state], count)
            for status, count in dict(model.statuses).items():
                requests.add_metric([name, str(status)], count)
            for outcome, count in model.loads.items():
                loads.add_metric([name, outcome], count)
            seconds.add_metric([name], *model.seconds.read())
            batches.add_metric([name], *model.batch_sizes.read())
            queued.add_metric([name], len(model.queue))
            restarts.add_metric([name], model.restarts)
        yield from (requests, seconds, queued, batches, loads, restarts, workers, calls)
        yield from (executed, joined)
