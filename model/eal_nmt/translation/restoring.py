"""Put what a translation has lost where the model's own links say that it belongs."""

import re
from collections.abc import Callable, Sequence

from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.data.subwords import UNSAFE
from eal_nmt.runs.trained import TrainedModel
from eal_nmt.translation import verbatim
from eal_nmt.translation.placing import Placing, strays, words_of
from eal_nmt.translation.rescoring import rescore
from eal_nmt.translation.search import Candidate, Sentence
from eal_nmt.translation.verbatim import Glossary, Item

_STAND_INS = {"token": "XYZQWJ", "number": "546378"}
_MOST_SUBWORDS = 1024  # in a sentence whose links are still worth reading
_MOST_DIGITS, _MARGIN = 12, 2.0  # for `_says`; the margin is in nats


class Restorer:
    def __init__(
        self,
        trained: TrainedModel,
        aligner: RunAligner,
        language: str | None,
        glossary: Glossary | None,
        numbers_and_tokens: bool,
    ) -> None:
        self._trained, self._aligner, self._language = trained, aligner, language
        self._glossary = glossary
        self._kinds = ("term", "number", "token") if numbers_and_tokens else ("term",)

    def restore(
        self, sentences: Sequence[Sentence], count: int, search: Callable[[list[Sentence]], None]
    ) -> None:
        """Mend the `count` best candidates of each sentence. `search` finds new ones."""
        work, again = [], []
        for sentence in sentences:
            found = verbatim.items(sentence.source, self._glossary)
            items = [item for item in found if item.kind in self._kinds]
            _respell(sentence, items)
            lost = [
                self._lost(sentence.source, items, own.text) for own in sentence.candidates[:count]
            ]
            source, marks, best = sentence.source, dict[Item, str](), sentence.candidates[0].text
            # What is spelt out derails the words around it, and a model that EAL has trained tends
            # to use a target word that it finds in the source.
            if any(len(item.text) > 1 for item in lost[0]):
                said = {*verbatim.missing(items, best)} - {*lost[0]}
                swapped = [item for item in items if len(item.text) > 1 and item not in said]
                source, items, marks = _with_stand_ins(source, items, swapped)
                again.append(Sentence(source))
            if any(lost):
                work.append((sentence, again[-1] if marks else sentence, items, marks))
            elif "number" in self._kinds and not strays(items, best):
                # Any number that is missing is there in words. Other digits are worth a remark.
                sentence.warnings.discard("lost")
        search(again)
        for sentence, read, items, marks in work:
            sentence.candidates, sentence.warnings = read.candidates, read.warnings - {"lost"}
            for rank, candidate in enumerate(read.candidates[:count]):
                text = verbatim.recased(
                    items, self._mended(read.source, items, marks, candidate.text)
                )
                sentence.candidates[rank] = candidate._replace(text=text)
            best = sentence.candidates[0].text
            if not verbatim.is_kept(sentence.source, best):
                sentence.warnings.add("lost")
            if any(item.kind == "term" for item in verbatim.missing(items, best)):
                sentence.warnings.add("term")

    def _lost(self, source: str, items: list[Item], text: str) -> list[Item]:
        others = strays(items, text)

        def is_rewritten(number: Item) -> bool:
            """Whether it may be there in another form, which a wrong guess would destroy."""
            own, written = _digits(number), [_digits(other) for other in others]
            hour = re.match(r"1[3-9]|2[0-3]", number.text) and len(own) in (2, 4)
            afternoon = f"{int(own[:2]) - 12}{own[2:]}" if hour else None
            if afternoon and {afternoon, afternoon.removesuffix("00")} & {*written}:
                return True
            # As 3万 is 30,000. Any other number that shares a digit is a misspelling.
            scaled = any(other != own and other.rstrip("0") == own.rstrip("0") for other in written)
            short = len(own.rstrip("0")) <= 2 and not number.text[0].isalpha()
            in_words = short and not any({*own} & {*other} for other in written)
            return (scaled or in_words) and self._says(source, number, text)

        lost = verbatim.missing(items, text)
        return [item for item in lost if item.kind != "number" or not is_rewritten(item)]

    def _mended(self, source: str, items: list[Item], marks: dict[Item, str], text: str) -> str:
        swapped = [item for item in verbatim.missing(items, text) if item in marks]
        lost = sorted(swapped + self._lost(source, [i for i in items if i not in marks], text))
        subwords = self._trained.subwords
        sides = words_of(source, subwords), words_of(text, subwords)
        if not lost or not all(
            0 < sum(len(w.ids) for w in side) <= _MOST_SUBWORDS for side in sides
        ):
            return text
        ids = [[word.ids for word in side] for side in sides]
        [(view, _)] = self._aligner.weigh_encoded([(ids[0], ids[1])])
        return Placing(*sides, view.weights, text, items, lost).done(marks)

    def _says(self, source: str, number: Item, text: str) -> bool:
        """Whether a translation has the number in other words, as `two` for `2`.

        It has if the model finds it far less likely once any one digit of the source is changed.
        """
        places = [n for n in range(number.start, number.end) if source[n].isdecimal()]
        if len(places) > _MOST_DIGITS or len(source) > _MOST_SUBWORDS:
            return False
        others = [f"{source[:n]}{int(source[n]) % 9 + 1}{source[n + 1 :]}" for n in places]
        texts = [text] * (1 + len(others))
        own, *changed = rescore(self._trained, [source, *others], texts, self._language)
        return all(own.total - other.total > _MARGIN for other in changed)


def _respell(sentence: Sentence, items: list[Item]) -> None:
    """Give the terms their capitals. A sentence that is only terms needs no model."""
    if not (terms := [item for item in items if item.kind == "term"]):
        return
    ends = [0, *(place for term in terms for place in term[:2]), len(sentence.source)]
    between = (sentence.source[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True))
    if not any(map(verbatim.has_words, between)):
        whole = UNSAFE.sub(" ", _with_stand_ins(sentence.source, items, terms)[0]).strip()
        sentence.candidates, sentence.warnings = [Candidate(whole, 0.0, 0)], set()
    sentence.candidates = [
        own._replace(text=verbatim.recased(terms, own.text)) for own in sentence.candidates
    ]


def _digits(number: Item) -> str:
    return "".join(str(int(digit)) for digit in number.text if digit.isdecimal())


def _with_stand_ins(
    source: str, items: list[Item], swapped: list[Item]
) -> tuple[str, list[Item], dict[Item, str]]:
    """Put something simple for each item that is `swapped`, and move all items to match."""
    unused = {
        kind: iter([own for own in choices if not verbatim.uses(own, source)])
        for kind, choices in _STAND_INS.items()
    }
    text, moved, marks, done = "", [], dict[Item, str](), 0
    for item in items:
        text, written = text + source[done : item.start], source[item.start : item.end]
        if item in swapped:
            written = item.text if item.kind == "term" else next(unused[item.kind], written)
        moved.append(item._replace(start=len(text), end=len(text) + len(written)))
        marks |= {moved[-1]: written} if item in swapped else {}
        text, done = text + written, item.end
    return text + source[done:], moved, marks
