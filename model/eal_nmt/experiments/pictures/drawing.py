"""Figures as SVG, PNG or PDF, in which users' words stay text and their script has a font."""

import io
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

from eal_nmt.system.errors import UserError

_FIRST_FONT = "DejaVu Sans"  # comes with matplotlib
_LONGEST_LABEL = 40
# Without this, a word between dollar signs would be read as a formula.
_STYLE: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "svg.hashsalt": "eal"}
_UNDATED = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


def label(word: str) -> str:
    """Spell out what would not show, and shorten what would not fit."""
    if len(word) > _LONGEST_LABEL:
        word = word[: _LONGEST_LABEL - 1] + "…"
    return "".join(
        f"<U+{ord(c):04X}>" if unicodedata.category(c)[0] in "CZ" and c != " " else c for c in word
    )


def for_file(draw: Callable[[], Figure], kind: str, words: Iterable[str]) -> bytes:
    """Return SVG, PNG or PDF with the glyphs drawn in, so that it looks the same everywhere."""
    return _render(draw, kind, {"font.family": _fonts("".join(map(label, words)))})


def for_page(draw: Callable[[], Figure]) -> bytes:
    """Return SVG whose text is left to the browser and its fonts."""
    return _render(draw, "svg", {"svg.fonttype": "none"})


def _render(draw: Callable[[], Figure], kind: str, style: dict[Any, Any]) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE | style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(file, format=kind, dpi=150, bbox_inches="tight", metadata=_UNDATED.get(kind))
    return file.getvalue()


def _fonts(text: str) -> list[str]:
    """Return font families that together have every letter of `text`."""
    first = FT2Font(font_manager.findfont(_FIRST_FONT))
    families, missing = [_FIRST_FONT], {c for c in text if not first.get_char_index(ord(c))}
    # Not matplotlib's list, which is cached and so lacks a font that was just installed.
    for path in sorted(font_manager.findSystemFonts()) if missing else []:
        try:
            font = FT2Font(path)
            if covered := {c for c in missing if font.get_char_index(ord(c))}:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= covered
        except (RuntimeError, OSError):
            continue  # one that matplotlib cannot draw with, such as a bitmap font
    if letters := sorted(filter(str.isalpha, missing)):
        script = unicodedata.name(letters[0], "CJK").split()[0]
        east_asian = script in ("CJK", "HIRAGANA", "KATAKANA", "HANGUL")
        name, package = ("CJK", "cjk") if east_asian else (script.title(), "core")
        raise UserError(
            f"no installed font has {' '.join(letters[:5])}. Install Noto Sans {name}; on Debian "
            f"and Ubuntu that is the package fonts-noto-{package}."
        )
    return families
