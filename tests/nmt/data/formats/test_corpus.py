"""One reader takes a corpus in every format, for every command."""

import csv
import gzip
import io
import json
import zipfile
from xml.sax.saxutils import escape

import pytest

from eal_nmt.data.formats.corpus import Files, Reader
from eal_nmt.system.errors import UserError
from tests.nmt.support import pairs_of, results, train_arguments, without_valid, write

PAIRS = [("Ja, bra.", "Yes, good."), ('Han sa "nej".', "He said <no>."), ("Grüße; 猫", "Regards")]


def by_csv(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


def by_lines(make):
    return "".join(f"{make(number, *pair)}\n" for number, pair in enumerate(PAIRS))


def unit(_, source, target):
    variants = ("sv-SE", f"<bpt>{{b}}</bpt><hi>{escape(source)}</hi>"), ("EN", escape(target))
    return "<tu>{}</tu>".format(
        "".join(f'<tuv xml:lang="{x}"><seg>{y}</seg></tuv>' for x, y in variants)
    )


TSV = by_lines(lambda _, s, t: f"{s}\t{t}")
TMX = f'<?xml version="1.0"?>\n<tmx><header srclang="sv"/><body>{by_lines(unit)}</body></tmx>'
HUGGING_FACE = by_lines(lambda n, s, t: json.dumps({"id": n, "translation": {"sv": s, "en": t}}))
FORMATS = {
    "a.tsv": TSV,
    "swe.txt": TSV,
    "trailing.tsv": TSV.replace("\n", "\t\n"),
    "links.tsv:1,2": by_lines(lambda _, s, t: f"{s}\t{t}\t0-0 1p1"),
    "ids.tsv:2,4": by_lines(lambda n, s, t: f"{n}\t{s}\t{n}\t{t}"),
    "credits.txt:2,1": by_lines(lambda _, s, t: f"{t}\t{s}\tCC-BY 2.0"),
    "notes.tsv:1,2": by_lines(lambda n, s, t: f"{s}\t{t}" + ("\ta note" if n else "\t")),
    "header.tsv:swe_Latn,eng_Latn": f"swe_Latn\teng_Latn\n{TSV}",
    "excel.tsv": by_csv(PAIRS, delimiter="\t"),
    "title.tsv:sv,en": f"My corpus\n\nMay 2024\t\nsv\ten\n{TSV}",
    "words.tsv:Swedish text,English text": f"Swedish text\tEnglish text\n{TSV}",
    "quoted.tsv": by_csv(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "a.csv:1,2": by_csv(PAIRS),
    "pandas.csv:sv,en": by_csv([("", "sv", "en"), *((n, *pair) for n, pair in enumerate(PAIRS))]),
    "semicolons.csv:sv,en": by_csv([("sv", "en"), *PAIRS], delimiter=";"),
    "unnamed-pandas.csv:0,1": by_csv([(0, 1), *PAIRS]),
    "indexed-pandas.csv:0,1": by_csv([("", 0, 1), *((n, *pair) for n, pair in enumerate(PAIRS))]),
    "title.csv:sv,en": "Corpus, version 2\n" + by_csv([("sv", "en"), *PAIRS], delimiter=";"),
    "sep.csv:1,2": "sep=;\r\n" + by_csv(PAIRS, delimiter=";"),
    "tabs.csv:sv,en": by_csv([("sv_SE", "EN-gb"), *PAIRS], delimiter="\t"),
    "semicolon-breaks.csv:1,2": by_csv(
        [(s.replace(" ", "\n"), t) for s, t in PAIRS], delimiter=";"
    ),
    "breaks.csv:1,2": by_csv([(s.replace(" ", "\r\n"), t) for s, t in PAIRS]),
    "unnamed:csv:1,2": by_csv(PAIRS),
    "pipes.txt": by_lines(lambda _, s, t: f"{s} ||| {t}"),
    "a.jsonl": by_lines(lambda _, s, t: json.dumps({"src": s, "tgt": t})),
    "turned.jsonl": by_lines(lambda _, s, t: json.dumps({"target": t, "source": s})),
    "hub.json:sv,en": HUGGING_FACE,
    "hub.txt:sv,en": HUGGING_FACE,
    "a.tmx": TMX,
    "a.xml:sv,en": TMX,
}


def read(path, tmp_path):
    return list(Reader(tmp_path).corpus(Files(path)).pairs())


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_pairs_compressed_or_not(tmp_path, name, capsys):
    file, colon, rest = name.partition(":")
    content = FORMATS[name].encode()
    (tmp_path / file).write_bytes(content)
    (tmp_path / f"{file}.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + content))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("_about.txt", "")
        archive.writestr(file, content)
    for path in (file, f"{file}.gz", f"all.zip/{file}"):
        assert read(tmp_path / f"{path}{colon}{rest}", tmp_path) == PAIRS
    assert capsys.readouterr().err.count("first pair is «Ja, bra.» and «Yes, good.»") == 3


def test_tmx_declares_its_encoding_and_may_lack_a_side(tmp_path):
    text = TMX.replace('"1.0"', '"1.0" encoding="UTF-16"').replace('lang="EN"', 'lang="fr"', 1)
    (tmp_path / "a.tmx").write_bytes(text.encode("utf-16"))
    assert read(tmp_path / "a.tmx:sv,en", tmp_path) == [(PAIRS[0][0], ""), *PAIRS[1:]]


@pytest.mark.parametrize(
    ("name", "lines", "cause"),
    [
        ("a.tsv", ["a b\tc", "c,d"], "line 2: it has 1 column where line 1 has 2"),
        (
            "a.tsv",
            ["a b\tc\t", "d e\tf\t", "g\th\ti\t"],
            "line 3: it has 4 columns where line 1 has 3",
        ),
        ("a.tsv", ["a b.\tc d\te f"], "has 3 columns .*a.tsv:1,2"),
        ("a.tsv", ["7\tJa.\tYes.\t0.5"], "has 4 columns .*a.tsv:2,3"),
        ("a.tsv", [*["Ja.\t\tto do"] * 200, "Nein.\tNo.\t"], "has 3 columns"),
        ("a.tsv", ["Deutsch\tEnglisch", "Speichern\tSave", "Beenden\tQuit"], "may be a header"),
        ("a.txt", ["Ja. ||| Yes.\t0-0"], "a.txt:pipes or .*a.txt:tsv"),
        ("a.csv:1,2", ["Hund;dog;0,5", "ja;yes;or;0,7"], "a.csv:semicolon-csv:1,2"),
        ("a.jsonl", ['{"en": "A dog.", "de": "Ein Hund."}'], "has 2 columns .*a.jsonl:en,de"),
        ("a.jsonl", ['{"title": "Von Hunden", "text": "Ein Hund."}'], "has 2 columns"),
        (
            "a.tsv",
            ["English\tSwedish", "A dog.\tEn hund."],
            r"a.tsv:English,Swedish, or.*a.tsv:1,2",
        ),
        ("a.tsv", ["", "\t", "原文\t译文", "a b\tc"], "line 3: .* may be a header"),
        ("a.tsv", ['"Ja, bra."\tYes.'], "line 1: the quotation marks may be"),
        ("a.tsv", ["Ja.\tYes.", 'Nein.\t"No,\tnever."'], "line 2: .*a.tsv:quoted-tsv to drop"),
        (
            "a.tsv:de,fr",
            ["de\ten", "a\tb"],
            "has no column 'fr'. Its 2 columns, from 1: «de», «en»",
        ),
        ("a.tsv:0,1", ["a\tb"], "has no column '0'"),
        ("a.csv", ["a b,c d"], "may be a header"),
        ("a.csv:de,en", ["de,en", *["Ein Mann, der kocht.,A man"] * 3], "line 2: it has 3 columns"),
        ("a.tsv:1,2", ["a\tb", "c\td\te", "f\tg\th"], "line 2: it has 3 columns"),
        ("a.tsv:1,2", ["Ein\tMann\tA man", "Hund\tdog"], "line 2: it has 2 columns"),
        ("a.tsv:1,2", ["a\tb\t0.5", "Ein Hund\tA dog", "runs.\t0.9"], "line 2: it has 2 columns"),
        ("a.tsv", ["My corpus", "de\ten", "Ein Hund.\tA dog."], "delete line 1 if it is a title"),
        ("a.tsv", ["My corpus\t", "de\ten", "Ein Hund.\tA dog."], "line 2: .*a.tsv:de,en"),
        ("a.tsv", ["German text\tEnglish text", "Hund\tdog"], "may be a header"),
        ("a.tsv", ["Deutsch (alt)\tEnglisch", "Ein Hund.\tA dog."], "may be a header"),
        ("a.tsv", ["id\tde\ten", "1\tEin Hund.\tA dog."], "a.tsv:de,en, or.*a.tsv:2,3"),
        ("a.tsv", ["English\tहिन्दी", "A dog.\tएक कुत्ता।"], "may be a header"),
        ("a.tsv", ["Text [de]\tText [en]", "Ein Hund.\tA dog."], "may be a header"),
        ("a.tsv", ["#de\ten", "Hund\tdog"], "may be a header"),
        ("a.tsv", ['"de"\t"en"', '"Ein \\"Hund\\"."\t"A dog."'], "line 2: .* with backslashes"),
        ("a.tsv", ["menu.open\tÖffnen…", "menu_quit\tBeenden"], "column 1 may hold labels"),
        ("a.jsonl", [f'{{"zh": "{x}", "on": "the news"}}' for x in "你我"], "on may hold labels"),
        ("a.tsv", ["de\tJa.", "fr\tOui.", "de\tNein."], "column 1 may hold labels"),
        ("a.tsv", ["a b.\t\tsee above", "c d\t\tsee above", "e f\tg h\t"], "has 3 columns"),
        ("a.csv", [",0,1", "0,Ein Hund.,A dog."], "as in .*a.csv:0,1, or"),
        ("a.csv:de,1", ["de,en", "a,b"], "de and 1 are the same column"),
        ("a.csv:1,2", ["Ja, gut.;Yes."], "a.csv:comma-csv:1,2 or .*a.csv:semicolon-csv:1,2"),
        ("a.csv:1", ["Ein Mann, der kocht."], "a.csv:quoted-lines:1 or .*a.csv:comma-csv:1"),
        ("a.jsonl", ['{"lang": "de", "text": "Hallo"}'], "lang may hold labels.*a.jsonl:text"),
        ("a.jsonl", ['{"text": "Ein Hund.", "url": "https://a.de/"}'], "url may hold labels"),
        ("a.csv:1,2", ["a,b", "c, d,e"], "line 2: it has 3 columns"),
        ("a.csv:1,2", ["a,b", '"c,d'], "line 2: its quoting is broken"),
        ("a.txt", ["a,b", "c,d"], "does not hold a source and a target"),
        (
            "a.jsonl:de,en",
            ['{"de": "a", "en": "b"}'] * 3 + ['{"de": "a"}'],
            "line 4: it has no text under en",
        ),
        ("a.jsonl", ['{"de": "a", "en": "b", "fr": "c"}'], "has 3 columns"),
        ("a.jsonl", ['{"de": "\\ud83d", "en": "b"}'], "line 1: not a JSON object of sound text"),
        ("a.jsonl", ['{"de": "a", "en": "b"}', '{"en": "c", "de": "d"}'], "has 2 columns"),
        ("a.jsonl:de,en", ['{"en": "a"}', '{"de": "b", "en": "c"}'], "line 1: .* text under de"),
        ("a.csv:de,en", ["de,en"], "a header and no text"),
        ("a.tsv", ["1\tEin Hund.", "2\tEine Katze."], "column 1 may hold labels.*a.tsv:2"),
        ("a.jsonl", ['{"id": "doc1", "text": "Ein Hund."}'], "id may hold labels"),
        ("a.jsonl", ['{"de": "Ein Hund", "en": ["A dog"], "from": "web"}'], "has 3 columns"),
        ("a.tmx", ["<tmx><body><tu>"], "is not sound XML"),
    ],
)
def test_doubt_and_faults_are_named(tmp_path, name, lines, cause):
    write(tmp_path / name.partition(":")[0], lines)
    with pytest.raises(UserError, match=cause):
        read(tmp_path / name, tmp_path)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.tsv:1,2", ["Es\tIt", "Es regnet.\tIt rains."]),
        ("a.tsv", ["Geh.\tGo.", "Es regnet.\tIt rains."]),
        ("a.tsv", ['"Go!"\t"Geh!"'] * 30 + ['He said "no".\t"Nein", sagte er.']),
        ("a.tsv", ['"Go!\tGeh!', "Ja.\tYes."]),
        ("a.tsv:tsv", ['"Ja, bra."\tYes.']),
        ("a:1,2.tsv", ["a b.\tc."]),
    ],
)
def test_text_that_only_looks_like_a_header_or_quoting_is_kept(tmp_path, name, lines):
    write(tmp_path / (name if name.endswith(".tsv") else "a.tsv"), lines)
    assert read(tmp_path / name, tmp_path) == [tuple(line.split("\t")) for line in lines]


def test_one_file_trains_as_its_two_columns_do(eal, data, tmp_path):
    text = "\ufeff" + "\r\n".join(map("\t".join, pairs_of(data)))
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(text.encode()))
    for name, given in {
        "two": (),
        "one": ("--train", tmp_path / "a.tsv.gz"),
        "in": ("--train", "-"),
    }.items():
        eal(
            *train_arguments(data, tmp_path / name, "--max-updates", 2, *given), stdin=text.encode()
        )
    assert results(tmp_path / "one") == results(tmp_path / "two") == results(tmp_path / "in")


def test_one_file_takes_a_language_and_blank_lines(eal, data, tmp_path):
    path = write(tmp_path / "deu.txt", ["", "alone\t", *map("\t".join, pairs_of(data))])
    arguments = train_arguments(data, tmp_path / "run", "--max-updates", 1, "--train", path, "en")
    assert "a blank side: lines 1 and 2" in eal(*without_valid(arguments)).err
    assert json.loads((tmp_path / "run/run.json").read_text())["languages"] == ["en"]


def test_every_command_reads_a_corpus_alike(eal, refused, data, trained, tmp_path):
    source, target, links = (data / f"test.{side}" for side in ("src", "tgt", "links"))
    rows = map(
        "\t".join, zip(*(p.read_text().splitlines() for p in (source, target, links)), strict=True)
    )
    table = write(tmp_path / "a.tsv", rows)
    pairs = f"{table}:1,2"
    for apart, together in [
        (("score", target, target), ("score", target, pairs)),
        (("translate", trained, "--input", source), ("translate", trained, "--input", pairs)),
        (("align", source, target, "--model", trained), ("align", pairs, "--model", trained)),
        (("lexicon", source, target, links), ("lexicon", pairs, f"{table}:3")),
        (("aer", links, links), ("aer", links, f"{table}:3")),
    ]:
        assert eal(*together).out == eal(*apart).out
    assert "is a corpus by itself" in refused(
        *train_arguments(data, tmp_path / "r", "--train", pairs, pairs)
    )
    assert "/dev/stdin:lines" in refused("translate", trained, stdin=table.read_bytes())
    assert eal("translate", trained, "--input", "/dev/stdin:lines", stdin=b"1\t2").out == "1\t2\n"


def test_two_jsonl_files_are_read_as_their_text(tmp_path):
    source = write(tmp_path / "a.jsonl", (json.dumps({"id": 1, "text": s}) for s, _ in PAIRS))
    target = write(tmp_path / "b", (json.dumps({"text": t}) for _, t in PAIRS))
    files = Files(f"{source}:text", target)
    assert list(Reader(tmp_path).corpus(files).pairs()) == PAIRS


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_one_column_is_never_cut(tmp_path, delimiter):
    lines = ["Ein Mann, der kocht.", "Eine Frau; sie liest.", 'Er sagt "ja", oder?', "x" * 140_000]
    (tmp_path / "a.csv").write_text(by_csv(zip(["de", *lines]), delimiter=delimiter))
    assert list(Reader(tmp_path).side(tmp_path / "a.csv:de")) == lines


def test_a_spreadsheets_cells_may_hold_tabs_and_line_breaks(tmp_path):
    pairs = [('Sie sagt "ja".', 'She says "yes".'), ("Hund", "A dog\truns."), ("Kind", "A\nchild")]
    (tmp_path / "a.tsv").write_text(by_csv(pairs, delimiter="\t"))
    assert read(tmp_path / "a.tsv", tmp_path) == [*pairs[:2], ("Kind", "A child")]


def test_json_numbers_stay_as_written_and_nan_is_blank(tmp_path):
    path = write(
        tmp_path / "a.jsonl", ['{"de": NaN, "en": "A dog."}', '{"de": "1,50", "en": 1.50}']
    )
    assert read(f"{path}:de,en", tmp_path) == [("", "A dog."), ("1,50", "1.50")]


def test_the_order_of_keys_cannot_turn_one_corpus_round(tmp_path):
    first = write(tmp_path / "a.jsonl", ['{"de": "Ein Hund.", "en": "A dog."}'])
    second = write(tmp_path / "b.jsonl", ['{"en": "A cat.", "de": "Eine Katze."}'])
    reader = Reader(tmp_path)
    for path in (first, second):
        with pytest.raises(UserError, match="Give the source's and then the target's"):
            reader.corpus(Files(path))
    assert list(reader.corpus(Files(f"{first}:de,en")).pairs()) == [("Ein Hund.", "A dog.")]
    assert list(reader.corpus(Files(f"{second}:de,en")).pairs()) == [("Eine Katze.", "A cat.")]


def test_a_tsv_file_of_one_column_is_a_table_too(tmp_path):
    path = write(tmp_path / "a.tsv", ["de", '"Er sagt ""ja""."'])
    with pytest.raises(UserError, match=r"may be a header.*a.tsv:de"):
        Reader(tmp_path).side(path)
    assert list(Reader(tmp_path).side(f"{path}:de")) == ['Er sagt "ja".']
