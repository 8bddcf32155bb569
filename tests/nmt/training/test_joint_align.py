import json

import numpy as np
import pytest
import torch

from eal_nmt.batch import PAD
from eal_nmt.data.batches import Batches
from eal_nmt.data.encoding import encode
from eal_nmt.data.formats.corpus import Files, Reader
from eal_nmt.data.subwords import WORD_START
from eal_nmt.objective import link_loss
from eal_nmt.runs.folder import RunFolder
from tests.nmt.support import (
    course,
    random_batch,
    rows,
    small_objective,
    train_arguments,
    write,
)

LENGTHS = [(5, 3), (2, 7), (9, 8)]


@pytest.fixture(scope="module")
def subwords(trained):
    return RunFolder(trained).subwords(RunFolder(trained).record())


def guided_batch(lengths=LENGTHS):
    batch = random_batch(lengths)
    links = torch.zeros(*batch.labels.shape, batch.source.shape[1], dtype=torch.bool)
    links[:, 0, 1] = links[:, 2, 0] = links[:, 2, 1] = True
    return batch._replace(links=links)


def linked_texts(tmp_path, subwords, pairs, max_tokens=512, prefix=()):
    """For each trained pair, the text of its linked source and target subwords."""
    paths = [write(tmp_path / str(n), side) for n, side in enumerate(zip(*pairs, strict=True))]
    text = Reader(tmp_path).corpus(Files(f"{paths[0]}:lines", f"{paths[1]}:lines", None, paths[2]))
    corpus = encode(text, subwords, max_tokens)
    corpus.tag.extend(prefix)
    batch = Batches([corpus], 4096).collate(np.arange(len(corpus)))
    return [
        (subwords.decode(x[links.any(0)].tolist()), subwords.decode(y[links.any(1)].tolist()))
        for x, y, links in zip(batch.source, batch.labels, batch.links, strict=True)
    ]


@pytest.mark.parametrize("prefix", [[], [1]])
def test_links_stay_with_their_pairs_when_pairs_are_skipped(tmp_path, subwords, prefix):
    pairs = [
        ("", "blank", ""),
        ("xq yq", "one two", "1-0"),
        ("w " * 30, "long", "0-0"),
        ("zq", "three four", ""),
        ("aq bq cq", "five six", "0-1"),
    ]
    linked = linked_texts(tmp_path, subwords, pairs, max_tokens=20, prefix=prefix)
    assert linked == [("yq", "one"), ("", ""), ("aq", "six")]


@pytest.mark.parametrize(
    "odd",
    ["\u200b", "\ufffd", "\u3000", "a\u00a0b", WORD_START, f"a{WORD_START}b{WORD_START}", "\t"],
)
def test_an_odd_word_shifts_no_guiding_link(tmp_path, subwords, odd):
    pairs = [(f"{odd} xq  {odd} yq {odd}", f"{odd} one {odd} two", "3-1")]
    assert linked_texts(tmp_path, subwords, pairs) == [("yq", "one")]


@pytest.mark.parametrize(
    ("first", "others", "cause"),
    [
        ("5-0", "0-0", "links, line 1: 5-0 lies outside a pair of 2 and 2 words"),
        ("0p0", "0-0", "links, line 1: it has possible links"),
        ("1-1", "1-1 2-2", "seem to count words from 1"),
        ("", "", "holds no link"),
        ("0-0\n0-0", "0-0", "has 30 lines but"),
    ],
)
def test_bad_links_are_refused(refused, data, tmp_path, first, others, cause):
    text, links = write(tmp_path / "t", ["a b"] * 30), [first] + [others] * 29
    given = "--train", text, text, "--links", write(tmp_path / "links", links)
    assert cause in refused(*train_arguments(data, tmp_path / "run", *given))


def test_each_corpus_needs_its_links(refused, data, tmp_path):
    corpus = "--train", data / "train.src", data / "train.tgt"
    given = *corpus, *corpus, "--links", data / "train.links"
    message = refused(*train_arguments(data, tmp_path / "run", *given))
    assert "--links once for each training corpus" in message


def test_the_link_loss_shares_a_label_among_its_links_and_skips_unlinked_ones():
    query, key = torch.ones(1, 3, 1), torch.tensor([[0.5, 0.25, 0.25, 9.0]]).log()[:, :, None]
    links = torch.tensor([[[1, 0, 0, 0], [0, 0, 0, 0], [1, 1, 0, 0]]]).bool()
    loss = link_loss(query, key, torch.tensor([[True, True, True, False]]), links)
    assert loss.item() == pytest.approx(-np.log(0.5) - (np.log(0.5) + np.log(0.25)) / 2)


@pytest.mark.parametrize("full_context", [True, False])
def test_only_the_guided_head_sees_ahead_and_only_with_full_context(full_context):
    objective = small_objective(joint__full_context=full_context, joint__layer=2)
    batch = guided_batch([(4, 6)])
    before, unguided = objective(batch, False), objective(batch._replace(links=None), False)
    torch.testing.assert_close(before.terms["loss"], unguided.terms["loss"])
    query = objective.model.decoder[1].cross_attention.query.weight
    guided, plain = (torch.autograd.grad(losses.total, query)[0] for losses in (before, unguided))
    batch.target[0, 5] -= 1
    assert (objective(batch, False).terms["link_loss"] != before.terms["link_loss"]) == full_context
    by_head = (guided - plain).view(2, -1)
    assert by_head.any(dim=1).tolist() == [True, False]


def test_padding_changes_no_link_loss():
    objective, batch = small_objective(), guided_batch()
    alone = [
        batch._make([x[None, : m + 1], y[None, : n + 2], links[None, : n + 1, : m + 1]])
        for (m, n), x, y, links in zip(LENGTHS, *batch, strict=True)
    ]
    assert not any((pair.source == PAD).any() for pair in alone)
    summed = sum(objective(pair, False).terms["link_loss"] for pair in alone)
    torch.testing.assert_close(objective(batch, False).terms["link_loss"], summed)


def test_all_terms_can_be_captured_and_compiled():
    objective, batch = small_objective(eal__kl=2.0, eal__ratio=1.0), guided_batch()
    compiled = torch.compile(objective, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(batch, True), objective(batch, True))
    objective.to("meta")(batch.to(torch.device("meta")), True).total.backward()
    assert all(parameter.grad.is_meta for parameter in objective.parameters())


def test_a_guided_run_resumes_exactly_and_only_with_its_links(eal, refused, data, tmp_path):
    def arguments(name, updates, links=("--links", data / "train.links")):
        return train_arguments(data, tmp_path / name, "--no-eal", "--max-updates", updates, *links)

    eal(*arguments("whole", 12))
    eal(*arguments("parts", 5))
    assert "only one of the two has --links" in refused(*arguments("parts", 12, ()))
    other = "--links", write(tmp_path / "other", ["0-0"] * 150)
    assert "other (--train) differs" in refused(*arguments("parts", 12, other))
    eal(*arguments("parts", 12))
    assert course(tmp_path / "parts") == course(tmp_path / "whole")
    last = rows(tmp_path / "whole")[-1]
    assert last["link_loss"] > 0
    assert "eal_loss" not in last
    assert "links" in json.loads((tmp_path / "whole/run.json").read_text())["data"]["train"][0]
