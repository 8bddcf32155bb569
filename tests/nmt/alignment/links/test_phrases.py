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


def literal_weight(corpus, conditioning, emitted, links):
    counts = Counter()
    for source, target, pair_links in corpus:
        counts.update((source[i], target[j]) for i, j in pair_links)
        counts.update((w, None) for i, w in enumerate(source) if i not in dict(pair_links))
        counts.update((None, w) for j, w in enumerate(target) if j not in dict(swapped(pair_links)))

    def prob(word, other):
        return counts[other, word] / sum(n for (one, _), n in counts.items() if one == other)

    partners = [
        [conditioning[i] for i, k in links if k == j] or [None] for j in range(len(emitted))
    ]
    return math.prod(
        sum(prob(word, other) for other in others) / len(others)
        for word, others in zip(emitted, partners, strict=True)
    )


@pytest.mark.parametrize(("seed", "longest"), [(0, 7), (1, 3), (2, 1)])
def test_the_table_is_that_of_the_definition(seed, longest, tmp_path, monkeypatch):
    monkeypatch.setattr(phrases, "_ROWS_IN_MEMORY", 20)
    monkeypatch.setattr(phrases, "_ROWS_IN_BLOCK", 3)
    draw, corpus = random.Random(seed), []
    for _ in range(30):
        source, target = (draw.choices(letters, k=draw.randint(1, 9)) for letters in ("ab", "xyz"))
        cells = list(itertools.product(range(len(source)), range(len(target))))
        corpus.append((source, target, set(draw.choices(cells, k=draw.randint(1, 5)))))
    files = [write(tmp_path / str(n), [" ".join(pair[n]) for pair in corpus]) for n in (0, 1)]
    links = write(tmp_path / "links", [to_pharaoh(pair[2]) for pair in corpus])
    rows = list(eal_nmt.phrases(tuple(files), links, max_words=longest))

    expected = defaultdict(Counter)
    for pair in corpus:
        for source, target, inner in literal_pairs(*pair, longest):
            expected[source, target][inner] += 1
    assert sorted(row[:2] for row in rows) == sorted(expected)
    assert list(map(str, rows)) == sorted(map(str, rows))
    backwards = [(target, source, swapped(links)) for source, target, links in corpus]
    for row in draw.sample(rows, min(len(rows), 80)):
        counts = expected[row[:2]]
        of_source, of_target = (
            sum(n.total() for pair, n in expected.items() if pair[side] == row[side])
            for side in (0, 1)
        )
        assert (counts[row.links], *row[7:]) == (
            max(counts.values()),
            of_target,
            of_source,
            counts.total(),
        )
        inner = {tuple(map(int, link.split("-"))) for link in row.links.split()}
        source, target = row.source.split(), row.target.split()
        assert row[2:6] == pytest.approx((
            counts.total() / of_target, literal_weight(backwards, target, source, swapped(inner)),
            counts.total() / of_source, literal_weight(corpus, source, target, inner),
        ))  # fmt: skip


def test_the_command_writes_the_moses_format_and_text_stays_text(eal, refused, tmp_path):
    files = write(tmp_path / "s", ["a |||", "a", ""]), write(tmp_path / "t", ["[x] y", "z", "z"])
    assert eal("phrases", *files, "-", stdin=b"0-1 1-0\n0-0\n\n").out.splitlines() == [
        "&#124;&#124;&#124; ||| &#91;x&#93; ||| 1 1 1 1 ||| 0-0 ||| 1 1 1",
        "a &#124;&#124;&#124; ||| &#91;x&#93; y ||| 1 1 1 0.5 ||| 0-1 1-0 ||| 1 1 1",
        "a ||| y ||| 1 1 0.5 0.5 ||| 0-0 ||| 1 2 1",
        "a ||| z ||| 1 1 0.5 0.5 ||| 0-0 ||| 1 2 1",
    ]
    assert "line 2" in refused("phrases", *files, "-", stdin=b"0-0\n0-5\n\n")
    rows = eal_nmt.phrases(files, write(tmp_path / "links", ["0-1 1-0", "", ""]))
    assert [row[:2] for row in rows] == [("|||", "[x]"), ("a |||", "[x] y"), ("a", "y")]
