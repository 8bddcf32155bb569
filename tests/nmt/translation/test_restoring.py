import re
from types import SimpleNamespace

import numpy as np
import pytest

import eal_nmt
from eal_nmt.alignment.neural.readings import Reading
from eal_nmt.data.terms import read_terms
from eal_nmt.translation import restoring, verbatim
from eal_nmt.translation.placing import Placing, words_of
from eal_nmt.translation.search import Candidate, Sentence
from eal_nmt.translation.verbatim import Glossary
from tests.nmt.support import pairs_of, write

ITEMS = ["4711", "3,5", "https://example.org/a?b=1", "{name}", "%s", "{{ user }}", "a@b.org", "MP3"]


@pytest.fixture(scope="module")
def model(trained):
    return eal_nmt.load(trained)


@pytest.mark.parametrize("options", [(), ("--sample",), ("--n-best", 3)])
def test_numbers_addresses_and_placeholders_come_through_by_default(eal, trained, data, options):
    sources = [source for source, _ in pairs_of(data)[:8]]
    lines = [own.replace(" ", f" {item} ", 1) for own, item in zip(sources, ITEMS, strict=True)]
    command, stdin = ("translate", trained, *options), "\n".join(lines).encode()
    outcome, count = eal(*command, stdin=stdin), 3 if "--n-best" in options else 1
    texts = [row.split("\t")[-1] for row in outcome.out.splitlines()]
    assert [text.count(ITEMS[n // count]) for n, text in enumerate(texts)] == [1] * 8 * count
    assert "as it was written" not in outcome.err
    assert "lines 1, 2, 3, 4, 5, 6, 7 and 8" in eal(*command, "--no-restore", stdin=stdin).err


def test_a_line_with_no_such_thing_is_left_as_the_search_found_it(model, data):
    sources = [source for source, _ in pairs_of(data, "test")]
    assert model.translate(sources) == model.translate(sources, restore=False)


def test_what_cannot_be_placed_is_named(eal, trained, monkeypatch, tmp_path):
    monkeypatch.setattr(restoring, "_MOST_SUBWORDS", 2)
    terms = write(tmp_path / "terms.tsv", ["zuzu\tWombat"])
    said = eal("translate", trained, "--glossary", terms, stdin=b"vata\nvata {a}\nvata zuzu\n").err
    assert "as it was written: line 2\n" in said
    assert "could not be placed: line 3\n" in said


def test_a_glossarys_terms_are_used(eal, refused, model, trained, data, tmp_path):
    sources = [source for source, _ in pairs_of(data, "test")]
    word = max(sources[0].split(), key=len)
    terms = tmp_path / "terms.csv"
    terms.write_text(f"{word.upper()};hairy wombat\r\n;\r\nzu zu;x\r\n", encoding="utf-8-sig")
    out = eal("translate", trained, "--glossary", f"{terms}:1,2", "--input", data / "test.src").out
    texts, before = out.splitlines(), model.translate(sources)
    assert texts == model.translate(sources, glossary={word: "hairy wombat"})
    for source, text, plain in zip(sources, texts, before, strict=True):
        assert text.lower().count("hairy wombat") == source.split().count(word)
        assert (text == plain) == (word not in source.split())
    command = "translate", trained, "--input", data / "test.src", "--glossary", tmp_path / "t.tsv"
    for rows, message in (
        (["a b\tc", "A b\td"], "two translations"),
        (["a b\tc", "e\t"], "both sides"),
    ):
        write(tmp_path / "t.tsv", rows)
        assert message in refused(*command)
    assert "is an input" in refused(
        *command[:-1], write(command[-1], ["a b\tc"]), "--output", command[-1]
    )


@pytest.mark.parametrize("header", ["es\ten", "pt-BR\tEN", "English\tGerman", "source\ttarget"])
def test_a_glossarys_header_never_becomes_a_term(tmp_path, header):
    file = write(tmp_path / "terms.tsv", [header, "Perro\tdog", "gato\tcat"])
    with pytest.raises(eal_nmt.UserError, match="may be a header"):
        read_terms(file)
    terms = {"perro": "dog", "gato": "cat"}
    assert read_terms(f"{file}:{header.replace(chr(9), ',')}") == terms
    assert len(read_terms(f"{file}:1,2")) == 3
    assert read_terms(write(file, ["Perro\tdog", "gato\tcat"])) == terms


@pytest.mark.parametrize(
    "item",
    [
        "https://münchen.de/Käse", "müller@firma.de", "%.2f", "%1$s", "{user name}", "{0}{1}",
        "{{ a.b | c }}", "1/2", "21-17", "2021-03-12", "+49 (0)30 1234-5678", "-15", "37,5%", "$45",
    ],
)  # fmt: skip
def test_an_item_is_found_whole(item):
    for text in (f"Er hat {item}, sagt er.", f"他有{item}了。" if item[0] in "hm%{12$" else item):
        assert [own.text for own in verbatim.items(text)] == [item]


def test_a_term_keeps_its_capitals_and_a_line_of_only_a_term_is_that_term(model):
    assert model.translate(["Zuzu!"], glossary={"zuzu": "iWombat"}) == ["iWombat!"]
    items = verbatim.items("Apfel", Glossary({"Apfel": "Apple"}))
    assert verbatim.recased(items, "an apple at www.apple.com") == "an Apple at www.apple.com"


def test_terms_match_whole_words_the_longest_first_and_never_within_an_address():
    glossary = Glossary({"Bank": "bench", "Deutsche Bank": "DB", "银行": "bank", "A4": "paper"})
    text = "Die bank, Banken, deutsche  Bank, www.bank.de, 去银行了, A4 und 4."
    found = [(text[own.start : own.end], own.text) for own in verbatim.items(text, glossary)]
    assert found == [
        ("bank", "bench"), ("deutsche  Bank", "DB"), ("www.bank.de",) * 2, ("银行", "bank"),
        ("A4", "paper"), ("4", "4"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("source", "text", "links", "expected"),
    [
        ("Nummer 47.", "number 58.", "Nummer-number", "number 47."),
        ("5 und 47 Hunde", "58 and 5 dogs", "und-and", "47 and 5 dogs"),
        ("ein 25-jähriger", "a 52-year-old", "ein-a", "a 25-year-old"),
        (
            "er sieht {x}, sagt",
            "he sees stuff, says",
            "er-he x-stuff sagt-says",
            "he sees {x}, says",
        ),
        ("er sieht {x} hier", "he sees here", "er-he sieht-sees hier-here", "he sees {x} here"),
        ("{x} läuft.", "runs.", "läuft-runs", "{x} runs."),
        ("er sieht {x} .", "he sees.", "er-he sieht-sees", "he sees {x}."),
        ("Ufer hier", "Shore line here", "Ufer-Shore Ufer-line hier-here", "Bank here"),
        (
            "he sees {x} here",
            "他看见这里",
            "he-他 sees-见 sees-看 here-这 here-里",
            "他看见 {x} 这里",
        ),
    ],
)
def test_an_item_takes_the_place_that_the_links_give_it(model, source, text, links, expected):
    sides = [words_of(own, model.trained.subwords) for own in (source, text)]
    written = [
        [own[w.start : w.end] for w in side]
        for own, side in zip((source, text), sides, strict=True)
    ]
    weights = np.zeros([len(side) for side in sides])
    weights[0] = 1e-3  # What has no link goes to the first word.
    weights[-1, -1] = 1e-2
    for place, (one, other) in enumerate(link.split("-") for link in links.split()):
        weights[written[0].index(one), written[1].index(other)] = 1 - place / 100
    items = verbatim.items(source, Glossary({"Ufer": "bank"}))
    assert Placing(*sides, weights, text, items, verbatim.missing(items, text)).done({}) == expected


@pytest.mark.parametrize(
    ("source", "text", "reads", "expected", "named"),
    [
        ("2 Hunde", "two dogs", True, "two dogs", False),
        ("3,5 m", "3.5 m", True, "3.5 m", False),
        ("um 15 Uhr", "at 3 pm", True, "at 3 pm", True),
        ("um 14:30", "at 2:30 pm", False, "at 2:30 pm", True),
        ("有3万人", "30,000 people", True, "30,000 people", True),
        ("3.000.000 Leute", "3 million people", True, "3 million people", True),
        ("1/2 Apfel", "half an apple", True, "half an apple", False),
        ("2 Hunde", "the dogs", False, ".*2.*", False),
        ("3,5 m", "35 m", True, "3,5 m", False),
        ("Nummer 4711", "number four", True, ".*4711.*", False),
    ],
)
def test_a_number_may_be_in_words_if_the_model_has_read_it(
    model, monkeypatch, source, text, reads, expected, named
):
    def rescore(_, sources, *__):
        return [SimpleNamespace(total=-9.0 * (reads and own != source)) for own in sources]

    def search(sentences):
        for sentence in sentences:
            sentence.candidates = [Candidate(text, -1.0, 3)]
            sentence.warnings = set() if verbatim.is_kept(sentence.source, text) else {"lost"}

    monkeypatch.setattr(restoring, "rescore", rescore)
    aligner = restoring.RunAligner(model.trained, None, Reading("combined", 1))
    search([sentence := Sentence(source)])
    restoring.Restorer(model.trained, aligner, None, None, True).restore([sentence], 1, search)
    assert re.fullmatch(expected, sentence.candidates[0].text)
    assert bool(sentence.warnings) == named
