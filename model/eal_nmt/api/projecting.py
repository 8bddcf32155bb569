"""The call that puts a source's tags onto its translation."""

from collections.abc import Iterator
from typing import Any

from eal_nmt.alignment.links import tagging
from eal_nmt.alignment.links.projection import Tagged
from eal_nmt.alignment.options import AlignerOptions
from eal_nmt.api.aligning import open_aligner
from eal_nmt.data.formats.corpus import AnyPath, Files, reading


def project(source: AnyPath, target: AnyPath, **options: Any) -> Iterator[Tagged]:
    """Yield the lines of `target` with the tags of `source`. `options` choose the aligner.

    A fault in either file raises before the first line.
    """
    choice = AlignerOptions(**options)
    with reading() as reader:
        text = reader.corpus(Files(source, target))
        tagging.require_projectable(text)
        aligner = open_aligner(choice, lambda: tagging.word_pairs(text))
        yield from tagging.tag_targets(aligner.core, text)
