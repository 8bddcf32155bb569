"""The one way from lines to their translations: sentences, search, reranking, restoring, links."""

from collections.abc import Callable, Sequence
from unicodedata import normalize

from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.readings import Reading
from eal_nmt.data.links import Links, split_words
from eal_nmt.data.subwords import UNSAFE
from eal_nmt.data.terms import read_terms
from eal_nmt.runs.trained import TrainedModel
from eal_nmt.system.devices import explain_oom
from eal_nmt.transformer import Transformer
from eal_nmt.translation import verbatim
from eal_nmt.translation.options import Options
from eal_nmt.translation.rescoring import NoisyChannel
from eal_nmt.translation.restoring import Restorer
from eal_nmt.translation.results import WARNINGS, Alternative, Translation
from eal_nmt.translation.search import Candidate, Search, Sentence
from eal_nmt.translation.sentences import join_sentences, split_sentences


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
        """Restoring and links need the `reading`. `models` search in place of the trained one."""
        self._options, self._channel = options, channel
        self._pieces = set(trained.subwords.pieces)
        self._search = Search(trained, options, models or [trained.model.eval()])
        self._restorer = None
        if reading is not None:
            self._aligner = RunAligner(trained, options.to, reading)
            terms = options.glossary
            glossary = None if terms is None else verbatim.Glossary(read_terms(terms))
            self._restorer = Restorer(trained, self._aligner, options.to, glossary, options.restore)

    def translate(
        self, lines: Sequence[str], advance: Callable[[int], object] = lambda _: None
    ) -> list[Translation]:
        """Translate each line. `advance` is told how many more lines are done, batch by batch."""
        split = [self._split(line) for line in lines]
        sentences = [sentence for line in split for sentence in line]
        reported = 0

        def report(share: float) -> None:
            nonlocal reported
            advance(int(share * len(lines)) - reported)
            reported = int(share * len(lines))

        with explain_oom("Lower --batch-tokens or --beam."):
            self._find(sentences, report)
            if self._restorer:
                self._restorer.restore(sentences, self._options.results, self._find)
            return [self._join(*pair) for pair in zip(lines, split, strict=True)]

    def _split(self, line: str) -> list[Sentence]:
        texts = [line] if self._options.whole_lines else split_sentences(line, self._pieces)
        return [Sentence(normalize("NFC", text)) for text in texts]

    def _find(self, sentences: list[Sentence], report: Callable[[float], object] = float) -> None:
        self._search([one for one in sentences if verbatim.has_words(one.source)], report)
        if self._channel:
            self._channel.rerank(sentences)
        for sentence in sentences:
            if not sentence.candidates:
                sentence.candidates = [Candidate(UNSAFE.sub(" ", sentence.source).strip(), 0.0, 0)]
            if not verbatim.is_kept(sentence.source, sentence.candidates[0].text):
                sentence.warnings.add("lost")

    def _join(self, line: str, sentences: list[Sentence]) -> Translation:
        """A line's k-th translation is made of the k-th translations of its sentences."""
        count = min((len(s.candidates) for s in sentences if s.candidates[0].length), default=1)
        n_best = []
        for rank in range(min(count, self._options.results)):
            chosen = [s.candidates[min(rank, len(s.candidates) - 1)] for s in sentences]
            texts = [candidate.text for candidate in chosen]
            text, score = join_sentences(texts), sum((c.score for c in chosen), 0.0)
            links = self._links(line, sentences, texts) if self._options.links else None
            n_best.append(Alternative(text, score, links))
        warnings = {key: WARNINGS[key] for sentence in sentences for key in sentence.warnings}
        return Translation(*n_best[0], n_best, warnings)

    def _links(self, line: str, sentences: list[Sentence], texts: list[str]) -> Links:
        """Link each sentence on its own, and count the words from the start of its line."""
        sources, targets = [s.source for s in sentences], [t.replace("\t", " ") for t in texts]
        linked = self._aligner.sentence_links(list(zip(sources, targets, strict=True)))
        starts = _first_words(line, sources), _first_words(join_sentences(targets), targets)
        rows = zip(*starts, linked, strict=True)
        return {(m + i, n + j) for m, n, links in rows for i, j in links}


def _first_words(line: str, sentences: list[str]) -> list[int]:
    """Return the number of the word of a line in which each of its sentences starts."""
    line, start, numbers = normalize("NFC", line), 0, []
    for sentence in (normalize("NFC", text).strip(" ") for text in sentences):
        start = line.index(sentence, start)
        numbers.append(len(split_words(f"{line[:start]}.")) - 1)
        start += len(sentence)
    return numbers
