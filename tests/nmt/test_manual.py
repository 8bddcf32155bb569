"""The manual's commands, run as they are printed."""

import gzip
import hashlib
import re
import shlex
from pathlib import Path

import pytest
import torch
import transformers

from eal_nmt.cli.parser import build_parser
from eal_nmt.settings import DECLARED
from tests.nmt.support import ROOT, SMALL

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def shell_blocks(text):
    return re.findall(r"```sh\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def readme(eal, tmp_path, monkeypatch):
    """Run a section's commands in this process. Return their output, and the one that is shown."""
    monkeypatch.chdir(tmp_path)

    def run(title, **more_options):
        _, section = (ROOT / "README.md").read_text().split(f"## {title}\n")
        block, printed = shell_blocks(section)[0], []
        for line in re.split(r"\n| && ", block):
            match shlex.split(line, comments=True):
                case [] | ["pip", "install", _]:
                    pass
                case ["cd", folder]:
                    monkeypatch.chdir(folder)
                case ["echo", text, ">", name]:
                    Path(name).write_text(f"{text}\n")
                case ["echo", text, "|", "eal", *arguments]:
                    printed += eal(*arguments, stdin=f"{text}\n".encode()).out.splitlines()
                case ["eal", command, *arguments]:
                    arguments += more_options.get(command, [])
                    printed += eal(command, *arguments).out.splitlines()
                case _:
                    pytest.fail(f"this test cannot run {line!r}")
        return printed, re.findall(r"^# (.*)", block, re.MULTILINE)

    return run


def test_the_readme_trains_scores_and_translates(readme, data, tmp_path, monkeypatch):
    # The synthetic corpus is published in a folder, in Multi30k's place.
    digests = {}
    for theirs, ours in (("train", "train"), ("val", "valid"), ("test2016", "test")):
        for language, side in (("de", "src"), ("en", "tgt")):
            text, name = (data / f"{ours}.{side}").read_bytes(), f"{theirs}.{language}"
            published = tmp_path / f"{name.replace('test2016', 'test_2016_flickr')}.gz"
            published.write_bytes(gzip.compress(text))
            digests[name] = hashlib.sha256(text).hexdigest()
    monkeypatch.setattr("eal_nmt.data.download.MULTI30K", digests)
    shortened = ["--max-updates", 8, *(f"--set={key}={value}" for key, value in SMALL.items())]

    (*scores, translated), _ = readme(
        "Train with EAL", data=["--url", tmp_path.as_uri()], train=shortened
    )
    assert any("BLEU" in line for line in scores)
    assert '"eal_loss"' in Path("run/metrics.jsonl").read_text()
    text, links = translated.split("\t")
    assert "47" in text
    assert re.fullmatch(r"\d+-\d+( \d+-\d+)*", links)


def test_the_readme_aligns_and_projects_as_it_shows(readme):
    # In LaBSE's place stands an encoder that gives a word and its translation one embedding.
    english, german = ["i", "have", "seen", "the", "dog"], ["ich", "habe", "gesehen", "den", "hund"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *english, *german]
    torch.manual_seed(0)
    encoder = transformers.BertModel(
        transformers.BertConfig(
            vocab_size=len(pieces), hidden_size=48, num_hidden_layers=1, intermediate_size=16
        )
    )
    embeddings = encoder.get_input_embeddings().weight.data.mul_(20)
    embeddings[-5:] = embeddings[-10:-5]
    tokenizer = transformers.BertTokenizer({piece: n for n, piece in enumerate(pieces)})
    for part in (encoder, tokenizer):
        part.save_pretrained("sentence-transformers/LaBSE")

    printed, shown = readme("Align words and project tags")
    assert printed == shown
    assert len(shown) == 2


def test_every_command_of_the_manual_parses():
    blocks = [block for page in PAGES for block in shell_blocks(page.read_text())]
    commands = re.findall(r"(?:^|\| |-m )eal(?:_nmt)? ([^#>&\n]+)", "".join(blocks), re.MULTILINE)
    assert len(commands) > 25
    parser = build_parser()
    for command in commands:
        parser.parse_args(shlex.split(command))


def test_every_setting_that_the_manual_names_exists():
    manual = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"(?:`|--set )((?:model|data|train|eal|joint)\.\w+)[`=]", manual))
    assert len(named) > 5
    assert named - DECLARED.keys() <= {"eal.json"}
