"""A processing script: it notes how many rows its host was given."""

import json
from pathlib import Path

host = json.loads(Path("/opt/ml/config/resourceconfig.json").read_text())["current_host"]
files = Path("/opt/ml/processing/rows").glob("*.csv")
rows = sum(len(path.read_text().split()) for path in files)
Path("/opt/ml/processing/counts", f"{host}.json").write_text(json.dumps({"rows": rows}))
Path("/opt/ml/output/message").write_text("counted")
