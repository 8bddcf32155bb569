"""A new run's subwords: another run's, the user's, or learned from the training text."""

from eal_nmt.data import cache
from eal_nmt.data.encoding import sampling_shares
from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.formats.text import Text
from eal_nmt.data.subwords import Subwords, adopt
from eal_nmt.runs.folder import RunFolder
from eal_nmt.settings import DataSettings
from eal_nmt.system.errors import UserError
from eal_nmt.training.request import Request


def new_subwords(request: Request, settings: DataSettings, train: list[Bitext]) -> Subwords:
    languages = request.languages()
    if request.init_from is not None:
        parent = RunFolder(request.init_from)
        subwords = parent.subwords(parent.record())
        if not set(languages) <= set(subwords.languages) or (subwords.languages and not languages):
            raise UserError(
                f"the corpora's language tags ({', '.join(languages) or 'none'}) must be among "
                f"those of {parent.path} ({', '.join(subwords.languages) or 'none'})."
            )
        return subwords
    if request.subwords is not None:
        return Subwords(adopt(request.subwords, languages))
    return cache.learned_subwords(*weighted_sides(train, settings), settings, languages)


def weighted_sides(train: list[Bitext], settings: DataSettings) -> tuple[list[Text], list[float]]:
    """Return all sources and targets, and how often training draws a line of each."""
    sizes = [bitext.source.lines for bitext in train]
    shares = sampling_shares(sizes, [bitext.files.weight for bitext in train], settings.temperature)
    weights = [share / size for share, size in zip(shares, sizes, strict=True) for _ in range(2)]
    return [text for bitext in train for text in (bitext.source, bitext.target)], weights
