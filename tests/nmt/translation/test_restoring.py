"""Numbers, addresses, placeholders, tags and terms, with a model whose answers are scripted."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import eal_nmt
from bench.quality import marked_lines
from eal_nmt.alignment.links.projection import AlignedPair
from eal_nmt.translation import restoring
from eal_nmt.translation.linking import Linker
from eal_nmt.translation.search import Candidate, Search
from tests.nmt.support import pairs_of, write

# The scripted model translates word by word, and writes 9 for any number of several digits.
_ENTRIES = """
    ein=a eine=a einem=a hund=dog hunde=dogs frau=woman mann=man männer=men läuft=runs laufen=run
    liest=reads sieht=sees sehen=see zeigt=shows schild=sign roten=red hemd=shirt und=and für=for
    bank=bench essen=eat straße=street 2=two grad=degrees kleiner=small &=and
"""
LEXICON = dict(entry.split("=") for entry in _ENTRIES.split())


def translated(word):
    if word.isdecimal() and len(word) > 1:
        return "9"
    text = LEXICON.get(word.lower(), word)
    return text.capitalize() if word in ("Ein", "Eine") else text


@pytest.fixture(scope="module")
def model(trained):
    return eal_nmt.load(trained)


@pytest.fixture
def translate(model, monkeypatch):
    """Translate one line. `answers` overrule the word-by-word translation of what is read."""

    def align(_, pairs):
        for source, target in pairs:
            free = [target.text[slice(*span)].lower() for span in target.spans]
            probs = np.zeros((len(source.spans), len(free)), np.float32)
            for i, span in enumerate(source.spans):
                for word in map(translated, source.text[slice(*span)].split()):
                    if word.lower() in free:
                        probs[i, j := free.index(word.lower())] = 1
                        free[j] = None
            probs /= np.maximum(1, probs.sum(1, keepdims=True))  # as the combined reading does
            pair = AlignedPair(source.text, target.text, source.spans, target.spans, probs)
            yield pair, {*map(tuple, np.argwhere(probs).tolist())}

    def run(line, answers=(), **options):
        def search(_, sentences, __):
            for sentence in sentences:
                read = " ".join(sentence.source.split())
                literal = re.sub(r"\w+|&", lambda word: translated(word[0]), read)
                texts = dict(answers).get(read, " ".join(literal.split())).split("|")
                sentence.candidates = [Candidate(text, -1.0, 3) for text in texts]

        monkeypatch.setattr(Search, "__call__", search)
        [result] = model.translations([line], links=False, **options)
        return result.text, *result.warnings

    monkeypatch.setattr(Linker, "align", align)
    return run


@pytest.mark.parametrize(
    "item",
    [
        "-5", "37%", "B5", "45€", "$45", "2.14", "12.03.2024", "+49 30 1234-5678", "100 000",
        "Anna.Klein@example.org", "https://example.com/?t=YWI=", "{item.Color}", "%{count}", "%1",
        "$name", "__name__", "%zu", "{0}/{1}", "&amp;", "&product;",
        "20 mg", "30 km/h",
    ],
)  # fmt: skip
def test_an_item_comes_through_as_it_was_written(translate, item):
    assert translate(f"Ein Schild zeigt {item}.") == (f"A sign shows {item}.",)


@pytest.mark.parametrize(
    ("line", "answers", "expected"),
    [
        ("Ein Schild zeigt -5 Grad.", "A sign shows 5 degrees.", "A sign shows -5 degrees."),
        ("Ein Hund für $45.", "A dog for €45.", "A dog for $45."),
        ("Ein Hund für 3,5 €.", "A dog for 3.5€.", "A dog for 3.5€."),
        ("Ein Hund für 3,5.", "A dog for 35.", "A dog for 3,5."),
        ("Ein Hund für 0,500.", "A dog for 500.", "A dog for 0,500."),
        ("Ein Hund für 10 000.", "A dog for 10,000.", "A dog for 10,000."),
        ("Ein Hund für ٤٧.", "A dog for 47th.", "A dog for 47th."),
        ("Ein Hund für 05.12.2020.", "A dog for 12/05/2020.", "A dog for 05.12.2020."),
        ("2 Hunde laufen.", "Two dogs run.", "2 dogs run."),
        ("Eine Frau sieht 4 Hunde.", "A woman sees dogs.", "A woman sees 4 dogs."),
        ("Ein Schild zeigt 2.14.", "A sign shows 2.14 5.", "A sign shows 2.14."),
        ("2 Hunde laufen.", "Two dogs run.|2 puppies run.", "2 puppies run."),
        ("4月27日", "April 27", "April 27"),
        ("4月27日", "4 27", "4 27"),
        ("Ein Hund läuft 5 km.", "A dog runs 5km.", "A dog runs 5km."),
        ("Ein Hund läuft 5 km.", "A dog runs 5.", "A dog runs 5 km."),
        ("１９０４年（明治３７年）", "In 1904 (Meiji 37)", "In 1904 (Meiji 37)"),
    ],
)
def test_a_number_may_change_only_its_separators_and_its_script(translate, line, answers, expected):
    assert translate(line, {line: answers}) == (expected,)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("A man sees a dog.", "A man sees {x} a dog."),
        ("A man sees B a B dog.", "A man sees {x} a dog."),
        ("A man sees B's dog.", "A man sees {x}'s dog."),
    ],
)
def test_a_stand_in_that_is_dropped_or_repeated_gives_one_item(translate, answer, expected):
    line = "Ein Mann sieht {x} ein Hund."
    assert translate(line, {line.replace("{x}", "B"): answer}) == (expected,)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Ein Mann in einem {0}roten Hemd{1} liest.", "A man in a {0}red shirt{1} reads."),
        ("Ein&nbsp;Hund läuft.\\nEine Frau liest.", "A&nbsp;dog runs.\\nA woman reads."),
        ("M&auml;nner sehen Hunde.", "men see dogs."),
        ("Ein Hund sieht CO<sub>2</sub>.", "A dog sees CO<sub>2</sub>."),
        ("Ein Hund<sup>1</sup> sieht 7<sup>3</sup>.", "A dog<sup>1</sup> sees 7<sup>3</sup>."),
        ('Ein Mann<x id="1"/>läuft.', 'A man<x id="1"/>runs.'),
        ('Ein Mann <ph id="1">{0}</ph> läuft.', 'A man <ph id="1">{0}</ph> runs.'),
        ("Ein Mann sieht l&#39;eau.", "A man sees l'eau."),
        ("Für <anna@example.org> und a@b.com/Hund.", "for <anna@example.org> and a@b.com/dog."),
        ("Ein Hund für 5&nbsp;€.", "A dog for 5&nbsp;€."),
        ("%d Männer sehen %s.", "%d men see %s."),
        ("Ein Hund läuft.<br/>Eine Frau liest.", "A dog runs.<br/>A woman reads."),
        ('Ein <g id="1">Hund</g> läuft<x id="2"/>.', 'A <g id="1">dog</g> runs<x id="2"/>.'),
        ('Ein <a href="www.a.de/?b=1">Hund</a>.', 'A <a href="www.a.de/?b=1">dog</a>.'),
        ("Ein <b>Hund läuft. Eine Frau</b> liest.", "A <b>dog runs. A woman</b> reads."),
        ("Ein Mann sieht <b>{x}</b> und <i>4711</i>.", "A man sees <b>{x}</b> and <i>4711</i>."),
        ("  - Ein **kleiner** Hund läuft. ", "  - A **small** dog runs. "),
        ("Ein Hund < eine Frau.", "A dog < a woman."),
        ("{n, plural, one {Ein Hund} other {# Hunde}}", "{n, plural, one {A dog} other {# dogs}}"),
        ("Ein Hund {a\x1b[2J\rb} läuft.", "A dog {a [2J b} runs."),
    ],
)  # fmt: skip
def test_markup_keeps_its_structure(translate, line, expected):
    assert translate(line) == (expected,)


@pytest.mark.parametrize(
    ("item", "word", "neighbours_link", "expected"),
    [
        ("{x}", "bull", 0.0, ("{x} runs",)),  # what the model has made of the stand-in
        ("{x}", "quickly", 0.3, ("{x} quickly runs",)),
        ("{x}", "the", 0.0, ("{x} the runs",)),
        ("7", "seven", 0.0, ("7 runs",)),
        ("7", "quickly", 0.6, ("7 runs", "misplaced")),
    ],
)
def test_a_dropped_item_takes_no_neighbours_place_in_silence(
    translate, monkeypatch, item, word, neighbours_link, expected
):
    def align(_, pairs):
        probs = np.array([[0.9, 0.1], [neighbours_link, 1 - neighbours_link]], np.float32)
        for source, target in pairs:
            yield AlignedPair(source.text, target.text, source.spans, target.spans, probs), {(1, 1)}

    monkeypatch.setattr(Linker, "align", align)
    answers = dict.fromkeys(["B läuft", "7 läuft"], f"{word} runs")
    assert translate(f"{item} läuft", answers) == expected


def test_tags_follow_their_words(translate):
    answers = {"Ein Hund sieht eine Frau.": "The woman & the dog."}
    assert translate("Ein <b>Hund</b> sieht eine <i>Frau</i>.", answers) == (
        "The <i>woman</i> &amp; the <b>dog</b>.",
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "- <b>Mann</b> sieht {n, plural, one {ein Hund} other {# Hunde}} laufen.",
            "- {n, plural, one {<b>man</b> sees a dog run.} other {<b>man</b> sees # dogs run.}}",
        ),
        (
            "{g, select, other {Ein Mann sieht {n, plural, =1 {Hund} other {Hunde}}.}}",
            "{g, select, other {{n, plural, =1 {A man sees dog.} other {A man sees dogs.}}}}",
        ),
        ("{x}: {n, plural, other {# Hunde}}.", "{x}: {n, plural, other {# dogs}}."),
    ],
)
def test_a_choice_inside_a_sentence_becomes_a_choice_of_sentences(translate, line, expected):
    assert translate(line) == (expected,)


@pytest.mark.parametrize(
    "line",
    [
        "{n, plural, other {# Hunde}} sehen {m, plural, other {# Männer}}",
        "Hund # {n, plural, other {Hunde}}",
        "Hund {g, select, other {{n, plural, other {Hunde}}}}",
    ],
)
def test_a_choice_that_cannot_take_in_its_sentence_keeps_its_place_and_is_named(translate, line):
    literal = re.sub(r"Hunde?|sehen|Männer", lambda word: translated(word[0]), line)
    assert translate(line) == (literal, "choice")


def test_the_links_of_a_choice_count_the_words_of_the_line_as_given(translate, model):
    line = "Frau {n, plural, one { sieht } other { liest }} Schild"
    translate(line)
    [result] = model.translations([line])
    assert sorted(
        (line.split()[i], result.text.split()[j].strip("{}")) for i, j in result.links
    ) == [
        *[("Frau", "woman")] * 2,
        *[("Schild", "sign")] * 2,
        ("liest", "reads"),
        ("sieht", "sees"),
    ]


def test_the_model_reads_a_plurals_count_as_a_number(translate):
    answers = {"5 Hunde": "5 puppies"}
    assert translate("{n, plural, other {# Hunde}}", answers) == ("{n, plural, other {# puppies}}",)


def test_a_branch_does_not_become_a_sentence(translate):
    line = "{g, select, other {ein Hund}}"
    assert translate(line, {"ein Hund": "A dog."}) == ("{g, select, other {a dog}}",)


@pytest.mark.parametrize(
    ("line", "answers", "expected"),
    [
        ("%d sieht %s.", {"B sieht X.": "X sees B."}, ("%d sees %s.", "order")),
        ("%s님이 왔다.", {"B님이 왔다.": "B came."}, ("%s came.",)),
        ("Hund &amp; Frau", {"Hund & Frau": "dog &amp; woman"}, ("dog &amp; woman",)),
        ("{a} sieht {b}.", {"B sieht X.": "X sees B."}, ("{b} sees {a}.",)),
        ("Ein Hund läuft.", {"Ein Hund läuft.": "3 dogs run."}, ("3 dogs run.", "added")),
        ("有3万人", {"有3万人": "30,000 people"}, ("30,000 people", "lost", "added")),
        ("Ein <b>Hund läuft.", {}, ("A <b>dog runs.", "broken")),
        ("1.500 Hunde", {"1.500 Hunde": "1.500 dogs"}, ("1.500 dogs", "separator")),
        ("1.500 Hunde", {"1.500 Hunde": "1,500 dogs"}, ("1,500 dogs",)),
        ("Hunde sehen gern 4 Bälle", {"Hunde sehen gern 4 Bälle": "dogs"}, ("dogs 4", "misplaced")),
        ("1,250", {}, ("1,250", "separator")),
        ("在位7年（1904年）", {"在位7年（1904年）": "1904"}, ("7 1904", "misplaced")),
    ],
)
def test_a_line_that_may_be_wrong_is_named(translate, line, answers, expected):
    assert translate(line, answers) == expected


def test_a_sentence_that_is_too_long_for_links_is_named(translate, monkeypatch):
    monkeypatch.setattr(restoring, "MAX_CHARACTERS", 5)
    answers = {"Ein <b>Hund</b> sieht {x}.": "A dog sees."}
    result = translate(*answers, answers, glossary={"Hund": "cur"})
    assert result == ("A dog sees.", "lost", "term", "tags")


def test_decimal_marks_convert_quantities_and_nothing_else(translate):
    line = "Für 1.500 und 1,250 und 2.500,75 € und 2.14 und 05.12.2020"
    expected = "for 1,500 and 1.250 and 2,500.75 € and 2.14 and 05.12.2020"
    assert translate(line, decimal_marks=",.") == (expected,)
    assert translate("1,250", decimal_marks="..") == ("1,250",)


@pytest.mark.parametrize(
    ("line", "glossary", "expected"),
    [
        ("Ein Hund in Indiana.", {"Indiana": "IN"}, "A dog in IN."),
        ("Männer essen.", {"Essen": "Essen"}, "men eat."),
        ("Männer essen in Essen.", {"Essen": "Essen", "essen": "dine"}, "men dine in Essen."),
        ("Ein Hund sieht eine Bank.", {"bank": "park seat"}, "A dog sees a park seat."),
        ("In einem roten Hemd.", {"einem roten Hemd": "crimson"}, "In crimson."),
        ("Ein _Hund_ läuft.", {"Hund": "cur"}, "A _cur_ runs."),
        ("Eine STRASSE in Indiana.", {"Straße": "lane"}, "A lane in Indiana."),
        ("Ein Hund, www.hund.de und Hunde.", {"hund": "cur"}, "A cur, www.hund.de and dogs."),
        ("Für Yahoo! Japan.", {"Yahoo! Japan": "Y!J", "Japan": "Nippon"}, "for Y!J."),
        ("B12, 2.4", {"B12": "cobalamin", "4": "four"}, "cobalamin, 2.4"),
        ("Ein Hund läuft 5 km.", {"km": "klicks"}, "A dog runs 5 klicks."),
        ("银行!", {"银行": "iBank"}, "iBank!"),
    ],
)  # fmt: skip
def test_a_term_replaces_the_words_linked_to_its_source(translate, line, glossary, expected):
    assert translate(line, glossary=glossary) == (expected,)


def test_a_term_that_the_model_has_written_is_not_doubled(translate):
    answers = {"Eine Bank.": "A park bench."}
    assert translate("Eine Bank.", answers, glossary={"Bank": "park bench"}) == ("A park bench.",)


def test_a_glossary_is_read_from_a_file_and_changes_no_other_line(
    eal, refused, model, trained, data, tmp_path
):
    sources = [source for source, _ in pairs_of(data, "test")]
    word = max(sources[0].split(), key=len)
    terms = write(tmp_path / "terms.tsv", [f"{word}\thairy wombat", "zu zu\tx"])
    command = "translate", trained, "--glossary", terms, "--input", data / "test.src"
    texts = eal(*command).out.splitlines()
    for source, text, plain in zip(sources, texts, model.translate(sources), strict=True):
        assert text.lower().count("hairy wombat") == source.split().count(word)
        assert (text == plain) == (word not in source.split())
    assert "is an input" in refused(*command, "--output", terms)


def test_a_line_in_capitals_is_translated_as_it_would_be_in_lower_case(model, data):
    sources = [source for source, _ in pairs_of(data, "test")]
    capitals = model.translate([source.upper() for source in sources])
    assert capitals == [text.upper() for text in model.translate(sources)]


def test_a_line_with_nothing_to_restore_is_left_as_the_search_found_it(model, data, monkeypatch):
    sources = [source for source, _ in pairs_of(data, "test")]
    monkeypatch.setattr(restoring, "words_of", None)  # and no links are read
    assert model.translate(sources) == model.translate(sources, restore=False)


@pytest.mark.parametrize(
    ("stored", "options"),
    [(False, {}), (False, {"sample": True, "top_k": 3, "n_best": 2}), (True, {"beam": 1})],
)
def test_generated_lines_keep_their_items_and_tags(model, data, stored, options):
    sentences = [source for source, _ in pairs_of(data)]
    if stored:
        model = eal_nmt.load(Path(__file__).parents[1] / "runs/stored-by-0.7.0/run")
    rng = random.Random(0)
    lines = [marked_lines.generate(sentences, rng) for _ in range(40)]
    results = model.translations([line.text for line in lines], links=False, **options)
    for line, result in zip(lines, results, strict=True):
        for alternative in result.n_best:
            assert marked_lines.fault_of(line, alternative.text) is None, (line.text, result)
        assert not result.warnings.keys() & {"lost", "added", "broken"}, (line.text, result)


@pytest.mark.parametrize(
    ("old", "new"),
    [("-5", "5"), ("-5", "-5 7"), ("</b>", ""), ("<b>a</b>", "</b>a<b>"), ("%d %s", "%s %d"),
     ("=", "=x"), (" b", " X")],
)  # fmt: skip
def test_the_oracle_sees_each_kind_of_fault(old, new):
    kinds = {
        "-5": "number",
        "</b>": "close",
        "%d": "unnumbered",
        "%s": "unnumbered",
        "www.a.de/=": "address",
    }
    pieces = [
        marked_lines.Piece("<b>", "open", "</b>"),
        *(marked_lines.Piece(*k) for k in kinds.items()),
    ]
    line = marked_lines.Line("-5 <b>a</b> %d %s www.a.de/= b", pieces)
    assert marked_lines.fault_of(line, line.text) is None
    assert marked_lines.fault_of(line, line.text.replace(old, new))
