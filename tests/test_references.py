"""The generated references agree with the product."""

import subprocess
import sys

from tests.support.needs import ROOT


def test_the_references_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/generate-references", tmp_path], check=True)
    for page in ("commands.md", "python.md"):
        current = (ROOT / "docs" / page).read_text() == (tmp_path / page).read_text()
        assert current, f"docs/{page} is out of date. Run: python scripts/generate-references"
