"""What the tests share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
EXPORTS_V1 = ROOT / "tests" / "codegen" / "export" / "v1"
