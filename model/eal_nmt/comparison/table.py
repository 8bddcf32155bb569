"""Rows of arms and seeds, as one table for each scored set."""

from collections.abc import Sequence
from statistics import fmean, stdev

from eal_nmt.alignment.gold_set import GoldSet
from eal_nmt.comparison.arms import Arm
from eal_nmt.data import links
from eal_nmt.data.holdout import HeldOut
from eal_nmt.decoding import bleu
from eal_nmt.runs.comparison import Table
from eal_nmt.runs.rows import Row, pairs_key, set_key


def make_table(
    title: str,
    arms: Sequence[Arm],
    rows: dict[str, dict[int, Row]],
    held: HeldOut,
    tokenizer: str,
    gold: GoldSet | None = None,
) -> Table:
    """`rows` are by arm and seed. The first arm is the baseline."""
    key = set_key(held)
    texts = {
        arm: {seed: row.translations[key] for seed, row in own.items()} for arm, own in rows.items()
    }
    scores = {
        arm: {seed: bleu.score(lines, [held.references], tokenizer) for seed, lines in own.items()}
        for arm, own in texts.items()
    }

    def against(arm: str, other: str | None) -> list[str]:
        seeds = [seed for seed in rows[arm] if seed in rows.get(other or "", ())]
        if other is None or other == arm or not seeds:
            return ["", ""]
        gain = fmean(scores[arm][seed].bleu - scores[other][seed].bleu for seed in seeds)
        p_values = [
            bleu.paired_bootstrap(texts[other][s], texts[arm][s], held.references, tokenizer)
            for s in seeds
        ]
        return [f"{gain:+.2f}", " ".join(f"{p:.3f}" for p in p_values)]

    baseline, controlled = arms[0].name, any(arm.control in rows for arm in arms)
    cells = [
        ["Arm", "Seeds", "Updates", "BLEU", *["AER"] * bool(gold), "chrF", "Valid loss", "Minutes"]
    ]
    cells[0] += [f"Over {baseline}", "p", *["Over its control", "p"] * controlled]
    for arm in arms:
        own, scored = list(rows[arm.name].values()), scores[arm.name].values()
        cells.append([
            arm.name,
            str(len(own)),
            f"{max(row.curve[-1]['update'] for row in own):,}" if own else "",
            _spread([score.bleu for score in scored], 2),
            *([_spread(_error_rates(own, gold), 1)] if gold else []),
            _spread([score.chrf for score in scored], 2),
            _spread([row.valid_loss for row in own if row.valid_loss is not None], 3),
            f"{fmean(row.seconds for row in own) / 60:.1f}" if own else "",
            *against(arm.name, baseline),
            *against(arm.name, arm.control) * controlled,
        ])  # fmt: skip
    note = (
        "Mean ± standard deviation over the seeds. A gain is in BLEU, over the seeds that both "
        "arms have, and p is the paired bootstrap for each of those seeds."
    )
    if gold:
        note += f" AER is of `eal align --model` on {len(gold.gold):,} pairs."
    for score in [score for own in scores.values() for score in own.values()][:1]:
        note += f" BLEU: `{score.signature}`. chrF: `{score.chrf_signature}`."
    return Table(title, cells, note + _mixed_precisions(rows))


def _error_rates(rows: list[Row], gold: GoldSet) -> list[float]:
    """Return every seed's, or none: a mean of some would pass for the arm's."""
    key = pairs_key(*gold[:3])
    if not all(key in row.links for row in rows):
        return []
    return [
        gold.rates(links.parse(line, "a row", 0) for line in row.links[key]).aer for row in rows
    ]


def _mixed_precisions(rows: dict[str, dict[int, Row]]) -> str:
    """Equal settings hide this: `auto` depends on the device that each run got."""
    names: dict[str, list[str]] = {}
    for arm, own in rows.items():
        for seed, row in own.items():
            for precision in row.precisions:
                names.setdefault(precision, []).append(f"{arm}.seed-{seed}")
    if len(names) < 2:
        return ""
    groups = "; ".join(f"{precision}: {', '.join(runs)}" for precision, runs in names.items())
    return f" The runs differ in precision ({groups})."


def _spread(values: list[float], digits: int) -> str:
    if len(values) < 2:
        return "".join(f"{value:.{digits}f}" for value in values)
    return f"{fmean(values):.{digits}f} ± {stdev(values):.{digits}f}"
