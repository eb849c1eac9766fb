"""Runs a program that was written for AWS, with no route beyond loopback and no long sleeps.

It also checks each answer against botocore's shapes.
"""

import os
import runpy
import sys
import time

from answers import check_every_answer

LONGEST_REAL_SLEEP = 2
real_sleep, real_time, skipped = time.sleep, time.time, 0


def stay_on_loopback(event, arguments):
    """It ends the process, since the SDKs would swallow an exception."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "localhost"):
        print(f"The program tried to reach {host}", file=sys.stderr, flush=True)
        os._exit(99)


def sleep(seconds):
    """The SDKs also read the clock to decide when to ask again, so it must move on too."""
    global skipped
    spent = seconds if seconds <= LONGEST_REAL_SLEEP else 0.5
    skipped += seconds - spent
    real_sleep(spent)


sys.addaudithook(stay_on_loopback)
time.sleep, time.time = sleep, lambda: real_time() + skipped
check_every_answer()
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    sys.excepthook = sys.__excepthook__  # the SDK's own fills several screens
