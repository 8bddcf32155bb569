"""A seeded grammar of lines with items and tags, and oracles that judge their translations.

Nothing here uses the product's patterns. The grammar knows what it put into a line, and the oracle
looks for just those strings.
"""

import random
import unicodedata
from collections import Counter
from collections.abc import Callable
from itertools import groupby
from string import ascii_lowercase
from typing import NamedTuple
from xml.etree import ElementTree

# In a form, `N` is a number of up to four digits, `D` one digit, and `W` a made-up word.
NUMBERS = [
    "D", "DD", "N", "N", "-D", "+DD", "DD%", "DD %", "N€", "$DD", "DD,D €", "D,D", "D.DD", "D.DD.D",
    "DD °C", "DDkm", "BD", "ADDD", "1D.0D.20DD", "20DD-0D-1D", "1D:3D", "D/DD", "DD-DD", "DD 000",
    "D.DDD.DDD", "+49 3D DDDDDDD",
]  # fmt: skip
ADDRESSES = [
    "https://W.org/p?id=N", "https://W.com/?t=YmI=", "www.W.de", "http://W.de/Käse_(W)#D",
    "W@W.org", "Anna.Klein@W.org",
]  # fmt: skip
PLACEHOLDERS = [
    "{W}", "{D}", "{item.Color}", "{W:>D}", "{{ W }}", "{D,number}", "${W}", "%{W}", "#{W}",
    "%(W)s", "%D$s", "__W__",
]  # fmt: skip
OPEN_ENDED = ["$W", "%D"]  # a letter or a digit after them would change them
UNNUMBERED = ["%s", "%d", "%.2f", "%zu", "{}"]
ENTITIES = ["&amp;", "&lt;", "&nbsp;", "&euro;", "&#8594;"]
LONE_TAGS = ['<x id="N"/>', '<img src="W.png"/>', '<ph id="D">{W}</ph>']
TAG_PAIRS = [
    ("<b>", "</b>"), ("<em>", "</em>"), ('<g id="N">', "</g>"), ('<span class="W">', "</span>"),
    ('<a href="https://W.de/?a=D">', "</a>"),
]  # fmt: skip
EMPHASIS = [("**", "**"), ("*", "*"), ("_", "_"), ("[", "](https://W.de/D)")]
FRAMES = [
    ["- ", ""], ["    ", ""], ["  * ", ""], ["## ", ""], ["<p>", "</p>"], ["", "<br/>", ""],
    ["<ul><li>", "</li><li>", "</li></ul>"], ["{n, plural, one {", "} other {", "}}"],
    ["{g, select, male {", "} other {", "}}"], ["", " ", ""],
]  # fmt: skip
KINDS = {
    "number": NUMBERS, "address": ADDRESSES, "placeholder": PLACEHOLDERS, "open-ended": OPEN_ENDED,
    "unnumbered": UNNUMBERED, "entity": ENTITIES, "tag": LONE_TAGS,
}  # fmt: skip
_WEIGHTS = 6, 2, 4, 1, 2, 1, 2
_SWAP = str.maketrans(".,", ",.")


class Piece(NamedTuple):
    text: str
    kind: str  # a key of KINDS, or "word", "open", "close" or "frame"
    closer: str = ""


class Line(NamedTuple):
    text: str
    pieces: list[Piece]  # all but its words


def fill(form: str, rng: random.Random) -> str:
    makers = {
        "D": lambda: str(rng.randint(1, 9)),
        "N": lambda: str(rng.randint(10, 9999)),
        "W": lambda: "".join(rng.choices(ascii_lowercase, k=rng.randint(4, 7))),
    }
    return "".join(makers[c]() if c in makers else c for c in form)


def generate(sentences: list[str], rng: random.Random) -> Line:
    frame = rng.choice(FRAMES) if rng.random() < 0.25 else ["", ""]
    text, pieces = frame[0], [Piece(frame[0], "frame")]
    for edge in frame[1:]:
        sentence = _sentence(rng.choice(sentences), rng)
        text += sentence.text + edge
        pieces += [*sentence.pieces, Piece(edge, "frame")]
    return Line(text, [piece for piece in pieces if piece.text not in ("", " ")])


def _sentence(sentence: str, rng: random.Random) -> Line:
    body = sentence.rstrip(". ")
    units = [[Piece(word, "word")] for word in body.split()]  # a space stands between two units
    for kind in rng.choices(list(KINDS), _WEIGHTS, k=rng.randint(1, 3)):
        item, n = Piece(fill(rng.choice(KINDS[kind]), rng), kind), rng.randrange(len(units))
        if rng.random() < 0.15 and _may_touch(units[n][-1], item):
            units[n].append(item)
        elif rng.random() < 0.15 and _may_touch(item, units[n][0]):
            units[n].insert(0, item)
        else:
            units.insert(rng.randint(0, len(units)), [item])
    first, last = 0, len(units) - 1
    for depth in range(rng.choice([0, 0, 1, 1, 2])):
        first, last = sorted(rng.randint(first, last) for _ in range(2))
        around_words = units[first][0].kind == units[last][-1].kind == "word"
        forms = rng.choice(TAG_PAIRS + (EMPHASIS if around_words and not depth else []))
        opener, closer = (fill(form, rng) for form in forms)
        units[first].insert(
            sum(p.kind == "open" for p in units[first]), Piece(opener, "open", closer)
        )
        units[last].insert(
            len(units[last]) - sum(p.kind == "close" for p in units[last]), Piece(closer, "close")
        )
    text = " ".join("".join(piece.text for piece in unit) for unit in units) + sentence[len(body) :]
    return Line(text, [piece for unit in units for piece in unit if piece.kind != "word"])


def _may_touch(left: Piece, right: Piece) -> bool:
    """Leave out only what any reader would take for one item, or for another."""
    if "tag" in (left.kind, right.kind):
        return True
    if "address" in (left.kind, right.kind) or left.kind == "open-ended":
        return False
    if right.kind == "number":
        return left.kind != "number" and right.text[0].isdecimal() and left.text[-1] not in ".,"
    return not (left.kind == "number" and not left.text[-1].isdecimal())


def fault_of(line: Line, translation: str) -> str | None:
    """Say how a translation breaks the promise for a generated line, if it does."""
    rest, places = translation, {}
    for n, piece in sorted(enumerate(line.pieces), key=lambda entry: -len(entry[1].text)):
        spellings = [piece.text]
        if piece.kind == "number":
            spellings += [
                piece.text.translate(_SWAP),
                *(piece.text.replace(" ", s) for s in ("", ",")),
            ]
        text = next((spelling for spelling in spellings if spelling in rest), None)
        if text is None:
            return f"{piece.text} is missing"
        places[n] = rest.index(text)
        after = rest[places[n] + len(text) :]
        if (
            piece.kind in ("address", "open-ended")
            and after.lstrip(".-/'" if piece.kind == "address" else "")[:1].isalnum()
        ):
            return f"{piece.text} has grown"
        rest = rest.replace(text, "\0" * len(text), 1)
    written = [line.pieces[n] for n in sorted(places, key=places.__getitem__)]
    for kind in ("unnumbered", "frame"):
        if [p.text for p in written if p.kind == kind] != [
            p.text for p in line.pieces if p.kind == kind
        ]:
            return f"the order of the {kind} pieces has changed"
    if not _nests(written):
        return "the tags do not nest"
    rest = rest.replace("&amp;", " ").replace("\0", " ")
    if extra := {c for c in rest if c.isdecimal() or c in "<>{}[]%$@*_"}:
        return f"it adds {''.join(sorted(extra))}"
    letters = {word for word in _runs(rest, str.isalpha) if len(word) == 1 and word in "BJQXYZ"}
    return f"a stray {min(letters)} is left" if letters - {*_runs(line.text, str.isalpha)} else None


def _nests(pieces: list[Piece]) -> bool:
    closers: list[str] = []
    for piece in pieces:
        if piece.kind == "open":
            closers.append(piece.closer)
        elif piece.kind == "close" and closers[-1:] != [piece.text]:
            return False
        elif piece.kind == "close":
            closers.pop()
        elif piece.kind == "frame" and closers:
            return False
    return not closers


def _runs(text: str, belongs: Callable[[str], bool]) -> list[str]:
    return ["".join(run) for inside, run in groupby(text, belongs) if inside]


def numbers_of(text: str) -> Counter[str]:
    """Count a real line's runs of digits. Three digits after a separator go on with the run."""
    parts = ["".join(run) for _, run in groupby(text, str.isdecimal)]
    numbers: list[str] = []
    for n, part in enumerate(parts):
        is_month = len(part) < 3 and "".join(parts[n + 1 : n + 2]).startswith("月")  # 4月 is April
        if part.isdecimal() and not is_month:
            digits = unicodedata.normalize("NFKC", part)
            if n > 1 and len(part) == 3 and parts[n - 1] in (".", ",") and numbers:
                digits = numbers.pop() + digits
            numbers.append(digits)
    return Counter(numbers)


def elements(line: str) -> Counter[str] | None:
    """Count a line's XML elements, each with its parent. Return None if it is not well formed."""
    try:
        root = ElementTree.fromstring(f"<line>{line}</line>")
    except ElementTree.ParseError:
        return None
    return Counter(f"{a.tag} {a.attrib} > {b.tag} {b.attrib}" for a in root.iter() for b in a)


def real_fault_of(source: str, translation: str) -> str | None:
    if (wanted := elements(source)) and elements(translation) != wanted:
        return "other tags"
    before, after = numbers_of(source), numbers_of(translation)
    if before - after:
        return "a number is missing"
    return "a number is added" if after - before else None
