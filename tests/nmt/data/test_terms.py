import pytest

from eal_nmt.data.terms import read_terms
from eal_nmt.system.errors import UserError
from tests.nmt.support import write

HEADERS = [
    "es\ten", "pt-BR\tEN", "spa_Latn\teng_Latn", "English\tGerman", "Begriff\tÜbersetzung", "0\t1",
    "source\ttarget", "term\ttranslation", "Source term\tTarget term", "src_text\ttgt_text",
    "Deutscher Begriff\tEnglischer Begriff",
]  # fmt: skip


@pytest.mark.parametrize("header", HEADERS)
def test_a_header_never_becomes_a_term(tmp_path, header):
    file = write(tmp_path / "terms.tsv", [header, "Perro\tdog", "gato\tcat"])
    with pytest.raises(UserError, match="may be a header"):
        read_terms(file)
    assert read_terms(f"{file}:{header.replace(chr(9), ',')}") == {"Perro": "dog", "gato": "cat"}
    assert len(read_terms(f"{file}:1,2")) == 3


@pytest.mark.parametrize(
    "terms",
    [
        {"A380": "A380", "H2O": "water", "B12": "cobalamin"},
        {"H2O": "water", "112": "911"},
        {"rote Ampel": "red light", "im Großen und Ganzen": "on the whole"},
        {"Hund": "hound", "roten Hemd": "crimson top"},
        {"Quelltext": "source code", "Hund": "dog"},
        {"Essen": "Essen", "essen": "eat"},
        {"Bank": "park seat", "Ampel": "traffic light", "rote Ampel": "red light"},
    ],
)
@pytest.mark.parametrize("row", ["{}\t{}", '{{"source": "{}", "target": "{}"}}'])
def test_terms_are_read_as_written(tmp_path, terms, row):
    file = write(tmp_path / "terms.txt", (row.format(*pair) for pair in terms.items()))
    assert read_terms(file) == read_terms(terms) == terms


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["a b\tc", "a  b\td"], "two translations"),
        (["a b\tc", "e\t"], "both sides"),
        (["A380\tA380\tan aircraft", "H2O\twater\ta liquid"], "has 3 columns"),
    ],
)
def test_a_faulty_glossary_is_refused(tmp_path, rows, cause):
    with pytest.raises(UserError, match=cause):
        read_terms(write(tmp_path / "terms.tsv", rows))


def test_python_values_get_the_cause():
    with pytest.raises(UserError, match="are strings"):
        read_terms({"112": 911})
    with pytest.raises(UserError, match="not the list"):
        read_terms([("Hund", "dog")])
