"""The table of what runs where is the manual's, and says what happens."""

import re
from pathlib import Path

from seqlabel_fast._ops.table import TABLE

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "api.md"


def test_the_manual_has_a_true_copy():
    section = MANUAL.read_text(encoding="utf-8").partition("### What runs where")[2].split("#")[0]
    rows = re.findall(r"^\| `(\w+)` \| [^|]+ \| (.+) \|$", section, re.MULTILINE)
    assert rows == [(name, " | ".join(cell.value for cell in row)) for name, row in TABLE.items()]
