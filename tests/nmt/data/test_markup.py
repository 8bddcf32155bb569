import random
import time

import pytest

from eal_nmt.data.markup import escape, parse

ITEMS = {
    "number": [
        "4", "-5", "−5", "+3", "37%", "37 %", "45€", "45 €", "$45", "€ 45", "-$3.50", "US$45", "B5",
        "A380", "H2O", "5km", "4K", "COVID-19", "2.14", "v2.1.0", "1.500,50", "1 000 000",
        "12.03.2024", "2024-03-12", "3/4", "10:30", "3-5", "1920x1080", "-3°C", "5m²", "1½", "１２",
        "1e-5", "5,- €", "٥٪", "+49 30 123456", "+1 (555) 010-9999",
    ],
    "address": [
        "Anna.Klein@example.org", "a_b+c@mail.example.co.uk", "jörg@example.de", "example.org",
        "https://example.com/?t=YWI=", "www.example.com/a_b", "http://example.com/a?b=1&amp;c=2#d",
        "https://example.org/wiki/Hund_(Tier)", "https://example.com/{id}/", "s3://bucket/key",
        "info.com@example.org", "mailto:anna@example.org", "example.org/a", "example.co.uk",
    ],
    "entity": ["&amp;", "&nbsp;", "&#39;", "&#x1F600;"],
    "placeholder": [
        "%s", "%d", "%zu", "%lld", "%.2f", "%-5s", "%02d", "%1$s", "%(name)s", "%@", "%%", "%1",
        "%L1", "%{count}", "%<count>d", "#{name}", "$name", "$user_name", "${name}", "${a:-b}",
        "$(date)", "{}", "{0}", "{item.Color}", "{a[0]!r:<10}", "{0,number,#.##}", "{x:{width}}",
        "{{ name }}", "{% if a %}", "<%= name %>", "__name__", "%PATH%", "\\n", "`a < b`",
        "<Enter>",
    ],
}  # fmt: skip


def rebuilt(markup):
    text = markup.text
    for tag in reversed(markup.tags):
        text = text[: tag.at] + tag.text + text[tag.at :]
    return text


def shown(line):
    """Show opening tags as ⟨, closing ones as ⟩, lone ones as · and breaking ones with a |."""
    markup = parse(line)
    assert rebuilt(markup) == line
    signs = {"open": "⟨", "close": "⟩", "lone": "·"}
    tags = [tag._replace(text=signs[tag.role] + "|" * tag.breaks) for tag in markup.tags]
    return rebuilt(markup._replace(tags=tags))


@pytest.mark.parametrize(
    "frame",
    ["{}", "Er sieht {} hier", "Er sieht {}.", "(„{}“), ja", "<b>{}</b>", "**{}**", "見た{}。"],
)
def test_each_item_is_found_whole_with_its_true_ends(frame):
    for kind, texts in ITEMS.items():
        for text in texts:
            markup = parse(frame.format(text))
            assert [(item.text, item.kind) for item in markup.items] == [(text, kind)]
            assert markup.text[markup.items[0].start : markup.items[0].end] == text
            assert markup.fault is None


@pytest.mark.parametrize(
    ("line", "items"),
    [
        ("einem {0}roten Hemd{1}{2}", ["{0}", "{1}", "{2}"]),
        ("%sroten %1den %d%s", ["%s", "%1", "%d", "%s"]),
        ("100%ig, 5%d und 5 $name", ["100%", "5", "%d", "5", "$name"]),
        ("ein 5jähriger, 3-jährig, the 74th, 1990er", ["5", "3", "74", "1990"]),
        ("第3代, 3명, 気温は-5度", ["3", "3", "-5"]),
        ("im Jahr 2019 200 Leute, Formel-1", ["2019", "200", "1"]),
        ('<a href="https://example.com/1">die</a> <g id="2">3</g>', ["3"]),
        ("&lt;https://example.com&gt;", ["&lt;", "https://example.com", "&gt;"]),
        ("gibt`s nicht, er hat`s; ``a,'' sagt er, ``b''", []),
        ("ב-1990 5€-10€ 1012年-1016年", ["1990", "5€", "10€", "1012", "1016"]),
        ("naver.com에서 abc@naver.com으로", ["naver.com", "abc@naver.com"]),
        ("10%-a, %5,5, 3mal, 1re, 1990г", ["10%", "%5,5", "3", "1", "1990"]),
        ("von <source> nach <target>", ["<source>", "<target>"]),
        ("um .5 mehr.5 Leute", [".5", "5"]),
        ("{a\x1b[m} {b\rc}", []),
        ("Ruf <code>open(file)</code> auf", ["open(file)"]),
        ("{n, plural, one {# Hund} other {# {kind}}} #", ["#", "#", "{kind}"]),
    ],
)
def test_an_item_takes_no_more_than_is_its_part(line, items):
    assert [item.text for item in parse(line).items] == items


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('Ein <g id="1">kleiner Hund</g> läuft<x id="2"/>.', "Ein ⟨kleiner Hund⟩ läuft·."),
        ("A.<br/>B<BR>C<img src=a.png alt='a > b'><!-- <b> -->", "A.·|B·|C··"),
        ("<ul><li>a<li><B>b</b></ul></div>", "⟨|·|a·|⟨b⟩⟩|·|"),
        ('<bpt id="1">&lt;b></bpt>a<ph id="2">{0}</ph><ept id="1">&lt;/b></ept>', "⟨a·⟩"),
        ('<bx id="1"/>a<g id="2">b<ex id="1"/></g><ex id="7"/>', "·a⟨b·⟩·"),
        ('<sc id="1"/>a<ec startRef="1"/><0>b</0>', "⟨a⟩⟨b⟩"),
        ('<link rel="a">b <link>c</link>', "·b ⟨c⟩"),
        ("<script>if (a<b) f()</script>a", "·a"),
        ("**a** *b* _c_ __d e__ ~~f~~ ***g*** **h *i***", "⟨a⟩ ⟨b⟩ ⟨c⟩ ⟨d e⟩ ⟨f⟩ ⟨g⟩ ⟨h ⟨i⟩⟩"),
        ("Haus**tür**, un**glaub**lich, **API key**s", "Haus⟨tür⟩, un⟨glaub⟩lich, ⟨API key⟩s"),
        ("これは**重要 です**。", "これは⟨重要 です⟩。"),
        ("f**k, **a b** sh**t *c*", "f**k, ⟨a b⟩ sh**t ⟨c⟩"),
        ("see [the **dog**](https://example.com/a_(b)) [1]", "see ⟨the ⟨dog⟩⟩ [1]"),
        ("  - [x] a", "·|a"),
        ("\t12. a", "·|a"),
        ("> ## a", "·|a"),
        ("{n, plural, offset:1 =0 {a} other {<b>b</b>}}!", "⟨|⟨|a⟩|⟨|⟨b⟩⟩|⟩|!"),
        ("{g, select, f {{n, plural, other {a}}} other {b} }", "⟨|⟨|⟨|⟨|a⟩|⟩|⟩|⟨|b⟩|⟩|"),
    ],
)
def test_tags_pair_and_break_as_their_kind_does(line, expected):
    assert shown(line) == expected
    assert parse(line).fault is None


@pytest.mark.parametrize(
    "line",
    ["a < b > c", "x<y and y>z", "I <3 you", "2*3*4", "a * b * c", "Lehrer*innen und Schüler*innen",
     "snake_case_name", "-5 Grad", "*a", "a]](b) }", "R&D", "List<String>",
     "a<p und q>d", "Name: ______ Datum: ______"],
)  # fmt: skip
def test_what_only_looks_like_a_tag_stays_text(line):
    markup = parse(line)
    assert (markup.text, markup.tags, markup.fault) == (line, [], None)


@pytest.mark.parametrize(
    "line",
    ["f**k this sh**t", "f**k…sh**t", "f***ing sh***y", "f***, oh sh**!", "*Note: f**k",
     "x**2+y**2", "a~~b c~~d", "****1234 or 43****21", "12****34 or 43****21",
     r"f\*\*k this sh\*\*t", r"\*a\* \_b\_"],
)  # fmt: skip
def test_marks_that_hide_letters_or_are_escaped_are_no_emphasis(line):
    assert shown(line) == line


def test_without_layout_only_xml_is_a_tag():
    assert parse("- **a** <i>b</i>", layout=False).text == "- **a** b"


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("a <b>b", "«<b>» is not closed"),
        ("a</b> b", "«</b>» closes no tag"),
        ("<b><i>a</b></i>", "«<i>» is not closed, or crosses"),
        ('a <x id="1" b', "«<x» has no end"),
        ("a <!-- b", "«<!--» has no end"),
        ("{n, plural, one {a} other {b}", "«{n, plural,» is not closed"),
        ("<b>" * 101 + "</b>" * 101, "deeper than the limit of 100"),
    ],
)
def test_broken_markup_is_named_and_nothing_is_lost(line, fault):
    markup = parse(line)
    assert fault in markup.fault
    assert rebuilt(markup) == line


def test_any_line_can_be_rebuilt_and_its_pairs_nest():
    pieces = [
        *"<>{}[]()*_#%&$ .a5", "<b>", "</b>", "<p>", "</p>", '<bx id="1"/>', '<ex id="1"/>', "<ph>",
        "</ph>", "<!--", "-->", "{n, plural, ", "one {", "**", "](x)", "www.a", "- ",
        "<y z>", "</y>",
    ]  # fmt: skip
    rng = random.Random(0)
    for _ in range(3000):
        line = "".join(rng.choices(pieces, k=rng.randrange(14)))
        markup, depth = parse(line), 0
        assert rebuilt(markup) == line
        for tag in markup.tags:
            depth += (tag.role == "open") - (tag.role == "close")
            assert depth >= 0, line
            assert not any(item.start < tag.at < item.end for item in markup.items), line
        assert depth == 0, line
        assert all(markup.text[item.start : item.end] == item.text for item in markup.items)


@pytest.mark.parametrize(
    "piece",
    ["<", "<!--", '<a b="', "<ph>", "<b>", "{", "{a,plural,a{", "*a ",
     "[", "](", "1,", "a", "a.", "%(a", "www.(", " "],
)  # fmt: skip
def test_the_time_grows_in_proportion_to_the_line(piece):
    def seconds(count):
        started = time.process_time()
        parse(f"1 a{piece * count}")
        return time.process_time() - started

    assert seconds(8000) < 24 * seconds(1000) + 0.05  # A quadratic search would take 64 times.


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<b>a</b>", "R&amp;D &amp; a &lt; b &lt;i>"),
        ("<b>a</b> & b", "R&D &amp; a &lt; b &lt;i>"),
        ("<b>a</b> < b", "R&amp;D &amp; a < b &lt;i>"),
    ],
)
def test_a_target_is_escaped_as_its_source_is(source, expected):
    assert escape("R&D &amp; a < b <i>", parse(source)) == expected
