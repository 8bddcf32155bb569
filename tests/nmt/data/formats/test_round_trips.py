"""What another program wrote is read back, or refused with the name that reads it."""

import csv
import json
import lzma
import random
import re
from collections import Counter
from itertools import islice, product
from xml.sax.saxutils import escape

import pytest

from eal_nmt.data.formats.corpus import Files, reading
from eal_nmt.data.formats.text import as_text
from eal_nmt.system.errors import UserError

NAMES = {",": "comma-csv", ";": "semicolon-csv", "\t": "quoted-tsv"}
PARTS = ["Hund", "猫", "7", "a b", " ", ",", ", ", ";", "\t", '"', '""', "'", "\n", "\r\n", "\\"]


def random_table(rng):
    parts = rng.sample(PARTS, rng.randint(1, 6))  # few kinds, or no table would be ambiguous

    def cell():
        return "".join(rng.choices(parts, k=rng.randint(0, 4))).lstrip(" ")

    width = rng.randint(1, 3)
    table = [[cell() for _ in range(width)] for _ in range(rng.randint(1, 4))]
    rng.choice(table)[0] += "x"
    return table


def on_one_line(cell):
    parts = cell.replace("\r\n", "\n").split("\n")
    return cell if len(parts) == 1 else " ".join(part.strip() for part in parts if part.strip())


def columns_of(name):
    with reading(quiet=True) as reader:
        return [list(side) for side in reader.sides(name)]


@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", NAMES)
def test_any_table_of_pythons_csv_is_read_back(tmp_path, delimiter, quoting, has_header):
    rng, outcomes = random.Random(0), Counter()
    for _ in range(150):
        table = random_table(rng)
        width = len(table[0])
        header = ["de", "en", "note"][:width] if has_header else []
        chosen = rng.sample(range(width), rng.randint(1, min(2, width)))
        columns = ",".join(header[place] if has_header else str(place + 1) for place in chosen)
        path = tmp_path / ("a.tsv" if delimiter == "\t" else "a.csv")
        with path.open("w", encoding=rng.choice(["utf-8", "utf-8-sig"]), newline="") as file:
            ending = rng.choice(["\n", "\r\n"])
            writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=ending)
            writer.writerows([header, *table] if has_header else table)
        try:
            cells = columns_of(f"{path}:{columns}")
            outcomes["read"] += 1
        except UserError as error:
            format = "quoted-lines" if width == 1 and delimiter != "\t" else NAMES[delimiter]
            name = f"{path}:{format}:{columns}"
            assert name in str(error), path.read_bytes()  # noqa: PT017
            cells = columns_of(name)
        expected = [[on_one_line(row[place]) for row in table] for place in chosen]
        assert cells == expected, (path.read_bytes(), columns)
    assert outcomes["read"] >= (150 if has_header and delimiter != "\t" else 30)


def real_corpora(folder):
    """Yield each corpus once, as one file or two."""
    yield from map(Files, sorted([*folder.glob("gold/*.pairs"), *folder.glob("xl-wa-dev/*.tsv")]))
    yield Files(folder / "newstest2014/hypothesis.de", folder / "newstest2014/reference.de")
    for english in sorted([*folder.glob("*/*.en"), *folder.glob("*/*.en.xz")]):
        for language in ("cs", "de", "fr", "hu", "ja", "ro", "zh"):
            other = english.with_name(english.name.replace(".en", f".{language}"))
            if other.exists():
                yield Files(other, english)


def write_as(kind, path, pairs):
    with path.open("w", encoding="utf-8", newline="") as file:
        if kind in NAMES:
            csv.writer(file, delimiter=kind).writerows(pairs)
        elif kind == "jsonl":
            file.writelines(json.dumps({"src": s, "tgt": t}) + "\n" for s, t in pairs)
        else:
            file.write('<?xml version="1.0"?>\n<tmx><header srclang="xx"/><body>\n')
            file.writelines(
                f'<tu><tuv xml:lang="xx"><seg>{escape(s)}</seg></tuv>'
                f'<tuv xml:lang="en"><seg>{escape(t)}</seg></tuv></tu>\n'
                for s, t in pairs
            )
            file.write("</body></tmx>\n")


SAVED_AS = [
    *product(",;", ["a.csv:1,2", "a.csv:src,tgt"]),
    *product("\t", ["a.tsv", "a.tsv:src,tgt"]),
    ("jsonl", "a.jsonl"),
    ("tmx", "a.tmx"),
]


@pytest.mark.parametrize("most_pairs", [60, pytest.param(None, marks=pytest.mark.full)])
def test_real_corpora_give_the_same_pairs_in_every_format(data_dir, tmp_path, most_pairs):
    outcomes = Counter()
    for files in real_corpora(data_dir):
        pairs = list(islice(raw_pairs(files), most_pairs))
        digests = [as_text("", side).digest for side in zip(*pairs, strict=True)]
        for kind, name in SAVED_AS:
            header = [("src", "tgt")] if name.endswith("tgt") else []
            write_as(kind, tmp_path / name.partition(":")[0], header + pairs)
            with reading(quiet=True) as reader:
                corpus, refusals = read_as_advised(reader, f"{tmp_path}/{name}", kind)
                outcome = f"refused {refusals}" if refusals else "read"
                if [corpus.source.digest, corpus.target.digest] != digests:
                    # CSV drops the spaces that start a cell, and TMX those around a segment.
                    trim = str.strip if kind == "tmx" else lambda text: text.lstrip(" ")
                    assert kind != "jsonl"
                    for read, written in zip(corpus.pairs(), pairs, strict=True):
                        assert list(map(trim, read)) == list(map(trim, written)), (files, name)
                    outcome += ", less outer spaces"
            outcomes[kind, name, outcome] += 1
    print(*sorted(outcomes.items()), sep="\n")
    assert sum(count for (*_, outcome), count in outcomes.items() if "read" in outcome) > 200


def raw_pairs(files):
    """Read a corpus without the reader under test."""

    def lines(path):
        with (lzma.open if path.suffix == ".xz" else open)(path, "rb") as file:
            yield from (line.decode().rstrip("\r\n").removeprefix("\ufeff") for line in file)

    if files.target is not None:
        return zip(lines(files.source), lines(files.target), strict=True)
    return (tuple(re.split(r"\t| \|\|\| ", line)[:2]) for line in lines(files.source))


def read_as_advised(reader, name, kind):
    """Follow each refusal to the name that it gives for the way in which the file was written."""
    refusals = []
    for _ in range(3):
        try:
            return reader.corpus(Files(name)), refusals
        except UserError as error:
            message = str(error)
        advice = re.search(rf"\S+:{NAMES.get(kind)}[\w:,]*|(?<=no header: )\S+\d", message)
        assert advice, message
        name = advice[0]
        refusals.append("header" if "header" in message else "dialect")
    raise AssertionError(message)
