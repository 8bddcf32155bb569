"""Parse a line into its text, its opaque items and its tags."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple, cast, get_args

import regex

from eal_nmt.data.patterns import ENTITY, token_pattern
from eal_nmt.system.progress import excerpt

Span = tuple[int, int]  # of characters, from the first to just after the last
Kind = Literal["number", "address", "entity", "placeholder"]
Role = Literal["open", "close", "lone"]

MAX_DEPTH = 100
_VOID = re.compile("area|base|br|col|embed|hr|img|input|meta|track|wbr")
_BLOCK = re.compile(
    "address|article|aside|blockquote|body|br|caption|d[dlt]|details|div|fieldset|figcaption|figure"
    "|footer|form|h[1-6r]|head|header|html|legend|li|main|nav|[ou]l|option|p|pre|section|seg"
    "|summary|table|tbody|tfoot|thead|title|t[dhr]"
)
_INLINE = re.compile(
    "[abgiqsu]|big|cite|code|del|em|font|ins|kbd|mark|mrk|pc|small|span|strong|su[bp]"
)
# XLIFF's and TMX's paired codes. They may cross other tags, or end on another line.
_PAIRED_CODES = {"bpt": "ept", "bx": "ex", "sc": "ec"}
_CODE_IDS = [re.compile(rf"\s{name}=[\"']([^\"']*)") for name in ("(?:rid|startRef|i)", "id")]

# Every token has one of these before its first space. This search is far quicker than theirs.
_HINT = regex.compile(r"[\d¼-¾⅐-⅞\p{Sc}<&{}%#@*_~`\\\[\]]|[.:][\w/]")
_LINE_PREFIX = re.compile(r"\s*+(?:(?:[-*+•‣◦>]|#{1,6}|[0-9]{1,3}[.)]|\[[ xX]\])\s++)*+")
_ICU_BRANCH = re.compile(r"\s*+(?:=?[\w.-]++\s*+\{|(?P<end>\}))")
_CASED_OR_DIGIT = regex.compile(r"[\p{Cased}\d]")
# Inside a word, only this opens emphasis. So f**k and 2**3 are text, whatever follows them.
_PART_OF_WORD = regex.compile(r"(\*{2,3}+|~~)\w++\1")
_ESCAPES = {
    re.compile(f"(?!{ENTITY})&"): "&amp;",
    re.compile(r"<(?=[^\W\d]|[/!?])"): "&lt;",  # which a browser would take for a tag
    re.compile(r"<(?![^\W\d]|[/!?])"): "&lt;",
}


class Item(NamedTuple):
    """A part of the text that a translation must keep as it is."""

    start: int
    end: int
    text: str
    kind: Kind


class Tag(NamedTuple):
    at: int  # its offset in the text without tags
    text: str
    role: Role  # Opening and closing tags nest properly. Any other is lone.
    breaks: bool  # whether it ends a sentence


class Markup(NamedTuple):
    text: str  # the line without its tags
    items: list[Item]
    tags: list[Tag]
    fault: str | None  # what is broken, if anything


def parse(line: str, *, layout: bool = True) -> Markup:
    """Without `layout`, Markdown, list marks, indentation and ICU's choices are only text."""
    scanner = _Scanner(line, layout)
    pieces, items, tags, done, removed = [], [], [], 0, 0
    for token in scanner.tokens:
        text, start = line[token.start : token.end], token.start - removed
        if token.kind in get_args(Kind):
            items.append(Item(start, start + len(text), text, cast(Kind, token.kind)))
        elif token.kind != "text":
            tags.append(Tag(start, text, cast(Role, token.kind), token.breaks))
            pieces.append(line[done : token.start])
            done, removed = token.end, removed + len(text)
    depths = accumulate({"open": 1, "close": -1, "lone": 0}[tag.role] for tag in tags)
    if max(depths, default=0) > MAX_DEPTH:
        tags = [tag._replace(role="lone") for tag in tags]
        scanner.faults.append(f"tags nest deeper than the limit of {MAX_DEPTH}")
    return Markup("".join([*pieces, line[done:]]), items, tags, next(iter(scanner.faults), None))


def opaque_spans(line: str) -> list[Span]:
    """Return where the items and the tags stand in the line itself."""
    tokens = _Scanner(line, layout=True).tokens
    return [(token.start, token.end) for token in tokens if token.kind != "text"]


def escape(text: str, source: Markup) -> str:
    """Write `&` and `<` as entities, unless the source's text has them bare too."""
    for bare, entity in _ESCAPES.items():
        if not bare.search(source.text):
            text = bare.sub(entity, text)
    return text


@dataclass
class _Token:
    start: int
    end: int
    kind: str  # a Kind, a Role, or "text". An opener keeps its kind if nothing closes it
    breaks: bool = False
    key: str = ""  # what an opener and its closer share
    must_close: bool = False


class _Scanner:
    """Finds a line's tokens in one pass, and pairs its tags on a stack."""

    def __init__(self, line: str, layout: bool) -> None:
        self.tokens: list[_Token] = []
        self.faults: list[str] = []
        self._line = line
        self._stack: list[_Token] = []
        self._open = Counter[str]()  # the keys on the stack
        if layout and (prefix := _LINE_PREFIX.match(line)) and prefix[0]:
            self.tokens.append(_Token(*prefix.span(), "lone", breaks=True))
        while self._read_token(layout):
            pass
        while self._stack:
            self._abandon()

    def _read_token(self, layout: bool) -> bool:
        position = self.tokens[-1].end if self.tokens else 0
        top = self._stack[-1].key if self._stack else ""
        if top in ("{plural", "{select") and (branch := _ICU_BRANCH.match(self._line, position)):
            self.tokens.append(token := _Token(*branch.span(), "lone", breaks=True))
            if branch["end"]:
                self._close(token, top)
            else:
                self._push(token, "{branch", must_close=True)
            return True
        if (hint := _HINT.search(self._line, position)) is None:
            return False
        if top != "<code":
            position = max(position, self._line.rfind(" ", position, hint.start()))
        if (match := token_pattern().search(self._line, position)) is None:
            return False
        self.tokens.append(token := _Token(match.start(), match.end(), "text"))
        if match.lastgroup in get_args(Kind):
            token.kind = match.lastgroup
        elif match["tag"]:
            self._xml(token, match[0], (match["name"] or "").lower())
        elif match["cut_tag"]:
            self.faults.append(f"{excerpt(match[0])} has no end")
        elif layout and match["markdown"]:
            self._markdown(token, match[0])
        elif layout:
            self._icu(token, match[0])
        return True

    def _xml(self, token: _Token, text: str, name: str) -> None:
        token.kind, token.breaks = "lone", bool(_BLOCK.fullmatch(name))
        if name in _PAIRED_CODES:
            self._push(token, _PAIRED_CODES[name] + _code_id(text))
        elif name in _PAIRED_CODES.values():
            if self._is_on_top(key := name + _code_id(text)):
                self._close(token, key)
        elif not name or _VOID.fullmatch(name) or text.endswith("/>") or text.rfind("</") > 0:
            return
        elif not text.startswith("</"):
            # Unless they are closed, `x<y and y>z` is text, and <Enter> is a placeholder.
            if "=" not in text and len(text.split()) > 1:
                token.kind = "text"
            elif "=" not in text and not (token.breaks or _INLINE.fullmatch(name)):
                token.kind = "placeholder"
            may_stand_alone = token.breaks or name in ("link", "source")  # void, but only in HTML
            self._push(token, f"<{name}", must_close=token.kind == "lone" and not may_stand_alone)
        elif self._open[f"<{name}"]:
            self._close(token, f"<{name}")
        elif not token.breaks:
            self.faults.append(f"{excerpt(text)} closes no tag")

    def _markdown(self, token: _Token, text: str) -> None:
        if text.startswith("]"):
            if self._is_on_top("["):
                self._close(token, "[")
            else:
                token.end = token.start + 1
            return
        before = self._line[token.start - 1 : token.start].strip()
        after = self._line[token.end : token.end + 1].strip()
        if text.endswith("["):
            self._push(token, "[")
        elif before and self._stack and text.startswith(key := self._stack[-1].key):
            # One * or _ inside a word is no emphasis: 2*3*4, snake_case.
            if key in ("**", "***", "~~") or not _CASED_OR_DIGIT.match(after):
                token.end = token.start + len(key)  # The rest of *** may close another.
                self._close(token, key)
        elif _CASED_OR_DIGIT.match(before):
            if _PART_OF_WORD.match(self._line, token.start):
                self._push(token, text)
        elif after:
            self._push(token, text)

    def _icu(self, token: _Token, text: str) -> None:
        if text == "#" and self._open["{plural"]:
            token.kind = "placeholder"
        elif text == "}" and self._open["{branch"]:
            token.breaks = True
            self._close(token, "{branch")
        elif text.startswith("{"):
            token.kind, token.breaks = "lone", True
            is_select = text.split(",")[1].strip() == "select"
            self._push(token, "{select" if is_select else "{plural", must_close=True)

    def _is_on_top(self, key: str) -> bool:
        return bool(self._stack) and self._stack[-1].key == key

    def _push(self, token: _Token, key: str, must_close: bool = False) -> None:
        token.key, token.must_close = key, must_close
        self._stack.append(token)
        self._open[key] += 1

    def _close(self, token: _Token, key: str) -> None:
        while not self._is_on_top(key):
            self._abandon()
        self._stack.pop().kind, token.kind = "open", "close"
        self._open[key] -= 1

    def _abandon(self) -> None:
        token = self._stack.pop()
        self._open[token.key] -= 1
        if token.must_close:
            text = excerpt(self._line[token.start : token.end].strip())
            self.faults.append(f"{text} is not closed, or crosses another tag")


def _code_id(tag: str) -> str:
    matches = (pattern.search(tag.partition(">")[0]) for pattern in _CODE_IDS)
    return next((f" {match[1]}" for match in matches if match), " ")
