"""What both formats take from a run, and the README that both get."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from eal_nmt.data.subwords import Subwords
from eal_nmt.positions import sinusoids
from eal_nmt.runs.folder import RunFolder
from eal_nmt.transformer import Transformer

_CPU = torch.device("cpu")
_README = """\
# A translation model

The model knows single sentences: it loses one of two on a line, and may invent one for a blank
line. This script allows for both. Save it here as `translate.py`, and run it in this folder with
the ISO code of the source's language:

```sh
pip install sentencex {packages}
python translate.py SOURCE_LANGUAGE{tag} < source.txt > translation.txt
```

```python
import sys

import sentencex
{code}

def translate(line, language, tag=None):
    tags = {tags}
    if tag not in tags:
        raise ValueError(f"the target language's tag must be one of {{tags}}")
    sentences = [text.strip() for text in sentencex.segment(language, line) if text.strip()]
    return " ".join(translate_sentences(sentences, tag)) if sentences else ""


for line in sys.stdin:
    print(translate(line, *sys.argv[1:]))
```

Unlike `eal translate`, it does not restore the numbers, placeholders and tags that the model loses.
"""


@dataclass(frozen=True)
class Exportable:
    model: Transformer
    subwords: Subwords
    only_tag: str | None  # of a run with one language, which the exported model adds by itself
    tags_to_choose: list[str]  # of a run with several
    longest: int  # tokens of a sentence, with BOS and EOS

    @classmethod
    def load(cls, path: Path) -> Self:
        run = RunFolder(path)
        record, trained = run.record(), run.load(_CPU)
        subwords = trained.subwords
        tags = [subwords.pieces[subwords.tag(language)[0]] for language in record.languages]
        # A low `max_tokens` keeps pairs out of training. It is no reason to cut a translation.
        longest = max(512, record.settings.data.max_tokens, record.lengths.longest_source) + 2
        only_tag, tags_to_choose = (tags[0], []) if len(tags) == 1 else (None, tags)
        return cls(trained.model, subwords, only_tag, tags_to_choose, longest)

    @property
    def is_rotary(self) -> bool:
        return self.model.settings.positions == "rotary"

    @property
    def most_positions(self) -> int:
        """Leave room for more than training has seen."""
        return 2 * self.longest

    def sinusoids(self) -> torch.Tensor:
        return sinusoids(self.most_positions, self.model.settings.width, _CPU)

    def write_readme(self, folder: Path, packages: str, code: str) -> None:
        """The `code` loads the model, and defines `translate_sentences(sentences, tag)`."""
        tags = self.tags_to_choose
        tag = f" '{tags[0]}'" if tags else ""
        text = _README.format(packages=packages, code=code, tag=tag, tags=tags or [None])
        (folder / "README.md").write_text(text, encoding="utf-8")
