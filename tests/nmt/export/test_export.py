import errno
import importlib.util
import io
import json
import os
import random
import re
import shlex
import shutil
import signal
import sys
import unicodedata
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from bench.quality import export as bench
from eal_nmt.batch import BOS, EOS, PAD
from eal_nmt.cli import main
from eal_nmt.data.subwords import Subwords, learn
from eal_nmt.export import PACKAGES, export
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.storage import write_tensors
from eal_nmt.settings import DataSettings
from eal_nmt.translation.options import Options
from eal_nmt.translation.pipeline import Pipeline
from tests.nmt.support import ROOT, train_arguments, write

STORED = ROOT / "tests/nmt/runs/stored-by-0.1.0"
SOURCES = ["Ein Hund rennt.", "Zwei Männer spielen Fußball.", "Eine Katze schläft."]
TARGETS = {
    "en": ["A dog runs.", "Two men play football.", "A cat sleeps 😴"],
    "fr": ["Un chien court.", "Deux hommes jouent au football.", "Un chat dort."],
}
# By name: the norm, the language tags and the positions.
RUNS = {
    "pre": ("pre", [], "rotary"),
    "post": ("post", [], "rotary"),
    "pre-tags": ("pre", ["en", "fr"], "rotary"),
    "post-tags": ("post", ["en", "fr"], "sinusoidal"),
    "one-tag": ("pre", ["fr"], "sinusoidal"),
}
AWKWARD = [
    *SOURCES,
    unicodedata.normalize("NFD", "Zwei Männer, 한국어"),
    "",
    " \t\x1c\u3000",
    "😀 Ä7 m² ﬁ 漢字",
    "  ein   Hund\t\trennt \u00a0 weg\u00a0",
    "\u00a0a\u200bb\u2028c\nd\x00e\r",
    "▁a ▁ b▁▁",
    "</s>",
    "<pad> a </s> b<s><unk>",
    "<0x41>",
    "<2fr> Ein Hund",
    "Ein <2en> Hund <2fr>",
]
every_run = pytest.mark.parametrize("name", RUNS)
every_format = pytest.mark.parametrize("format", PACKAGES)


class Runs:
    """Runs that know `SOURCES` by heart, and their exports. Each is made when first asked for."""

    def __init__(self, folder):
        self.folder = folder
        write(folder / "de", SOURCES)
        for language, lines in TARGETS.items():
            write(folder / language, lines)

    def run(self, name):
        folder, (norm, languages, positions) = self.folder, RUNS[name]
        if not (folder / name).exists():
            corpora = [[folder / "de", folder / tag, tag] for tag in languages]
            corpora = corpora or [[folder / "de", folder / "en"]]
            files = [x for flag in ("--train", "--valid") for c in corpora for x in (flag, *c)]
            arguments = train_arguments(
                None, folder / name, *files, "--max-updates", 80, "--save-every", 10, "--no-eal",
                model__norm=norm, model__ffn_width=48, model__dropout=0.0,
                model__positions=positions,
                data__subwords=340, train__learning_rate=0.01,
            )  # fmt: skip
            assert main(list(map(str, arguments))) == 0
        return folder / name

    def exported(self, name, format, int8=False):
        out = self.folder / f"{name}.{format}.{int8}"
        if not out.exists():
            needs(format)
            export(self.run(name), format, out, int8=int8)
        return out


@pytest.fixture(scope="module")
def runs(tmp_path_factory, _private_cache):
    return Runs(tmp_path_factory.mktemp("export"))


def needs(format):
    return pytest.importorskip(PACKAGES[format])


def ours(run):
    return RunFolder(run).load(torch.device("cpu"))


def choices(name):
    """Each language of a run, with the tag that the user must give for it."""
    languages = RUNS[name][1] or [None]
    return [(tag, f"<2{tag}>" if len(languages) > 1 else None) for tag in languages]


def our_translations(run, lines, language=None, beam=4):
    pipeline = Pipeline(ours(run), Options(to=language, beam=beam, restore=False))
    return [translation.text for translation in pipeline.translate(lines)]


def random_pairs(subwords, language, lengths=((3, 9), (11, 2))):
    """Sources with their tags and EOS, and targets without, of ids that a translation may hold."""
    rng, ids = random.Random(0), range(subwords.first_text_id + 256, len(subwords))
    sources = [[*subwords.tag(language), *rng.choices(ids, k=m), EOS] for m, _ in lengths]
    return sources, [rng.choices(ids, k=n) for _, n in lengths]


def padded(rows):
    return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=PAD)


@torch.no_grad()
def our_logits(model, source, target):
    decoded = model(model.embed(source), model.embed(target), source != PAD)
    return decoded.states @ model.embedding.weight.T


def changed_run(run, out, change):
    shutil.copytree(run, out)
    weights, note = RunFolder(out).weights()
    change(weights)
    write_tensors(RunFolder(out).weights_path, weights, note)
    return out


@every_run
def test_transformers_gives_our_logits_up_to_the_longest_pair(runs, name):
    model, report = needs("hf").AutoModelForSeq2SeqLM.from_pretrained(
        runs.exported(name, "hf"),
        output_loading_info=True,
        trust_remote_code=RUNS[name][2] == "rotary",
    )
    assert not any(report.values())
    translator, longest = ours(runs.run(name)), DataSettings().max_tokens
    lengths = (3, longest), (longest, 2)
    sources, targets = random_pairs(translator.subwords, choices(name)[0][0], lengths)
    source, target = padded(sources), padded([[BOS, *ids] for ids in targets])
    with torch.no_grad():
        logits = model(source, source != PAD, decoder_input_ids=target).logits
    expected = our_logits(translator.model, source, target)
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


@every_run
def test_ctranslate2_gives_our_scores_among_the_allowed_tokens(runs, name):
    theirs = needs("ct2").Translator(str(runs.exported(name, "ct2")))
    translator, longest = ours(runs.run(name)), DataSettings().max_tokens
    subwords, (language, tag) = translator.subwords, choices(name)[-1]
    sources, targets = random_pairs(subwords, language, [(3, longest), (longest, 2)])
    logits = our_logits(translator.model, padded(sources), padded([[BOS, *ids] for ids in targets]))
    logits[:, :, subwords.unsafe_ids()] = -torch.inf
    # The model adds EOS, and the tag if there is no choice.
    given = [ids[bool(language and not tag) : -1] for ids in sources]
    results = theirs.score_batch(
        *([[subwords.pieces[index] for index in ids] for ids in side] for side in (given, targets))
    )
    for result, row, ids in zip(results, logits.log_softmax(2), targets, strict=True):
        expected = row[range(len(ids) + 1), [*ids, EOS]]
        torch.testing.assert_close(torch.tensor(result.log_probs), expected, atol=1e-3, rtol=0)


@every_run
@every_format
def test_an_export_translates_as_we_do_into_each_language(runs, name, format):
    translate = bench.LOADERS[format](runs.exported(name, format))
    for language, tag in choices(name):
        for beam in (1, 4):
            expected = our_translations(runs.run(name), SOURCES, language, beam)
            assert translate(SOURCES, tag, beam) == expected == TARGETS[language or "en"]


def test_int8_is_smaller_and_translates_the_same(runs):
    full, small = (runs.exported("pre", "ct2", int8) for int8 in (False, True))
    assert (small / "model.bin").stat().st_size < 0.7 * (full / "model.bin").stat().st_size
    assert needs("ct2").Translator(str(small)).compute_type.startswith("int8")
    assert bench.load_ct2(small)(SOURCES, None, 4) == TARGETS["en"]


def test_a_bare_generate_gives_our_beam_scores(runs):
    transformers, folder = needs("hf"), runs.exported("pre", "hf")
    lines = [*SOURCES, "Ein Hund schläft."]
    inputs = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)(
        lines, padding=True, return_tensors="pt"
    )
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, trust_remote_code=True)
    output = model.generate(**inputs, return_dict_in_generate=True, output_scores=True)
    expected = Pipeline(ours(runs.run("pre")), Options(restore=False)).translate(lines)
    assert output.sequences_scores.tolist() == pytest.approx([t.score for t in expected], abs=1e-4)


@every_format
def test_a_model_that_wants_a_line_break_or_nothing_writes_neither(runs, format, tmp_path):
    needs(format)
    pieces = ours(runs.run("pre")).subwords.pieces

    def prefer(weights):
        weights["decoder_norm.weight"].zero_()
        weights["decoder_norm.bias"].fill_(1)
        for rank, piece in enumerate(["<0x0A>", "<pad>", "<unk>", "</s>", "<0x41>"]):
            weights["embedding.weight"][pieces.index(piece)] = 9 - rank

    run = changed_run(runs.run("pre"), tmp_path / "run", prefer)
    export(run, format, tmp_path / "out")
    translate = bench.LOADERS[format](tmp_path / "out")
    assert translate(SOURCES[:1], None, 1) == our_translations(run, SOURCES[:1], beam=1) == ["A"]


@pytest.mark.parametrize("max_tokens", [5, 2000])
def test_the_length_limit_and_the_positions_cover_max_tokens(runs, max_tokens, tmp_path):
    transformers, run = needs("hf"), shutil.copytree(runs.run("post"), tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    record["settings"]["data.max_tokens"] = max_tokens
    (run / "run.json").write_text(json.dumps(record))
    export(run, "hf", tmp_path / "out")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        tmp_path / "out", trust_remote_code=True
    )
    limit = model.generation_config.max_length
    assert max(512, max_tokens) + 2 <= limit <= model.config.max_position_embeddings


@pytest.mark.parametrize("name", ["pre", "post-tags", "one-tag"])
def test_the_tokenizer_gives_our_ids_on_awkward_text_also_once_saved_again(runs, name, tmp_path):
    load, subwords = needs("hf").AutoTokenizer.from_pretrained, ours(runs.run(name)).subwords
    tokenizer = load(runs.exported(name, "hf"), trust_remote_code=True)
    tokenizer.save_pretrained(tmp_path)
    encoded = subwords.encode(AWKWARD)
    for loaded in (tokenizer, load(tmp_path)):
        assert len(loaded) == len(subwords)
        for language, tag in choices(name):
            expected = [[*subwords.tag(language), *ids, EOS] for ids in encoded]
            lines = [f"{tag} {line}" if tag else line for line in AWKWARD]
            assert loaded(lines).input_ids == expected
            texts = loaded.batch_decode(expected, skip_special_tokens=True)
            assert texts == list(map(subwords.decode, encoded))


@pytest.mark.parametrize("tags", [[], ["<2en>", "<2pt-BR>"]])
def test_the_tokenizer_gives_our_ids_on_random_text(tags):
    needs("hf")
    from eal_nmt.export.hf_tokenizer import build_tokenizer

    rng = random.Random(0)

    def lines(alphabet):
        return ["".join(rng.choices(alphabet, k=rng.randrange(30))) for _ in range(2000)]

    # Few letters, so that many merges compete for each of them.
    subwords = Subwords(learn(lines("aaabbä<> "), DataSettings(700), ["en", "pt-BR"]))
    tokenizer = build_tokenizer(subwords, None, tags)
    tokenizer.encode_special_tokens = True
    texts = lines([*"aaaaaabbbbä<>   \t\u00a0\u0308\x85▁😀", "</s>", "<2en>"])
    texts += [piece.replace("▁", " ") for piece in subwords.pieces]
    prefix, before = (subwords.tag("pt-BR"), "<2pt-BR> ") if tags else ([], "")
    for text, ids in zip(texts, subwords.encode(texts), strict=True):
        assert tokenizer.encode(before + text).ids == [*prefix, *ids, EOS], repr(text)
        assert tokenizer.decode(ids) == subwords.decode(ids), repr(text)


def test_the_manual_s_commands_and_snippets_run_as_written(
    runs, eal, tmp_path, monkeypatch, capsys
):
    needs("hf"), needs("ct2")
    shutil.copytree(runs.run("pre"), tmp_path / "runs" / "de-en")
    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs" / "translating.md").read_text(encoding="utf-8")
    for command in re.findall(r"^eal (export .*)", manual, re.MULTILINE):
        eal(*shlex.split(command))
    for snippet in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(snippet, {})
    assert capsys.readouterr().out.splitlines() == TARGETS["en"][:2] * 2


@pytest.mark.parametrize("name", ["pre", "post-tags", "one-tag"])
@every_format
def test_the_readme_s_script_is_right_for_blank_lines_two_sentences_and_tags(
    runs, name, format, monkeypatch, capsys
):
    monkeypatch.chdir(runs.exported(name, format))
    readme = Path("README.md").read_text(encoding="utf-8")
    [script] = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    [command] = re.findall(r"^python (.*) <", readme.replace("SOURCE_LANGUAGE", "de"), re.MULTILINE)
    monkeypatch.setattr(sys, "argv", shlex.split(command))
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"\n{SOURCES[0]} {SOURCES[1]}\n \n{SOURCES[2]}"))
    capsys.readouterr()
    exec(script, names := {})
    (language, tag), *_ = choices(name)
    first, second, third = TARGETS[language or "en"]
    assert capsys.readouterr().out.splitlines() == ["", f"{first} {second}", "", third]
    with pytest.raises(ValueError, match="tag must be one of"):
        names["translate"](SOURCES[0], "de", None if tag else "<2fr>")


@pytest.mark.parametrize("name", ["pre-tags", "one-tag"])
def test_each_source_has_a_tag_and_no_label_does_also_once_saved_again(runs, name, tmp_path):
    load, subwords = needs("hf").AutoTokenizer.from_pretrained, ours(runs.run(name)).subwords
    load(runs.exported(name, "hf"), trust_remote_code=True).save_pretrained(tmp_path)
    tag, (source, target) = choices(name)[-1][1], subwords.encode(["Ein Hund", "Un chien"])
    for folder in (runs.exported(name, "hf"), tmp_path):
        tokenizer = load(folder, trust_remote_code=True)
        for _ in range(2):  # The labels leave no trace in the next call.
            batch = tokenizer([f"{tag or ''} Ein Hund"], text_target=["Un chien"])
            assert batch.input_ids == [[*subwords.tag("fr"), *source, EOS]]
            assert batch.labels == [[*target, EOS]]
        if tag:
            with pytest.raises(ValueError, match="with a language's tag: <2en>, <2fr>"):
                tokenizer(["<2fr> Ein Hund", "Ein Hund"])
        # Whoever runs no code from the folder gets the stock class.
        stock = load(folder, trust_remote_code=False)
        assert stock(f"{tag or ''} Ein Hund").input_ids == batch.input_ids[0]


@every_format
def test_the_stored_run_and_an_averaged_run_export(eal, runs, format, tmp_path):
    needs(format)
    eal("export", STORED / "run", "--format", format, "--out", tmp_path / "stored")
    lines, expected = ((STORED / f"text.{x}").read_text().splitlines() for x in ("src", "tgt"))
    assert bench.LOADERS[format](tmp_path / "stored")(lines, None, 4) == expected

    eal("average", runs.run("pre"), "--out", tmp_path / "mean")
    eal("export", tmp_path / "mean", "--format", format, "--out", tmp_path / "new" / "mean")
    assert bench.LOADERS[format](tmp_path / "new" / "mean")(SOURCES, None, 4) == TARGETS["en"]


def test_the_command_names_the_tags_and_the_code_only_if_there_are_any(runs, eal, tmp_path):
    needs("hf")
    several, one, stock = (
        eal("export", run, "--format", "hf", "--out", tmp_path / run.name)
        for run in (runs.run("pre-tags"), runs.run("one-tag"), STORED / "run")
    )
    assert "<2en> or <2fr>" in several.err
    assert "<2" not in one.err
    assert ["trust_remote_code=True" in said.err for said in (several, one, stock)] == [
        True,
        True,
        False,
    ]
    assert several.out == one.out == ""


def test_a_used_out_is_refused_and_kept(refused, tmp_path):
    needs("hf")
    mine = write(tmp_path / "config.json", ["mine"])
    command = "export", STORED / "run", "--format", "hf", "--out"
    assert "is not empty: it holds config.json" in refused(*command, tmp_path)
    assert "is not a folder" in refused(*command, mine)
    assert "cannot write" in refused(*command, mine / "below")
    assert list(tmp_path.iterdir()) == [mine]
    assert mine.read_text() == "mine\n"


def test_the_bare_tokenizer_takes_marks_for_text_with_the_manuals_switch(eal, tmp_path):
    needs("hf")
    from tokenizers import Tokenizer

    eal("export", STORED / "run", "--format", "hf", "--out", tmp_path)
    tokenizer, run = (
        Tokenizer.from_file(str(tmp_path / "tokenizer.json")),
        RunFolder(STORED / "run"),
    )
    tokenizer.encode_special_tokens = True
    [ids] = run.subwords(run.record()).encode(["a <s> b </s>"])
    assert tokenizer.encode("a <s> b </s>").ids == [*ids, EOS]


def test_a_signal_leaves_nothing_and_what_a_kill_left_is_no_obstacle(eal, tmp_path, monkeypatch):
    needs("hf")
    command = "export", STORED / "run", "--format", "hf", "--out", tmp_path
    with monkeypatch.context() as patch:
        patch.setattr("eal_nmt.export.sync", lambda *_: signal.raise_signal(signal.SIGTERM))
        eal(*command, status=143)
    assert list(tmp_path.iterdir()) == []
    (tmp_path / ".export.1").mkdir()
    eal(*command)
    assert len(list(tmp_path.iterdir())) == 6


def test_an_empty_out_is_filled_in_place(eal, tmp_path, monkeypatch):
    needs("hf")
    monkeypatch.chdir(tmp_path)
    eal("export", STORED / "run", "--format", "hf", "--out", ".")
    assert sorted(file.name for file in Path().iterdir()) == [
        "README.md",
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ]


@every_format
@pytest.mark.parametrize("out", [".", "new/folder"])
@pytest.mark.parametrize("step", ["write_bytes", "rename"])
def test_a_full_disk_leaves_no_file(refused, format, out, step, tmp_path, monkeypatch):
    needs(format)
    real = getattr(Path, step)

    def fail(path, argument):
        # Moving into a folder that exists takes several steps. Let the first one pass.
        if step == "rename" and path.is_file() and not list(tmp_path.glob("[!.]*")):
            return real(path, argument)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, step, fail)
    error = refused("export", STORED / "run", "--format", format, "--out", tmp_path / out)
    assert f"cannot write {tmp_path / out}: No space left" in error
    assert [path.name for path in tmp_path.rglob("*")] in ([], ["new"])


def test_bad_requests_are_refused_and_write_nothing(refused, tmp_path):
    needs("hf")
    out = "--format", "hf", "--out", tmp_path / "out"
    assert "is not a run" in refused("export", tmp_path / "none", *out)
    assert "ct2 format only" in refused("export", STORED / "run", *out, "--int8")
    assert not list(tmp_path.iterdir())


@every_format
def test_a_missing_package_is_named_with_its_extra(refused, format, tmp_path, monkeypatch):
    find, package = importlib.util.find_spec, PACKAGES[format]
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == package else find(n))
    error = refused("export", STORED / "run", "--format", format, "--out", tmp_path)
    assert package in error
    assert '".[export]"' in error


def test_the_benchmark_counts_the_lines_that_differ(runs, capsys, monkeypatch):
    needs("hf"), needs("ct2")
    load = bench.load_hf
    monkeypatch.setitem(
        bench.LOADERS, "hf", lambda folder: lambda *given: ["wrong", *load(folder)(*given)[1:]]
    )
    files = runs.run("pre-tags"), runs.folder / "de", runs.folder / "fr"
    assert bench.main([*map(str, files), "--to", "fr"]) == 1
    rows = [row.split(" | ") for row in capsys.readouterr().out.splitlines()[2:]]
    # The last row is int8's, whose rounding depends on the CPU.
    assert [row[1] for row in rows[:-1]] == ["100.0%", "66.7%", "100.0%"]
