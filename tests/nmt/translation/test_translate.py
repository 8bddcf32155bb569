import csv
import gzip
import json
import os
import shutil
import threading

import pytest
import torch

import eal_nmt
from eal_nmt.batch import EOS, PAD
from eal_nmt.data.markup import parse
from eal_nmt.decoding.search import Hypothesis
from eal_nmt.runs.folder import RunFolder
from eal_nmt.translation import search
from eal_nmt.translation.checking import check_items
from eal_nmt.translation.items import annotate
from eal_nmt.translation.options import Options
from eal_nmt.translation.pipeline import Pipeline
from tests.nmt.support import launch, write


def test_each_line_in_gives_one_line_out_in_order(eal, trained, data):
    first, last = (data / "test.src").read_text().splitlines()[:2]
    lines = [first, "   ", " ".join(["vata"] * 2000), "a\rb\u2028c \x00 🦉", last]
    outcome = eal("translate", trained, stdin="\n".join(lines).encode())
    translations = outcome.out.splitlines()
    assert [bool(line) for line in translations] == [True, False, True, True, True]
    for index in (0, 4):
        alone = eal("translate", trained, stdin=lines[index].encode()).out
        assert alone == translations[index] + "\n"
    assert "translated in parts: line 3" in outcome.err


@pytest.fixture
def echo(trained, monkeypatch):
    """A model whose search copies its input, and the parts that it was given."""
    model, parts = RunFolder(trained).load(torch.device("cpu")), []

    def copy(source, *_):
        rows = [[index for index in row if index not in (PAD, EOS)] for row in source.tolist()]
        parts.extend(rows)
        return [[Hypothesis(-1.0, row)] for row in rows]

    monkeypatch.setattr(search, "ModelScorer", lambda _model, source: source)
    monkeypatch.setattr(search, "beam_search", copy)
    return model, parts


@pytest.mark.parametrize(
    "line",
    [" ".join(f"w{n}" for n in range(2000)), "the cat sees a dog . " * 40, "猫" * 500 + "。狗"],
)
def test_the_parts_of_a_long_line_hold_all_of_it(echo, line):
    model, parts = echo
    [found] = Pipeline(model, Options(restore=False)).translate([line])
    assert len(parts) > 1
    assert max(map(len, parts)) <= model.lengths.longest_source
    assert found.text == line.strip()


def test_a_long_line_is_cut_between_its_sentences(echo):
    model, parts = echo
    Pipeline(model, Options(restore=False)).translate(["the cat sees a dog . " * 40])
    assert [model.subwords.decode(part) for part in parts] == ["the cat sees a dog ."] * 40


def test_each_sentence_of_a_short_line_is_translated_as_it_would_be_alone(eal, trained, data):
    sentences = (data / "test.src").read_text().splitlines()[:2]
    apart = eal("translate", trained, stdin="\n".join(sentences).encode()).out.splitlines()
    joined = " ".join(sentences).encode()
    assert eal("translate", trained, stdin=joined).out == f"{' '.join(apart)}\n"
    assert eal("translate", trained, "--whole-lines", stdin=joined).out != f"{' '.join(apart)}\n"


def test_a_line_with_nothing_to_translate_is_copied(eal, trained):
    text = "-\n2048\n...\n🦉\n3,5 % + 2\nhttps://example.org/a?b=1\n{name}\n"
    assert eal("translate", trained, stdin=text.encode()) == (0, text, "")
    assert eal("translate", trained, "--n-best", 2, stdin=b"47\n").out == "1\t0.0000\t47\n"


def test_every_line_that_loses_something_or_is_spelt_out_is_named(eal, trained, data):
    first = (data / "train.src").read_text().splitlines()[0]
    lines = [first, f"47 {first}", f"{{name}} {first}", f"www.example.org {first}", first.upper()]
    stdin = "\n".join([*lines, "小狗", *lines[1:2] * 11]).encode()
    said = eal("translate", trained, "--no-restore", stdin=stdin).err
    assert f"as it was written: lines 2, 3, 4, {', '.join(map(str, range(7, 17)))} and 17\n" in said
    assert "capitals or characters: lines 5 and 6\n" in said


@pytest.mark.parametrize(
    ("source", "translation", "kept"),
    [
        ("3,5 m", "3.5 m", True),
        ("10.000 Euro", "10,000 euros", True),
        ("im Jahr 1995", "in 1,995", False),
        ("10 000 Euro", "10000 euros", True),
        ("٤٧", "47", True),
        ("Nummer 47.", "number 147.", False),
        ("an a@b.org.", "to a@b.org", True),
        ("%s und {0}", "%s and", False),
        ("{a} und {a}", "{a} and", False),
        ("5 von 5", "5 of", False),
        ("3,5 m", "35 m", False),
        ("am 05.12.2020", "on 12/5/2020", False),
        ("0,05 mg", "0.5 mg", False),
        ("0,500 l", "500 l", False),
        ("3:1", "1:3", False),
        ("um 14.00", "at 14:00", False),
        ("-5 Grad", "5 degrees", False),
        ("$45", "€45", False),
        ("21-17", "21 to 17", False),
        ("www.a.de/Käse", "www.a.de/K", False),
        ("www.a.de", "www.a.deu", False),
    ],
)
def test_what_counts_as_kept(source, translation, kept):
    assert ("lost" not in check_items(annotate(parse(source)), translation, None)) == kept


def test_a_translation_that_reaches_its_limit_is_named(eal, trained, monkeypatch):
    monkeypatch.setattr(search.Search, "_limit", lambda *_: 1)
    assert "length limit and ends there: line 2" in eal("translate", trained, stdin=b"\nvata\n").err


@pytest.mark.parametrize(
    ("line", "share", "is_named"),
    [
        ("vata usw. Vata vata", 0.5, True),
        ("vata usw. Vata vata", 1.0, False),
        ("vata vata", 0.5, False),
    ],
)
def test_a_short_translation_across_a_full_stop_is_named(
    line, share, is_named, trained, monkeypatch
):
    def copy_a_share(self, parts):
        length = share * self._lengths.target_ratio
        return [
            [search.Hypothesis(ids=p.ids[: round(length * len(p.ids))], score=0.0)] for p in parts
        ]

    monkeypatch.setattr(search.Search, "_search", copy_a_share)
    [result] = eal_nmt.load(trained).translations([line], whole_lines=True, restore=False)
    assert ("short" in result.warnings) == is_named


def test_the_best_of_five_is_the_one_best(eal, trained, data):
    command = "translate", trained, "--input", data / "test.src", "--beam", 5
    table = [row.split("\t") for row in eal(*command, "--n-best", 5).out.splitlines()]
    assert [int(number) for number, _, _ in table] == [n for n in range(1, 7) for _ in range(5)]
    assert [text for _, _, text in table[::5]] == eal(
        *command, "--batch-tokens", 1
    ).out.splitlines()
    scores = [float(score) for _, score, _ in table[:5]]
    assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_changes_the_scores_only_by_roundings(eal, trained, data, precision):
    command = "translate", trained, "--input", data / "test.src", "--n-best", 1, "--links"
    full, half = (
        [row.split("\t") for row in eal(*command, *extra).out.splitlines()]
        for extra in ([], ["--precision", precision])
    )
    # A rounding may also send the beam another way.
    gaps = [abs(float(a[1]) - float(b[1])) for a, b in zip(full, half, strict=True) if a[2] == b[2]]
    assert len(gaps) >= len(full) / 2
    assert 0 < max(gaps) < 0.1


def test_half_precision_leaves_the_model_in_fp32_and_names_its_faults(trained):
    model = eal_nmt.load(trained, device="cpu")
    model.trained.model.decoder[0].feed_forward.output.weight.detach().mul_(1e7)
    with pytest.raises(eal_nmt.UserError, match=r"overflow in fp16\. Use --precision fp32"):
        model.translate(["vata"], precision="fp16")
    assert model.translate(["vata"]) != [""]
    with pytest.raises(eal_nmt.UserError, match="precision must be one of fp32, bf16, fp16"):
        model.translate(["vata"], precision="half")


def test_files_and_pipes_get_what_stdout_gets(eal, trained, data, tmp_path):
    command = "translate", trained, "--input", data / "test.src"
    expected = eal(*command).out
    eal(*command, "--output", tmp_path / "file")
    assert (tmp_path / "file").read_text() == expected
    eal(*command, "--output", tmp_path / "file.gz")
    assert gzip.decompress((tmp_path / "file.gz").read_bytes()).decode() == expected
    os.mkfifo(tmp_path / "pipe")
    piped = []
    reader = threading.Thread(
        target=lambda: piped.append((tmp_path / "pipe").read_text()), daemon=True
    )
    reader.start()
    eal(*command, "--output", tmp_path / "pipe")
    reader.join(10)
    assert piped == [expected]


def test_an_open_file_that_is_named_by_its_descriptor_keeps_its_text(eal, trained, tmp_path):
    log = write(tmp_path / "log", ["earlier"])
    with log.open("a") as file:
        eal("translate", trained, "--output", f"/dev/fd/{file.fileno()}", stdin=b"\n")
    assert log.read_text() == "earlier\n\n"


def test_the_input_is_never_overwritten(refused, trained, tmp_path):
    text = write(tmp_path / "text", ["vata"])
    assert "is an input" in refused("translate", trained, "--input", text, "--output", text)
    assert text.read_text() == "vata\n"


@pytest.mark.parametrize("name", ["run.json", "subwords.model", "model.safetensors"])
def test_a_damaged_run_is_named(refused, trained, tmp_path, name):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / name).write_bytes((run / name).read_bytes()[:200])
    assert str(run / name) in refused("translate", run, stdin=b"vata\n")


def test_bad_requests_are_named(refused, trained, tmp_path):
    assert "is not a run" in refused("translate", tmp_path)
    assert "without language tags" in refused("translate", trained, "--to", "de")
    assert "--beam" in refused("translate", trained, "--beam", 0)
    assert "needs --beam 5" in refused("translate", trained, "--n-best", 5)
    assert "standard input is empty" in refused("translate", trained)


def test_a_reader_that_leaves_causes_no_traceback(trained, tmp_path):
    process = launch("translate", trained, "--input", write(tmp_path / "copied", ["2048"]))
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_jsonl_and_python_give_a_translation_whole(eal, trained, data):
    first, second = (data / "test.src").read_text().splitlines()[:2]
    lines = [first, "", f'<g id="1">{second}</g>', "1.500"]
    command, stdin = ("translate", trained, "--n-best", 2), "\n".join(lines).encode()
    records = list(
        map(json.loads, eal(*command, "--format", "jsonl", stdin=stdin).out.splitlines())
    )
    rows = csv.reader(eal(*command, "--links", stdin=stdin).out.splitlines(), delimiter="\t")
    assert list(rows) == [
        [str(n), f"{one['score']:.4f}", one["text"], " ".join(f"{i}-{j}" for i, j in one["links"])]
        for n, record in enumerate(records, 1)
        for one in record["n_best"]
    ]
    results = eal_nmt.load(trained).translations(lines, n_best=2)
    for record, result in zip(records, results, strict=True):
        assert record["n_best"][0].items() <= record.items()
        whole = (
            record["text"],
            {*map(tuple, record["links"])},
            record["unlinked"],
            record["warnings"],
        )
        assert whole == (result.text, result.links, result.unlinked, result.warnings)
    linked = {i for i, _ in results[0].links}
    words = [word for i, word in enumerate(first.split()) if i not in linked and word.isalpha()]
    assert results[0].unlinked == words != []
    assert min(i for i, _ in results[2].links) > 0  # `<g` is a word of the line, with no link
    assert list(results[3].warnings) == ["separator"]


def test_a_spreadsheet_finds_no_formula_among_the_n_best(eal, trained):
    assert eal("translate", trained, "--n-best", 1, stdin=b"=1+1\n").out == "1\t0.0000\t'=1+1\n"
