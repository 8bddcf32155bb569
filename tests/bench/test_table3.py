import sys

from bench import table3
from eal_nmt.data import synthetic
from tests.nmt.support import SMALL, rows, write

# Stands in for eflomal, and knows the true links.
ALIGNER = """#!/bin/sh
cat ../gold.links ../text.links | tee forward > reverse
"""


def test_one_command_gives_every_row_and_a_second_one_trains_nothing(tmp_path, monkeypatch, capsys):
    synthetic.write_corpus(tmp_path, {"text": 90, "gold": 12})
    write(tmp_path / "aligner", [ALIGNER]).chmod(0o755)
    config = ['preset = "tiny"', *(f"{key} = {value!r}" for key, value in SMALL.items())]
    arguments = "text.src text.tgt gold.src gold.tgt gold.links"
    arguments += " --held-back 4 --updates 4 --out work --runs eal paper joint"
    options = (
        "--eflomal",
        str(tmp_path / "aligner"),
        "--config",
        str(write(tmp_path / "c.toml", config)),
    )
    monkeypatch.setattr(sys, "argv", ["table3", *arguments.split(), *options])
    monkeypatch.setenv("EAL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    table3.main()
    table = capsys.readouterr().out
    names = [line.split("|")[1].strip() for line in table.splitlines()[2:]]
    assert list(dict.fromkeys(names)) == [
        "IBM Model 1", "Diagonal", "eflomal", "EAL", "The paper's EAL", "JointAlign, full context",
    ]  # fmt: skip
    assert "| eflomal | forward | 100.0 | 100.0 | 0.0 |" in table
    assert [rows(log.parent)[-1]["update"] for log in tmp_path.glob("work/*/*.jsonl")] == [4, 4, 4]
    truth = {pair.source: pair.links for pair in synthetic.generate(90)}
    sources, targets, links = (
        (tmp_path / f"work/long.{x}").read_text().splitlines()
        for x in ("source", "target", "links")
    )
    singles = sum(source in truth for source in sources)
    assert links[:singles] == [truth[source] for source in sources[:singles]]
    assert sources[singles] == " ".join(sources[:2])

    def words(n):
        pairs = (map(int, link.split("-")) for link in links[n].split())
        return [(sources[n].split()[i], targets[n].split()[j]) for i, j in pairs]

    assert words(singles) == words(0) + words(1)
    table3.main()
    again = capsys.readouterr()
    assert (again.out, again.err.count("resuming at update 4")) == (table, 3)
