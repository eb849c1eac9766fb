"""Which calls are joined, and that each gets its own part back."""

import queue
import random
import socket
import threading

import msgspec
import numpy as np
import pytest

from sagedock_serving.executor import lanes
from sagedock_serving.executor.channel import Channel, Failed, Ran
from sagedock_serving.executor.engines import Engine
from sagedock_serving.executor.graph import Graph
from sagedock_serving.executor.joining import Part
from sagedock_serving.executor.plan import GraphPlan, Joining, Padding

PADDED = Joining(rows=[0, 1], padding=Padding(inputs=[0], outputs=[[], [0]], masks=[0]))


class Sums(Engine):
    """Gives each row's sum and the input transposed, and refuses a negative number."""

    def __init__(self, is_on_gpu=False):
        self.is_on_gpu, self.shapes, self.open = is_on_gpu, [], threading.Event()
        self.entered = threading.Event()
        self.open.set()

    def __call__(self, inputs):
        [rows] = inputs.values()
        self.shapes.append(rows.shape)
        self.entered.set()
        self.open.wait()
        if (rows < 0).any():
            raise ValueError("negative")
        return [rows.sum(1), rows.T]


def graph_of(engine=None, joining=PADDED, shapes="True"):
    plan = GraphPlan(engine="pytorch", precision="", shapes=shapes, table_sizes=[], joining=joining)
    return Graph(plan, engine or Sums())


def call_of(graph, rows, answer=None):
    return lanes.Call(graph, Part([np.array(rows, np.float32)], graph.plan.joining), answer)


@pytest.mark.parametrize("is_on_gpu", [False, True])
def test_each_call_gets_what_it_would_get_alone(is_on_gpu):
    generator, graph = np.random.default_rng(0), graph_of(Sums(is_on_gpu))
    for _ in range(200):
        shapes = generator.integers(1, 20, (generator.integers(1, 6), 2))
        arrays = [generator.integers(0, 9, shape) for shape in shapes]
        for array in arrays:
            array[:, 0] = 1
        results = graph.run([Part([array], PADDED) for array in arrays])
        for array, (sums, transposed) in zip(arrays, results, strict=True):
            assert (sums.tolist(), transposed.tolist()) == (array.sum(1).tolist(), array.T.tolist())
    assert all(length % 16 == 0 for _, length in graph.engine.shapes) == is_on_gpu


def test_a_gpu_rounds_a_shape_up_only_within_what_was_proven():
    graph = graph_of(Sums(is_on_gpu=True), shapes="sizes[1] <= 20")
    for length in (5, 18):
        graph.run([Part([np.ones((3, length))], PADDED)])
    assert graph.engine.shapes == [(4, 16), (3, 18)]


def test_a_rounded_shape_that_fails_gives_way_to_the_exact_one_and_is_not_tried_again():
    class Positions(Sums):
        def __call__(self, inputs):
            return [*super().__call__(inputs), np.arange(self.shapes[-1][1])]

    plan = msgspec.structs.replace(graph_of().plan, table_sizes=[77])
    graph = Graph(plan, Positions(is_on_gpu=True))
    with pytest.raises(ValueError, match="negative"):
        graph.run([Part([np.array([[1, -1]])], PADDED)])
    for length in (77, 77, 2):
        [(sums, _)] = graph.run([Part([np.ones((1, length))], PADDED)])
        assert sums.item() == length
    assert [length for _, length in graph.engine.shapes] == [16, 2, 80, 77, 77, 16]


def test_values_that_could_score_as_low_as_a_mask_are_not_padded():
    assert Part([np.array([[1, -1e9]])], PADDED).padded
    assert not Part([np.array([[1, -1e20]])], PADDED).padded


@pytest.mark.parametrize(
    ("options", "lengths", "chosen"),
    [
        ({}, [10, 90, 12, 9], [10, 9, 12]),
        ({}, [90, 10, 12], [90]),
        ({}, [3] * 20, [3] * lanes.CPU.rows),
        ({}, [500] * 3, [500] * 2),
        ({"joining": Joining([0, 1])}, [10, 12, 10], [10, 10]),
        ({"joining": None}, [10, 10], [10]),
        ({"shapes": "sizes[0] <= 2"}, [10] * 4, [10] * 2),
    ],
)
def test_the_oldest_call_is_joined_by_those_like_it(options, lengths, chosen):
    graph = graph_of(**options)
    waiting = [call_of(graph, [[1] * length]) for length in lengths]
    assert [c.part.inputs[0].shape[1] for c in lanes.choose(waiting, lanes.CPU)] == chosen


def test_another_graphs_call_and_a_mask_that_begins_closed_are_kept_apart():
    graph = graph_of()
    waiting = [call_of(graph, [[1, 1]]), call_of(graph_of(), [[1, 1]]), call_of(graph, [[0]])]
    assert lanes.choose(waiting, lanes.CPU) == waiting[:1]


def test_a_queue_that_moves_keeps_workers_waiting_and_drops_those_that_left():
    graph, device, answers = graph_of(joining=None), lanes.Lanes(1, lanes.CPU), queue.Queue()
    pairs = [socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in range(2)]
    graph.engine.open.clear()
    device.submit(call_of(graph, [[1]], lambda *_: None))
    assert graph.engine.entered.wait(30)
    for length, (ours, _) in enumerate(pairs, 2):
        call = call_of(graph, [[1] * length], lambda message, _: answers.put(type(message)))
        call.keep_alive, call.told_at = Channel(ours, -1).keep_alive, 0
        device.submit(call)
    pairs[0][1].close()
    graph.engine.open.set()
    assert [answers.get(timeout=30) for _ in pairs] == [Failed, Ran]
    assert graph.engine.shapes == [(1, 1), (1, 3)]
    assert pairs[1][1].recv(16, socket.MSG_DONTWAIT) == bytes(16)
    for each in (*pairs[0], *pairs[1]):
        each.close()


def test_a_lone_call_runs_at_once_and_a_bad_one_fails_alone():
    graph, device, answers = graph_of(joining=Joining([0, 1])), lanes.Lanes(1, lanes.CPU), {}
    answered = threading.Semaphore(0)

    def submit(last):
        def answer(message, outputs):
            answers[last] = message if isinstance(message, Failed) else outputs[0].item()
            answered.release()

        device.submit(call_of(graph, [[1, last]], answer))

    graph.engine.open.clear()
    submit(0)
    assert graph.engine.entered.wait(30)
    for last in (2, -1, np.inf, 3):
        submit(last)
    graph.engine.open.set()
    assert all(answered.acquire(timeout=30) for _ in range(5))
    assert graph.engine.shapes[:2] == [(1, 2), (4, 2)]
    assert [answers[last] for last in (0, 2, 3)] == [1, 3, 4]
    assert "negative" in answers[-1].reason
    assert "infinite" in answers[np.inf].reason


def test_any_arrays_cross_the_channel_unchanged():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ends, choose = [Channel.offer(ours), Channel.accept(theirs)], random.Random(0)
    for turn in range(300):
        arrays = []
        for _ in range(choose.randrange(4)):
            shape = choose.choices([0, 1, 3, 7], k=choose.randrange(4)) if turn else [2000, 1000]
            values = np.random.default_rng(turn).integers(0, 99, shape)
            arrays.append(np.asarray(values, choose.choice("fqiB?")).T)
        ends[turn % 2].send(Ran(calls=turn), arrays)
        message, received = ends[1 - turn % 2].receive()
        assert message == Ran(calls=turn)
        for given, array in zip(received, arrays, strict=True):
            np.testing.assert_array_equal(given, array, strict=True)
    ends[0].close()
    with pytest.raises(ConnectionError):
        ends[1].receive()
    ends[1].close()
