import re
from pathlib import Path

import pytest
import torch

from eal_kernels import reference

ROOT = Path(__file__).parents[2]


def blocks_of(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("first", [-1, pytest.param(0, marks=pytest.mark.full, id="with t5-small")])
def test_the_manuals_code_runs_as_printed(first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks_of("docs/your-trainer.md")[first:]), script := {})
    assert (script["mixed"] != script["source_emb"]).any()
    assert script["embed"].weight.grad.isfinite().all()


def test_the_readmes_snippet_trains_the_manuals_model_with_the_kl_term():
    exec(blocks_of("docs/your-trainer.md")[-1], script := {})
    model, output = script["model"], script["output"]
    model.zero_grad()
    [snippet] = blocks_of("README.md")
    exec(snippet, script)
    passes = script["first"], script["second"]
    expected = reference.two_pass_loss(*passes, output.weight, script["labels"], ignore_index=0)
    torch.testing.assert_close(script["losses"], expected)
    assert expected.divergence > 0
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_the_losss_page_runs_as_printed():
    exec("\n".join(blocks_of("docs/loss.md")), script := {})
    assert script["losses"].divergence > 0
    assert script["weight"].grad.any()
