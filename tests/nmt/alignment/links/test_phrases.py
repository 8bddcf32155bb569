import itertools
import math
import random
from collections import Counter, defaultdict

import pytest

import eal_nmt
from eal_nmt.alignment.links import phrases
from eal_nmt.data.links import swapped, to_pharaoh
from tests.nmt.support import write


def literal_pairs(source, target, links, longest):
    """A pair of spans is consistent if it holds a link, and no link has just one end in it."""
    spans = (itertools.combinations(range(len(side) + 1), 2) for side in (source, target))
    for (a, b), (c, d) in itertools.product(*spans):
        inside = {(i - a, j - c) for i, j in links if a <= i < b and c <= j < d}
        whole = all((a <= i < b) == (c <= j < d) for i, j in links)
        if inside and whole and max(b - a, d - c) <= longest:
            yield " ".join(source[a:b]), " ".join(target[c:d]), to_pharaoh(inside)


def literal_weight(corpus, given, made, links):
    counts = Counter()
    for source, target, own in corpus:
        counts.update((source[i], target[j]) for i, j in own)
        counts.update((w, None) for i, w in enumerate(source) if i not in dict(own))
        counts.update((None, w) for j, w in enumerate(target) if j not in dict(swapped(own)))

    def chance(word, other):
        return counts[other, word] / sum(n for (one, _), n in counts.items() if one == other)

    partners = [[given[i] for i, k in links if k == j] or [None] for j in range(len(made))]
    return math.prod(
        sum(chance(word, other) for other in own) / len(own)
        for word, own in zip(made, partners, strict=True)
    )


@pytest.mark.parametrize(("seed", "longest"), [(0, 7), (1, 3), (2, 1)])
def test_the_table_is_that_of_the_definition(seed, longest, tmp_path, monkeypatch):
    monkeypatch.setattr(phrases, "_PAIRS_AT_ONCE", 20)
    draw, corpus = random.Random(seed), []
    for _ in range(30):
        source, target = (draw.choices(letters, k=draw.randint(1, 9)) for letters in ("ab", "xyz"))
        cells = list(itertools.product(range(len(source)), range(len(target))))
        corpus.append((source, target, set(draw.choices(cells, k=draw.randint(1, 5)))))
    files = [write(tmp_path / str(n), [" ".join(pair[n]) for pair in corpus]) for n in (0, 1)]
    links = write(tmp_path / "links", [to_pharaoh(pair[2]) for pair in corpus])
    rows = list(eal_nmt.phrases(tuple(files), links, max_words=longest))

    found = defaultdict(Counter)
    for pair in corpus:
        for source, target, inner in literal_pairs(*pair, longest):
            found[source, target][inner] += 1
    assert sorted(row[:2] for row in rows) == sorted(found)
    assert list(map(str, rows)) == sorted(map(str, rows))
    backwards = [(target, source, swapped(own)) for source, target, own in corpus]
    for row in draw.sample(rows, min(len(rows), 80)):
        own = found[row[:2]]
        of_source, of_target = (
            sum(n.total() for pair, n in found.items() if pair[side] == row[side])
            for side in (0, 1)
        )
        assert (own[row.links], *row[7:]) == (max(own.values()), of_target, of_source, own.total())
        inner = {tuple(map(int, link.split("-"))) for link in row.links.split()}
        source, target = row.source.split(), row.target.split()
        assert row[2:6] == pytest.approx((
            own.total() / of_target, literal_weight(backwards, target, source, swapped(inner)),
            own.total() / of_source, literal_weight(corpus, source, target, inner),
        ))  # fmt: skip


def test_the_command_writes_mosess_form_and_text_stays_text(eal, refused, tmp_path):
    files = write(tmp_path / "s", ["a |||", "a", ""]), write(tmp_path / "t", ["[x] y", "z", "z"])
    assert eal("phrases", *files, "-", stdin=b"0-1 1-0\n0-0\n\n").out.splitlines() == [
        "&#124;&#124;&#124; ||| &#91;x&#93; ||| 1 1 1 1 ||| 0-0 ||| 1 1 1",
        "a &#124;&#124;&#124; ||| &#91;x&#93; y ||| 1 1 1 0.5 ||| 0-1 1-0 ||| 1 1 1",
        "a ||| y ||| 1 1 0.5 0.5 ||| 0-0 ||| 1 2 1",
        "a ||| z ||| 1 1 0.5 0.5 ||| 0-0 ||| 1 2 1",
    ]
    assert "line 2" in refused("phrases", *files, "-", stdin=b"0-0\n0-5\n\n")
