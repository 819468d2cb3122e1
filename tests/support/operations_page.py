"""The code blocks of docs/operations.md, for tests that follow that page."""

import re
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def read_code_block(heading, block_index=0):
    """Return the fenced block number `block_index` of the section `heading`."""
    page = (REPOSITORY / "docs/operations.md").read_text()
    section = re.split(r"(?m)^##+ ", re.split(rf"(?m)^##+ {re.escape(heading)}\n", page)[1])[0]
    return re.findall(r"(?ms)^```\w*\n(.*?)^```", section)[block_index]
