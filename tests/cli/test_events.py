import threading

from sagedock import events
from sagedock.events import BufferedListener, Notice, Output, StatusChange


def test_a_listener_that_falls_behind_misses_output_and_is_told(monkeypatch):
    monkeypatch.setattr(events, "BACKLOG_BYTES", 2000)
    heard, released = [], threading.Event()
    listener = BufferedListener(lambda event: released.wait() and heard.append(event))
    chunk = Output("stdout", bytes(1000))
    for event in (*[chunk] * 100, StatusChange("Completed")):
        listener(event)
    released.set()
    listener.flush()
    listener(chunk)
    listener.flush()
    left_out = Notice("Output is left out here: it came too fast.")
    assert heard == [chunk, chunk, left_out, StatusChange("Completed"), chunk]
