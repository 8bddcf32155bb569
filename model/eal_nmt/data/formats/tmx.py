"""Translation memories: a unit is a row, and the languages are the columns."""

from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

import regex

from eal_nmt.data.formats.lines import MAX_LINE_BYTES, read_blocks
from eal_nmt.data.formats.spec import Spec, Table, matches, one_line
from eal_nmt.system.errors import UserError

_MOST_UNIT_BYTES, _MOST_DEPTH = 4 * MAX_LINE_BYTES, 100
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_WITH_SCRIPT = regex.compile(r"zh-[a-z]{2}\b|[^-]*(?:-[a-z]{4}\b)?")  # as zh-tw or sr-latn
_CODE = "\0"  # stands for a code with no partner, such as a line break. XML cannot hold it
_WORD_END = r"[\w%\p{Terminal_Punctuation}\p{Pe}\p{Pf}\p{Sc}]"
_WORD_START = r"[\p{Ps}\p{Pi}\p{Sc}¿¡]?\w"
_CODE_BETWEEN_WORDS = regex.compile(f"(?<={_WORD_END}){_CODE}+(?={_WORD_START})")


def open_tmx(spec: Spec) -> Table:
    # A language may first appear in the last unit.
    kinds = dict.fromkeys((tuple(segments), srclang) for segments, srclang in _units(spec))
    languages = list(dict.fromkeys(tag for tags, _ in kinds for tag in tags))
    if not languages:
        raise UserError(f"{spec.name} holds no text.")
    if not spec.columns:
        keys = _direction(spec, languages, [srclang for _, srclang in kinds])
    elif spec.is_numbered:
        keys = [languages[place] for place in spec.places(languages)]
    else:
        keys = list(map(_normal, spec.columns))
    if missing := [key for key in keys if not _variants(key, keys, languages)]:
        raise UserError(f"{spec.name} has no language {missing[0]!r}, only {', '.join(languages)}.")
    chosen = {tags: [_variants(key, keys, tags) for key in keys] for tags, _ in kinds}

    def rows() -> Iterator[list[str]]:
        for number, (segments, _) in enumerate(_units(spec), 1):
            sides = chosen.get(tuple(segments), [[]] * len(keys))
            if several := next((tags for tags in sides if len(tags) > 1), None):
                raise UserError(
                    f"{spec.name}, unit {number}: it has both {' and '.join(several)}. Name the "
                    f"languages with regions, as in {spec.spelt(*(t[0] for t in sides if t))}."
                )
            yield [segments[tags[0]] if tags else "" for tags in sides]

    return Table(keys, rows)


def _normal(language: str) -> str:
    return language.lower().replace("_", "-")


def _variants(key: str, keys: Sequence[str], tags: Sequence[str]) -> list[str]:
    """Return the tags that stand for a side: `en` itself, or else those such as `en-gb`."""
    others = [tag for tag in tags if tag == key or tag not in keys]
    return [others[place] for place in matches(key, others)]


def _direction(spec: Spec, languages: list[str], srclangs: list[str]) -> list[str]:
    """Return the file's one or two languages, with that of `srclang` first."""
    without_regions = list(dict.fromkeys(tag.partition("-")[0] for tag in languages))
    scripts = {_WITH_SCRIPT.match(tag)[0] for tag in languages}
    # Regions are joined unless they are the two sides, or may be written in different scripts.
    keys = without_regions if len(scripts) == len(without_regions) > 1 else languages
    sources = [key for key in keys if _variants(key, keys, srclangs)]
    if len(keys) == 1 or (len(keys) == 2 and len(sources) == 1):
        return sorted(keys, key=lambda key: key not in sources)
    cause = "" if len(keys) > 2 else ", and `srclang` does not say which is the source"
    raise UserError(
        f"{spec.name} has the languages {', '.join(languages)}{cause}. Name the source and then "
        f"the target, as in {spec.spelt(*keys[:2])}."
    )


def _units(spec: Spec) -> Iterator[tuple[dict[str, str], str]]:
    """Yield each unit's segments by language, and its `srclang`."""
    parser: Any = XMLPullParser(("start", "end"))
    parents: list[Element] = []
    srclang, number, unit_bytes = "", 1, 0
    try:
        for block in read_blocks(spec.copy or spec.path):
            parser.feed(block)
            unit_bytes += len(block)
            for event, element in parser.read_events():
                if event == "start":
                    parents.append(element)
                    if len(parents) > _MOST_DEPTH:
                        raise _past_limit(spec, number, f"{_MOST_DEPTH} nested elements")
                    continue
                parents.pop()
                if _tag(element) == "header":
                    srclang = element.get("srclang", "")
                elif _tag(element) == "tu" and parents:
                    segments = dict(map(_segment, element.iterfind("{*}tuv")))
                    yield segments, _normal(element.get("srclang", srclang))
                    parents[-1].clear()
                    number, unit_bytes = number + 1, 0
            if unit_bytes > _MOST_UNIT_BYTES:
                raise _past_limit(spec, number, f"{_MOST_UNIT_BYTES:,} bytes")
        parser.close()
    except (ParseError, LookupError, ValueError) as error:
        raise UserError(f"{spec.name} is not sound XML: {error}.") from error


def _past_limit(spec: Spec, number: int, limit: str) -> UserError:
    return UserError(
        f"{spec.name}, unit {number}: past the limit of {limit}. Put one sentence in each unit."
    )


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _segment(variant: Element) -> tuple[str, str]:
    language = variant.get(_XML_LANG) or variant.get("lang") or ""
    text = "".join(map(_words, variant.iterfind("{*}seg")))
    if _CODE in text:
        text = _CODE_BETWEEN_WORDS.sub(" ", text).replace(_CODE, "")
    return _normal(language), one_line(text.strip())


def _words(element: Element) -> str:
    """Inline elements other than `hi` hold the document's formatting codes, and no text."""
    parts = [element.text or ""]
    for child in element:
        if _tag(child) == "hi":
            parts.append(_words(child))
        elif _tag(child) not in ("bpt", "ept", "it"):  # these may format a part of a word
            parts.append(_CODE)
        parts.append(child.tail or "")
    return "".join(parts)
