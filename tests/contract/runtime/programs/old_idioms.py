"""Runs each statement of a JSON list, and prints the advice for those that fail."""

import json
import sys

from sagedock_contract.runtime.absent_modules import fix_for
from sagedock_serving.errors import describe

found, names = {}, {}
for statement in json.loads(sys.argv[1]):
    try:
        exec(statement, names)
        found[statement] = None
    except Exception as error:
        # `train` keeps the least of a message.
        found[statement] = fix_for(describe(error)[:500]) or f"no advice for {describe(error)}"
print(f"\n{json.dumps(found)}")
