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


def test_the_readmes_snippet_runs_alone_and_trains_with_the_kl_term():
    [snippet] = blocks_of("README.md")
    exec(snippet, script := {})
    passes = script["first"], script["second"]
    expected = reference.two_pass_loss(*passes, script["embed"].weight, script["labels"])
    torch.testing.assert_close(script["losses"], expected)
    assert expected.divergence > 0
    assert all(parameter.grad.any() for parameter in script["model"].parameters())


def test_every_link_of_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    links = [
        (page, *link.partition("#")[::2])
        for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
        for link in re.findall(r'(?:\]\(|src=")([^)" ]+)', page.read_text())
    ]
    from_the_readme = {ROOT / name for page, name, _ in links if page.name == "README.md"}
    assert from_the_readme > set(ROOT.glob("docs/*.md"))
    for page, name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), (page.name, name)
        assert not anchor or anchor in anchors(target), (page.name, name, anchor)


def test_the_page_on_the_kernels_runs_as_printed():
    exec("\n".join(blocks_of("docs/kernels.md")), script := {})
    assert (script["mixed"] != script["source_emb"]).any()
    torch.testing.assert_close(script["weights"].sum(-1), torch.ones(8, 30))
    assert script["losses"].divergence > 0
    assert script["weight"].grad.any()
