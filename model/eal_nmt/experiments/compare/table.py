"""Rows of arms and seeds, as a table for each scored set and for the means over directions."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev

from sacrebleu.metrics import CHRF

from eal_nmt.bleu import PairedBootstrap, Resampled, composed
from eal_nmt.data import links
from eal_nmt.data.holdout import HeldOut
from eal_nmt.data.overlap import Overlap
from eal_nmt.experiments.compare.arms import Arm
from eal_nmt.experiments.compare.languages import Direction, Languages
from eal_nmt.experiments.gold_set import GoldSet
from eal_nmt.runs.comparison import Row, Table, Terms, pivot_key, set_key
from eal_nmt.runs.scores import UNRESTORED

Rows = dict[str, dict[int, Row]]  # by arm and seed


class ScoredSet:
    """The figures of all rows on one set, by arm and seed."""

    def __init__(
        self, held: HeldOut, rows: Rows, seen: Overlap, tokenizer: str, languages: Languages | None
    ) -> None:
        self.name = held.name[1:]
        self.direction = languages.direction(held) if languages else Direction("", "")
        self.figures: dict[tuple[str, int], dict[str, float]] = {}
        self.resampled: dict[tuple[str, int], Resampled] = {}
        _, target, zero_shot, pivot = self.direction
        bootstrap = PairedBootstrap(held.references, tokenizer)
        chrf = CHRF(references=[list(composed(held.references))])
        for run, row in _by_run(rows).items():
            lines = row.translations[set_key(held)]
            self.resampled[run] = bootstrap.resample(lines)
            figures = self.figures[run] = {"bleu": self.resampled[run].bleu}
            figures["chrf"] = chrf.corpus_score(list(composed(lines)), None).score
            if languages and zero_shot:
                figures["language"] = languages.percent_in(target, lines)
            if pivot and (pivoted := row.translations.get(pivot_key(held, pivot))):
                figures["pivot"] = bootstrap.resample(pivoted).bleu
        self.note = (
            "A gain is in BLEU, over the seeds that both arms have, and p is the paired bootstrap "
            f"for each of those seeds. Overlap with the training text: {seen}."
        )
        if languages and zero_shot:
            right = languages.percent_in(target, held.references)
            self.note += f" Of the references, {right:.1f}% are judged to be in the right language."
        if pivot:
            self.note += f" The pivot is {pivot}."
        if self.figures:  # the signatures are known once a row has been scored
            self.note += f" BLEU: `{bootstrap.metric.get_signature()}`."
            self.note += f" chrF: `{chrf.get_signature()}`."


def make_tables(
    kind: str,
    arms: Sequence[Arm],
    rows: Rows,
    sets: Sequence[ScoredSet],
    terms: Terms,
    gold: GoldSet | None = None,
) -> list[Table]:
    """The first arm is the baseline. `kind` says what the sets are for, as `Test`."""
    runs, aers = _by_run(rows), {}
    note = f"Mean ± standard deviation over the seeds. {_budget(terms)} {UNRESTORED}"
    if gold:
        aers = {arm: _spread(_error_rates(seeds, gold), 1) for arm, seeds in rows.items()}
        readings = sorted({f" --reading {row.reading}" for row in runs.values() if row.links})
        note += f" AER is of `eal align --model{' or'.join(readings)}` on {len(gold.gold):,} pairs."

    def table(title: str, members: Sequence[ScoredSet], about: str) -> Table:
        lines = [_line(arm, arms, rows, members, aers.get(arm.name)) for arm in arms]
        cells = [[cell for _, cell in line] for line in lines]
        header = [name for name, _ in lines[0]]
        return Table(title.strip(), [header, *cells], f"{note} {about}{_differences(runs)}")

    tables = [table(f"{kind} set {_name(each, sets)}", [each], each.note) for each in sets]
    zero_shot = [each for each in sets if each.direction.zero_shot]
    trained = [each for each in sets if each not in zero_shot] if zero_shot else []
    for name, members in (("trained", trained), ("zero-shot", zero_shot)):
        if len(members) > 1:
            title = f"{kind} sets: the mean of {len(members)} {name} directions"
            listed = ", ".join(str(each.direction) for each in members)
            tables.append(table(title, members, f"Each seed's figure is its mean over {listed}."))
    return tables


def _by_run(rows: Rows) -> dict[tuple[str, int], Row]:
    return {(arm, seed): row for arm, seeds in rows.items() for seed, row in seeds.items()}


def _name(scored: ScoredSet, sets: Sequence[ScoredSet]) -> str:
    if not scored.direction.target:  # the comparison has one target language
        return scored.name
    unique = [other.direction for other in sets].count(scored.direction) == 1
    name = str(scored.direction) if unique else f"{scored.name}, {scored.direction}"
    return f"{name}, zero-shot" if scored.direction.zero_shot else name


def _budget(terms: Terms) -> str:
    if terms.budget is None:
        return "The arms are compared at equal updates, so their costs differ."
    return f"The arms are compared at equal cost, with a budget of {terms.budget:,.0f} passes."


def _line(
    arm: Arm, arms: Sequence[Arm], rows: Rows, sets: Sequence[ScoredSet], aer: str | None
) -> list[tuple[str, str]]:
    """Return each column's header and the arm's cell."""
    name, seeds = arm.name, list(rows[arm.name].values())

    def by_seed(figure: str) -> list[float]:
        """Return each seed's mean over the sets, or nothing if any figure is missing."""
        if not all(figure in each.figures[name, seed] for each in sets for seed in rows[name]):
            return []
        return [fmean(each.figures[name, seed][figure] for each in sets) for seed in rows[name]]

    def against(other: str, header: str) -> list[tuple[str, str]]:
        shared = [seed for seed in rows[name] if other != name and seed in rows.get(other, ())]
        pairs = [(s.resampled[name, n], s.resampled[other, n]) for s in sets for n in shared]
        gain = f"{fmean(a.bleu - b.bleu for a, b in pairs):+.2f}" if pairs else ""
        if len(sets) > 1:
            return [(header, gain)]
        return [(header, gain), ("p", " ".join(f"{a.p_value(b):.3f}" for a, b in pairs))]

    updates = max((row.curve[-1]["update"] for row in seeds), default=0)
    cells = [
        ("Arm", name),
        ("Seeds", str(len(seeds))),
        ("Updates", f"{updates:,}" if seeds else ""),
        ("Passes", f"{seeds[0].settings.passes_until(updates):,.0f}" if seeds else ""),
        ("BLEU", _spread(by_seed("bleu"), 2)),
    ]
    if all(each.direction.zero_shot for each in sets):
        cells += [("Right language, %", _spread(by_seed("language"), 1))]
    if all(each.direction.pivot for each in sets):
        bleus, pivots = by_seed("bleu"), by_seed("pivot")
        shares = [100 * b / p for b, p in zip(bleus, pivots, strict=False) if all(pivots)]
        cells += [("Pivot BLEU", _spread(pivots, 2)), ("Of the pivot's, %", _spread(shares, 1))]
    if aer is not None:
        cells += [("AER", aer)]
    cells += [
        ("chrF", _spread(by_seed("chrf"), 2)),
        ("Valid loss", _spread([r.valid_loss for r in seeds if r.valid_loss is not None], 3)),
        ("Minutes", f"{fmean(row.seconds for row in seeds) / 60:.1f}" if seeds else ""),
        *against(arms[0].name, f"Over {arms[0].name}"),
    ]
    if any(other.control in rows for other in arms):
        cells += against(arm.control or "", "Over its control")
    return cells


def _error_rates(rows: dict[int, Row], gold: GoldSet) -> list[float]:
    """Return each seed's AER, or nothing if any seed lacks links."""
    if not all(gold.key in row.links for row in rows.values()):
        return []
    stored = (row.links[gold.key] for row in rows.values())
    return [gold.rates(links.parse(line, "a row", 0) for line in lines).aer for lines in stored]


def _differences(runs: dict[tuple[str, int], Row]) -> str:
    """Say what equal settings hide, such as the precision that `auto` gave on each device."""
    precisions, caveats = defaultdict(list), defaultdict(list)
    for (arm, seed), row in runs.items():
        caveats[row.caveat].append(f"{arm}.seed-{seed}")
        for precision in row.precisions:
            precisions[precision].append(f"{arm}.seed-{seed}")
    note = "".join(f" {', '.join(names)} {text}." for text, names in caveats.items() if text)
    if len(precisions) > 1:
        groups = "; ".join(f"{name}: {', '.join(names)}" for name, names in precisions.items())
        note += f" The runs differ in precision ({groups})."
    return note


def _spread(values: list[float], digits: int) -> str:
    if len(values) < 2:
        return "".join(f"{value:.{digits}f}" for value in values)
    return f"{fmean(values):.{digits}f} ± {stdev(values):.{digits}f}"
