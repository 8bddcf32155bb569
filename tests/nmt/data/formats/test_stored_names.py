"""A run finds its corpus again under a name that was enough for an earlier release."""

import hashlib

import pytest

from eal_nmt.data.formats.corpus import Reader
from eal_nmt.runs.corpora import reopen
from eal_nmt.runs.folder import RunFolder
from tests.nmt.support import write

SOURCE, TARGET = "Ja, gut.", "Yes."


@pytest.mark.parametrize(
    ("files", "texts"),
    [
        ({"a.tsv": f"7\t{SOURCE}\t{TARGET}"}, ["a.tsv:2", "a.tsv:3"]),
        ({"a.jsonl": f'{{"de": "{SOURCE}", "en": "{TARGET}"}}'}, ["a.jsonl:de", "a.jsonl:en"]),
        ({"a.csv:1,2": f"{SOURCE};{TARGET}"}, ["a.csv:1", "a.csv:2"]),
        ({"a.jsonl": f'{{"id": 1, "text": "{SOURCE}"}}', "b": TARGET}, ["a.jsonl:text", "b"]),
    ],
)
def test_columns_and_delimiters_that_were_inferred_are_found_again(tmp_path, files, texts):
    for name, line in files.items():
        write(tmp_path / name.partition(":")[0], [line])
    description = {"files": list(files), "language": None, "weight": 1.0, "back_translated": False}
    for side, name, line in zip(("source", "target"), texts, (SOURCE, TARGET), strict=True):
        digest = hashlib.sha256(f"{line}\n".encode()).hexdigest()
        description[side] = {"name": name, "sha256": digest}
    corpus = reopen(RunFolder(tmp_path), description, Reader(tmp_path))
    assert list(corpus.pairs()) == [(SOURCE, TARGET)]
    description["target"]["sha256"] = "another text"
    assert reopen(RunFolder(tmp_path), description, Reader(tmp_path)) is None
