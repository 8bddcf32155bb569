import random
from xml.etree import ElementTree

import numpy as np
import pytest

from eal_nmt.alignment.links.projection import AlignedPair, project_spans, project_tags
from eal_nmt.alignment.links.tagging import cut_tagged
from eal_nmt.data.links import parse
from eal_nmt.system.errors import UserError


def aligned(source, target, links):
    pair, tags = cut_tagged(source, target)
    probs = np.zeros(list(map(len, pair)), np.float32)
    for link in parse(links, "", 0):
        probs[link] = 1
    return AlignedPair.of(*pair, probs), tags


@pytest.mark.parametrize(
    ("source", "target", "links", "expected"),
    [
        ("a <b>red car</b>.", "une voiture rouge.", "0-0 1-2 2-1 3-3", "une <b>voiture rouge</b>."),
        ("<i>red</i> <b>car</b>", "voiture rouge", "0-1 1-0", "<b>voiture</b> <i>rouge</i>"),
        ("a <a><b>red</b> car</a>", "un bus rouge", "0-0 1-2 2-1", "un <a>bus <b>rouge</b></a>"),
        ("<b>car door</b> x", "porte de auto x", "0-2 1-0 2-3", "<b>porte de auto</b> x"),
        ("<b>labour</b> market", "der Arbeitsmarkt", "0-1 1-1", "der <b>Arbeitsmarkt</b>"),
        ("<p><b>Go on.</b></p>", "Nur weiter!", "", "<p><b>Nur weiter!</b></p>"),
        ("<x/>Go on<y/>", "Nur weiter", "", "<x/>Nur weiter<y/>"),
        ("up<br/>down", "oben unten", "0-0 1-1", "oben<br/> unten"),
        ("(1)<x/>Aim", "(1)Ziel", "0-0 1-1 2-2 3-3", "(1)<x/>Ziel"),
        ("dogs<x/> bark", "es bellen Hunde oft", "0-2 1-1", "es bellen Hunde<x/> oft"),
        ("see <x/>dogs", "die Hunde sehen", "0-2 1-1", "die <x/>Hunde sehen"),
        ("a <b></b>dog", "ein Hund", "0-0 1-1", "ein <b></b>Hund"),
        ("<b>a </b>dog", "ein Hund", "0-0 1-1", "<b>ein </b>Hund"),
        ("C<i>6</i>H<i>6</i> is", "es ist C6H6", "0-2 1-1", "es ist C<i>6</i>H<i>6</i>"),
        ("a <b>d</b>og", "ein Köter", "0-0 1-1", "ein <b>Köter</b>"),
        ("the <b>Euro</b>zone", "die Euroländer", "0-0 1-1", "die <b>Euro</b>länder"),
        ("<td>a</td><td>b</td>", "so A da B ja", "0-1 1-3", "<td>so A da</td> <td>B ja</td>"),
        ("I like <b>dogs</b>.", "我喜欢狗。", "0-0 1-1 2-2 3-3", "我喜欢<b>狗</b>。"),
        ("我喜欢<b>狗</b>。", "I 👩‍🚀 like dogs.", "0-0 1-2 2-3 3-4", "I 👩‍🚀 like <b>dogs</b>."),
        ("the <b>water</b>", "l’eau", "0-0 1-1", "l’<b>eau</b>"),
        ("<b>R</b> and D", "F&E < x", "0-0 1-1 2-2", "<b>F</b>&amp;E &lt; x"),
        ("no tags", "", "", ""),
    ],
)  # fmt: skip
def test_tags_go_where_the_links_say(source, target, links, expected):
    assert project_tags(*aligned(source, target, links)) == (expected, [])


@pytest.mark.parametrize(
    ("source", "target", "links", "expected", "misplaced"),
    [
        ("I <b>do</b> go", "ich gehe", "0-0 2-1", "ich gehe<b></b>", ["<b>"]),
        ("<b>car</b> <i>door</i>", "Autotür", "0-0 1-0", "<b>Autotür</b><i></i>", ["<i>"]),
        ("<a>I <b>do</b></a> go", "ich gehe", "0-0 2-1", "<a>ich<b></b></a> gehe", ["<b>"]),
        ("a<x/> b", "c d", "", "<x/>c d", ["<x/>"]),
        ("<b>a</b>", "", "", "<b></b>", ["<b>"]),
    ],
)
def test_a_tag_with_no_good_place_goes_to_the_edge(source, target, links, expected, misplaced):
    assert project_tags(*aligned(source, target, links)) == (expected, misplaced)


def test_halves_whose_partners_are_elsewhere_keep_their_order():
    pair, tags = aligned("<b>a</b> b <i>c</i>", "C B A", "0-2 1-1 2-0")
    text = project_tags(pair, tags[1:3]).text
    assert text.index("</b>") < text.index("<i>")


def test_spans_are_carried_each_by_itself():
    pair, _ = aligned("the red car stops", "la voiture rouge", "0-0 1-2 2-1")
    spans = [(4, 7), (4, 11), (12, 17), (3, 3)]
    assert project_spans(pair, spans) == [(11, 16), (3, 16), None, None]
    with pytest.raises(UserError, match=r"\(4, 99\) is no span of a source of 17 characters"):
        project_spans(pair, [(4, 99)])


def random_source(rng, ids, depth=0):
    parts = []
    for _ in range(rng.randrange(5)):
        draw = rng.random()
        if draw < 0.3 and depth < 4:
            name, number = rng.choice(["g", "b", "td"]), next(ids)
            parts.append(f'<{name} id="{number}">{random_source(rng, ids, depth + 1)}</{name}>')
        elif draw < 0.45:
            parts.append(f'<{rng.choice(["x", "br"])} id="{next(ids)}"/>')
        else:
            parts.append(rng.choice(["dog", "dog ", " a", " ", ", ", "狗", "5%", "&amp;", "é"]))
    return "".join(parts)


def parents(root):
    return {child.get("id"): (child.tag, node.get("id")) for node in root.iter() for child in node}


def test_whatever_the_links_an_xml_parser_finds_the_targets_text_and_the_sources_tree():
    rng, draws = random.Random(0), np.random.default_rng(0)
    pieces = [
        "Hund",
        "dog",
        "dogdog",
        " ",
        " ",
        "  ",
        ".",
        "我喜欢狗",
        " < ",
        "& ",
        "<i>",
        "5%",
        "😀",
    ]
    for _ in range(1500):
        source = random_source(rng, iter(range(10**6)))
        target = "".join(rng.choices(pieces, k=rng.randrange(10)))
        pair, tags = aligned(source, target, "")
        probs = draws.random(pair.probs.shape) ** rng.choice([1, 8, 200])
        tagged = project_tags(pair._replace(probs=probs), tags).text
        before, after = (ElementTree.fromstring(f"<r>{line}</r>") for line in (source, tagged))
        assert "".join(after.itertext()) == target
        assert parents(after) == parents(before)
        lone = [
            [n.get("id") for n in r.iter() if n.tag in ("x", "br", "td")] for r in (before, after)
        ]
        assert lone[0] == lone[1]


def test_a_line_that_is_linked_to_its_copy_gets_its_tags_back():
    rng = random.Random(1)
    for _ in range(300):
        words = [f"w{letter}" for letter in "abcdefgh"]
        plain, links = " ".join(words), " ".join(f"{n}-{n}" for n in range(8))
        words[rng.randrange(8)] += "<x/>"
        low, high = 0, 7
        for name in "biu":
            low, high = sorted((rng.randint(low, high), rng.randint(low, high)))
            start, end = words[low].index("w"), words[high].index("w") + 2
            words[high] = f"{words[high][:end]}</{name}>{words[high][end:]}"
            words[low] = f"{words[low][:start]}<{name}>{words[low][start:]}"
        source = " ".join(words)
        assert project_tags(*aligned(source, plain, links)) == (source, [])


@pytest.mark.parametrize(("prob", "expected"), [(0.5, "la <b>dette</b>"), (0.9, "<b>la dette</b>")])
def test_a_word_that_only_one_direction_links_stays_outside(prob, expected):
    pair, tags = aligned("<b>debt</b> grows", "la dette", "0-1")
    pair.probs[0, 0] = prob
    assert project_tags(pair, tags).text == expected
