import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "your-trainer.md"


@pytest.mark.parametrize("first", [-1, pytest.param(0, marks=pytest.mark.full, id="with t5-small")])
def test_the_manuals_code_runs_as_printed(first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    exec("\n".join(blocks[first:]), script := {})
    assert (script["mixed"] != script["source_emb"]).any()
    assert script["embed"].weight.grad.isfinite().all()
