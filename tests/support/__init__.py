"""What the tests share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
EXPORTS_V1, EXPORTS_V2 = (ROOT / "tests" / "codegen" / "export" / each for each in ("v1", "v2"))
