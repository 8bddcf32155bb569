"""Translations beside their references, for scoring."""

from collections.abc import Sequence
from itertools import islice

from eal_nmt.data.formats.corpus import SOURCE, TARGET, Reader
from eal_nmt.data.formats.spec import HEAD, Spec
from eal_nmt.data.formats.text import Text, parallel
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath


def read_scored(reader: Reader, hypotheses: AnyPath, references: Sequence[AnyPath]) -> list[Text]:
    """Return the hypotheses and then each reference. Of a corpus, that is its target."""
    if not references:
        raise UserError("give a file of references.")
    texts = [reader.side(hypotheses, TARGET)]
    for name in references:
        sides, spec = reader.sides(name), Spec.parse(name)
        if len(sides) > 1 and not spec.columns and _shares_words(texts[0], sides[SOURCE]):
            raise UserError(
                f"both columns of {spec.name} are like the translations. For two references "
                f"give {spec.spelt('1')} {spec.spelt('2')}, and for one only its column."
            )
        texts.append(sides[-1])
    return parallel(*texts)


def _shares_words(hypotheses: Text, other: Text) -> bool:
    """A source has few of its translation's words, and a reference has many."""
    shared = total = 0
    for hypothesis, line in islice(zip(hypotheses, other, strict=False), HEAD):
        words, others = hypothesis.split(), set(line.split())
        shared += sum(word in others for word in words)
        total += len(words)
    return 3 * shared > total
