"""The one way from lines to their translations: segments, search, reranking, restoring, links."""

import html
from collections.abc import Callable, Sequence
from itertools import repeat

from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.readings import Reading
from eal_nmt.data.markup import Markup, parse
from eal_nmt.data.subwords import UNSAFE
from eal_nmt.data.terms import read_terms
from eal_nmt.runs.folder import TrainedModel
from eal_nmt.system.devices import explain_oom
from eal_nmt.transformer import Transformer
from eal_nmt.translation.checking import check_items, check_tags, localized
from eal_nmt.translation.glossary import Glossary
from eal_nmt.translation.items import Annotated, annotate, masked
from eal_nmt.translation.linking import LinePair, Linker
from eal_nmt.translation.options import Options
from eal_nmt.translation.restoring import Restorer
from eal_nmt.translation.results import WARNINGS, Alternative, Translation
from eal_nmt.translation.search import Candidate, NoisyChannel, Search, Sentence
from eal_nmt.translation.segments import Segment, split_line, spread_choices
from eal_nmt.translation.sentences import space_between, split_sentences


class Pipeline:
    """Translates one text, in as many parts as it comes in."""

    def __init__(
        self,
        trained: TrainedModel,
        options: Options,
        reading: Reading | None = None,
        models: Sequence[Transformer] = (),
        channel: NoisyChannel | None = None,
    ) -> None:
        """The `reading` gives the links. Any `models` search in place of the trained one."""
        self._options, self._channel = options, channel
        self._pieces = set(trained.subwords.pieces)
        self._search = Search(trained, options, models or [trained.model.eval()])
        reading = reading or Reading("combined", "average")
        self._linker = Linker(RunAligner(trained, options.to, reading))
        self._restorer = Restorer(self._linker, options)
        self._glossary = Glossary({} if options.glossary is None else read_terms(options.glossary))

    def translate(
        self, lines: Sequence[str], advance: Callable[[int], object] = lambda _: None
    ) -> list[Translation]:
        """Translate each line. `advance` is told how many more lines are done, batch by batch."""
        split, reported = [self._split(line) for line in lines], 0

        def report(share: float) -> None:
            nonlocal reported
            done = max(reported, int(share * len(lines)))
            advance(done - reported)
            reported = done

        def search(sentences: Sequence[Sentence]) -> None:
            self._search(sentences, report)
            if self._channel:
                self._channel.rerank(sentences)

        with explain_oom("Lower --batch-tokens or --beam."):
            segments = [segment for line in split for segment in line]
            expected = [self._prepare(segment) for segment in segments]
            self._restorer.translate([s for s in segments if not s.candidates], search)
            for segment, source in zip(segments, expected, strict=True):
                if best := segment.candidates[0].text:
                    segment.warnings |= check_items(source, best, self._options.decimal_marks)
            return self._results(lines, split)

    def _split(self, line: str) -> list[Segment]:
        options, annotated, in_fragments = self._options, Annotated(line, [], []), False
        offsets: Sequence[int] = range(len(line))
        if options.restore:
            safe = UNSAFE.sub(" ", line) if line.strip() else ""
            offsets, in_fragments = spread_choices(safe)
            annotated = self._annotate(parse("".join(safe[n] for n in offsets)))
        slots = self._glossary.add_terms(annotated.text, annotated.slots)
        segments = split_line(
            annotated,
            offsets,
            [slot for slot in slots if slot.kind == "term"],
            lambda text: [text] if options.whole_lines else split_sentences(text, self._pieces),
        )
        if in_fragments:
            segments[-1].warnings.add("choice")
        return segments

    def _annotate(self, markup: Markup) -> Annotated:
        # A model that was trained on text with Moses's escapes reads and writes them as words.
        if {"apos", "▁&"} <= self._pieces:
            markup = markup._replace(items=[i for i in markup.items if i.kind != "entity"])
        return annotate(markup)

    def _prepare(self, segment: Segment) -> Annotated:
        """Return what the translation must have. A sentence with no words needs no model."""
        segment.annotated = expected = self._with_terms(segment.annotated)
        wordless = expected.slots
        if not self._options.restore:
            expected = self._with_terms(self._annotate(parse(segment.source, layout=False)))
            wordless = [slot for slot in expected.slots if slot.kind != "number"]
        if not any(map(str.isalpha, masked(expected.text, wordless))):
            copy = segment.annotated.replaced(lambda slot: slot.text).with_tags()
            segment.candidates = [Candidate(UNSAFE.sub(" ", copy), 0.0, 0)]
        return expected

    def _with_terms(self, text: Annotated) -> Annotated:
        """Spell out entities for letters, add the terms, and give numbers the target's marks."""
        text = text.replaced(lambda s: html.unescape(s.text) if s.kind == "letter" else s.text)
        marks = self._options.decimal_marks
        slots = [localized(slot, marks) for slot in text.slots if slot.kind != "letter"]
        return text._replace(slots=self._glossary.add_terms(text.text, slots))

    def _results(self, lines: Sequence[str], split: list[list[Segment]]) -> list[Translation]:
        joined = list(map(self._join, lines, split))
        pairs = [pair for ranks in joined for pair, _ in ranks]
        wants_links = self._options.links or self._options.format == "jsonl"
        linked = self._linker.link_lines(pairs) if wants_links else repeat((None, None))
        translations = []
        for line, segments, ranks in zip(lines, split, joined, strict=True):
            n_best = [Alternative(pair.target, score, *next(linked)) for pair, score in ranks]
            keys = check_tags(parse(line), n_best[0].text).union(*(s.warnings for s in segments))
            warnings = {key: message for key, message in WARNINGS.items() if key in keys}
            translations.append(Translation(*n_best[0], n_best, warnings))
        return translations

    def _join(self, line: str, segments: list[Segment]) -> list[tuple[LinePair, float]]:
        """A line's k-th translation is made of the k-th translations of its sentences."""
        searched = (len(s.candidates) for s in segments if s.candidates[0].length)
        ranks = []
        for rank in range(min(searched, default=1)):
            text, score, sentences = "", 0.0, []
            for segment in segments:
                candidate = segment.candidates[min(rank, len(segment.candidates) - 1)]
                at_edge = segment is segments[0] or segment is segments[-1]
                if segment.before.strip() or (at_edge and self._options.restore):
                    text += segment.before
                else:
                    text += space_between(text, candidate.text)
                sentences.append((segment.offsets, (len(text), len(text) + len(candidate.text))))
                text, score = text + candidate.text, score + candidate.score
            ranks.append((LinePair(line, text, sentences), score))
        return ranks
