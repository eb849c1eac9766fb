import sys
from pathlib import Path

# The programs import `common` from their own folder; its tests need it on the path too.
sys.path.append(str(Path(__file__).parents[2] / "entrypoints"))
