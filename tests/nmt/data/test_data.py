import os
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eal_nmt.batch import BOS, EOS, PAD
from eal_nmt.data import cache, synthetic
from eal_nmt.data.batches import Batches, Stream
from eal_nmt.data.cache import Encoded
from eal_nmt.data.encoding import EncodedCorpus, encode
from eal_nmt.data.formats.corpus import Files, Reader
from eal_nmt.data.formats.text import as_text
from eal_nmt.data.subwords import Subwords, learn
from eal_nmt.settings import DataSettings
from eal_nmt.system.errors import UserError


@pytest.fixture(scope="module")
def subwords():
    return Subwords(learn(["eins drei vier one two three"], DataSettings(), []))


def lines_of(encoded, subwords, numbers):
    ends = encoded.offsets
    return [subwords.decode(encoded.tokens[ends[n] : ends[n + 1]].tolist()) for n in numbers]


def bitext(tmp_path, source, target):
    (tmp_path / "de").write_text(source)
    (tmp_path / "en").write_text(target)
    return Reader(tmp_path).corpus(Files(tmp_path / "de", tmp_path / "en"))


def test_blank_lines_take_their_partners_with_them(tmp_path, subwords, capsys):
    text = bitext(tmp_path, "eins\n\ndrei\nvier", "one\ntwo\nthree\n \t\n")
    corpus = encode(text, subwords, 10)
    assert lines_of(corpus.source, subwords, corpus.lines) == ["eins", "drei"]
    assert lines_of(corpus.target, subwords, corpus.lines) == ["one", "three"]
    assert "skipped 2 pairs with a blank side: lines 2 and 4" in capsys.readouterr().err


def test_pairs_past_the_token_limit_are_skipped_and_named(tmp_path, subwords, capsys):
    text = bitext(tmp_path, "eins eins\ndrei\n", "one\nthree two one\n")
    assert encode(text, subwords, 2).lines.tolist() == [0]
    assert "1 pair with over 2 subwords (data.max_tokens): line 2" in capsys.readouterr().err
    with pytest.raises(UserError, match="no usable pair: each has over 1 subwords"):
        encode(text, subwords, 1)


def test_a_text_is_encoded_once_until_it_or_the_subwords_change(tmp_path, subwords, monkeypatch):
    monkeypatch.setenv("EAL_CACHE_DIR", str(tmp_path / "cache"))
    calls, real = [], Subwords.encode
    monkeypatch.setattr(Subwords, "encode", lambda *args: calls.append(1) or real(*args))

    def read(line, model):
        encoded = cache.encoded(as_text("text", [line]), model)
        assert isinstance(encoded.tokens.base, np.memmap)
        return lines_of(encoded, model, [0])[0], len(calls)

    assert read("eins", subwords) == read("eins", subwords) == ("eins", 1)
    assert read("drei", subwords) == ("drei", 2)
    assert read("drei", Subwords(learn(["other text"], DataSettings(), []))) == ("drei", 3)
    for path in (tmp_path / "cache").glob("*/tokens"):
        path.write_bytes(b"")
    assert read("eins", subwords) == ("eins", 4)
    for path in (tmp_path / "cache").glob("*/tokens"):
        path.write_bytes(bytes(path.stat().st_size))
    assert read("eins", subwords) == ("eins", 5)
    assert {entry.stat().st_mode & 0o777 for entry in (tmp_path / "cache").iterdir()} == {0o700}


def test_the_cache_drops_its_old_entries_and_nothing_else(tmp_path, subwords, monkeypatch):
    monkeypatch.setenv("EAL_CACHE_DIR", str(tmp_path))

    def add(line, days_ago=0):
        encoded = cache.encoded(as_text("text", [line * 1000]), subwords)
        entry = Path(encoded.tokens.base.filename).parent
        os.utime(entry, (time.time() - days_ago * 86400,) * 2)
        return entry, encoded

    strangers = [tmp_path / "notes", tmp_path / ("0" * 32)]
    for folder, name in zip(strangers, ("checksum", "text"), strict=True):
        folder.mkdir()
        (folder / name).touch()
        os.utime(folder, (0, 0))
    (old, mapped), (middle, _) = add("eins ", 5), add("drei ", 3)
    stale, _ = add("vier ", 31)
    new, _ = add("one ")
    assert [entry.exists() for entry in (stale, old, middle, new)] == [False, True, True, True]

    monkeypatch.setattr(cache, "MOST_BYTES", 7000)  # three entries
    newer, _ = add("two ")
    assert [entry.exists() for entry in (old, middle, new, newer)] == [False, True, True, True]
    assert lines_of(mapped, subwords, [0]) == [" ".join(["eins"] * 1000)]

    monkeypatch.setattr(cache, "MOST_BYTES", 0)  # today's entries may be in use
    newest, _ = add("three ")
    assert set(tmp_path.iterdir()) == {new, newer, newest, *strangers}


def test_with_no_writable_home_the_cache_is_temporary(tmp_path, subwords, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delenv("EAL_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    text = as_text("text", ["eins"])
    assert lines_of(cache.encoded(text, subwords), subwords, [0]) == ["eins"]
    monkeypatch.setenv("EAL_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(UserError, match="Set EAL_CACHE_DIR"):
        cache.encoded(text, subwords)


def test_cut_subwords_in_the_cache_are_learned_again(tmp_path, monkeypatch):
    monkeypatch.setenv("EAL_CACHE_DIR", str(tmp_path))
    arguments = [as_text("text", ["eins drei"])], [1.0], DataSettings(), []
    whole = cache.learned_subwords(*arguments).model
    [path] = tmp_path.glob("*/subwords.model")
    path.write_bytes(whole[:500])
    assert cache.learned_subwords(*arguments).model == whole


def test_text_that_the_subwords_must_spell_in_bytes_is_named(tmp_path, subwords, capsys):
    encode(bitext(tmp_path, "小狗在跑\n", "one two\n"), subwords, 99)
    [note] = [line for line in capsys.readouterr().err.splitlines() if "single bytes" in line]
    assert f"92% of the tokens of {tmp_path / 'de'}" in note


def test_a_large_text_gives_a_sample_for_subwords_and_all_its_lines(tmp_path, monkeypatch):
    lines = [f"line {number} {'x' * 100}" for number in range(20_000)]
    text = as_text("text", lines)
    samples = []
    monkeypatch.setattr(cache, "SAMPLE_BYTES", text.size // 20)
    monkeypatch.setattr(cache, "learn", lambda s, *rest: samples.append(s) or learn(s, *rest))
    subwords = cache.learned_subwords([text], [1.0], DataSettings(subwords=300), [])
    assert 900 < len(samples[0]) < 1100
    assert lines.index(samples[0][-1]) > 19_000
    assert lines_of(cache.encoded(text, subwords), subwords, range(len(lines))) == lines


def numbered_corpus(lengths, prefix=()):
    """Pair i is made of the token 10 + i alone."""

    def side(counts):
        return Encoded(np.repeat(np.arange(len(counts)) + 10, counts), np.cumsum([0, *counts]))

    sources, targets = zip(*lengths, strict=True)
    return EncodedCorpus(side(sources), side(targets), list(prefix), np.arange(len(lengths)))


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90)), min_size=1, max_size=60),
    st.integers(1, 400),
)
def test_an_epoch_holds_each_pair_once_and_whole_within_the_budget(lengths, budget):
    batches = Batches([numbered_corpus(lengths, [4])], budget)
    seen = []
    for pairs in batches.epoch(seed=1, number=0):
        batch = batches.collate(pairs)
        assert len(pairs) == 1 or max(batch.source.numel(), batch.labels.numel()) <= budget
        assert batches.target_tokens(pairs) == (batch.labels != PAD).sum()
        for source, target in zip(batch.source.tolist(), batch.target.tolist(), strict=True):
            token = source[1]
            m, n = lengths[token - 10]
            assert source == [4, *[token] * m, EOS] + [PAD] * (len(source) - m - 2)
            assert target == [BOS, *[token] * n, EOS] + [PAD] * (len(target) - n - 2)
            seen.append(token - 10)
    assert sorted(seen) == list(range(len(lengths)))


def test_a_pair_larger_than_a_batch_is_a_batch_by_itself():
    batches = Batches([numbered_corpus([(201, 201), (3, 3), (3, 3)])], 200)
    assert sorted(sorted(pairs.tolist()) for pairs in batches.epoch(1, 0)) == [[0], [1, 2]]


def test_the_order_follows_from_the_seed_and_the_place_in_the_stream():
    batches = Batches([numbered_corpus([(4, 4)] * 30)], 25)

    def take(stream, count):
        return [next(stream).tolist() for _ in range(count)]

    stream = Stream(batches, 1)
    first = take(stream, 9)
    assert first[:3] != first[6:]
    assert first != take(Stream(batches, 2), 9)
    assert take(Stream(batches, 1, stream.epoch, stream.offset), 9) == take(stream, 9)


@pytest.mark.parametrize(("temperature", "expected"), [(1, (900, 100)), (2, (750, 250))])
def test_temperature_evens_out_the_corpora(temperature, expected):
    corpora = [numbered_corpus([(3, 3)] * 900, [4]), numbered_corpus([(3, 3)] * 100, [5])]
    batches = Batches(corpora, 64, temperature)
    plan = batches.epoch(1, 0)
    tags = Counter(tag for pairs in plan for tag in batches.collate(pairs).source[:, 0].tolist())
    assert (tags[4], tags[5]) == expected


def test_the_synthetic_links_are_true_and_cross():
    for source, target, links in synthetic.generate(100):
        order = [int(link.split("-")[1]) for link in links.split()]
        assert [synthetic.DICTIONARY[target.split()[j]] for j in order] == source.split()
        assert order != sorted(order) == list(range(len(target.split())))
