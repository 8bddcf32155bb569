import pytest
import torch

from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.base import Sentence
from eal_nmt.alignment.neural.readings import Reading
from eal_nmt.alignment.neural.spelling import Spelling
from eal_nmt.data import synthetic
from eal_nmt.data.subwords import Subwords, learn
from eal_nmt.runs.folder import TrainedModel
from eal_nmt.runs.record import Lengths
from eal_nmt.settings import DataSettings
from eal_nmt.transformer import Transformer
from tests.nmt.support import small_settings

PAIRS = synthetic.generate(200)
# Each syllable of the made-up language becomes a Chinese character.
HAN = {
    word: "".join(chr(0x4E00 + 26 * ord(word[n]) + ord(word[n + 1])) for n in (0, 2))
    for word in synthetic.DICTIONARY.values()
    if word != "."
} | {".": "。"}
SEGMENTED = [" ".join(HAN[word] for word in pair.source.split()) for pair in PAIRS]
TOKENISED = [pair.target for pair in PAIRS]
UNSPACED = [line.replace(" ", "") for line in SEGMENTED]
RAW = [line.capitalize().replace("king", "King").replace(" .", ".") for line in TOKENISED]


def subwords_of(lines, size=700):
    return Subwords(learn(lines, DataSettings(subwords=size), []))


@pytest.fixture(scope="module")
def raw():
    return subwords_of(UNSPACED + RAW)


def test_a_run_on_raw_text_gets_the_subwords_that_it_was_trained_on(raw):
    encode = Spelling(raw).encode
    assert [encode(line.split()).ids for line in SEGMENTED] == raw.encode(UNSPACED)
    for lines in (TOKENISED, RAW):
        assert [encode(line.split()).ids for line in lines] == raw.encode(RAW)


@pytest.mark.parametrize("size", [400, 700, 2000])
def test_a_run_on_tokenised_text_gets_each_word_as_it_is(size):
    subwords = subwords_of(SEGMENTED + [line.capitalize() for line in TOKENISED], size)
    encode = Spelling(subwords).encode
    for words in map(str.split, [*SEGMENTED[:5], *TOKENISED[:5], "a ( dog ) 's , ▁ ."]):
        assert encode(words) == Sentence.of_words(subwords.encode_words(words))


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("第 3 代 の 将軍 （ 1368 年 - 1394 年 ） 。", "第3代の将軍（1368年-1394年）。"),
        ("彼 は New York で ビール 2 本 を 飲む", "彼はNew Yorkでビール2本を飲む"),
        ("The sign 京 都 means a capital .", "The sign 京 都 means a capital."),
        ("A dog 's \" big \" boat ( 50 % ) , is n't it ?", "A dog's \"big\" boat (50%), isn't it?"),
        ('He says: "no " and " yes" - once', 'He says: "no" and "yes" - once'),
        ("Er sagt „ ja “ zu l' eau .", "Er sagt „ja“ zu l'eau."),
        ("the king sees a goat", "The King sees a goat"),
        ("a king sees Tom", "a king sees Tom"),
        ("", ""),
    ],
)
def test_a_line_is_written_as_raw_text_would_have_it(raw, line, written):
    assert " ".join(map("".join, Spelling(raw).written(line.split()))) == written


def test_a_word_gets_the_subwords_that_share_a_character_with_it(raw):
    odd = ["𠮷", "野", "▁", "家", "\t", "龘", "。"]  # bytes, and what the subwords take for a space
    for words in [*map(str.split, SEGMENTED[:50]), list(UNSPACED[0]), odd]:
        ids, spans = Spelling(raw).encode(words)
        assert {place for span in spans for place in span} == set(range(len(ids)))
        for word, span in zip(words, spans, strict=True):
            assert span
            if word not in "▁\t":
                assert word in raw.decode([ids[place] for place in span])
                assert word not in raw.decode([ids[place] for place in span[:-1]])


@pytest.mark.parametrize("reading", ["combined", "transposed", "plain"])
def test_words_within_one_subword_get_its_weights_and_its_links(raw, reading):
    torch.manual_seed(0)
    trained = TrainedModel(Transformer(small_settings().model, len(raw)), raw, Lengths(99, 1.0))
    aligner = RunAligner(trained, None, Reading(reading, 1))
    pieces = [raw.decode([index]) for index in raw.encode(UNSPACED[:1])[0]]
    pieces = list(filter(None, pieces))
    piece_of = [number for number, piece in enumerate(pieces) for _ in piece]
    assert len(piece_of) > len(pieces)
    [whole] = aligner.align_words([(pieces, TOKENISED[0].split())])
    [cut] = aligner.align_words([(list(UNSPACED[0]), TOKENISED[0].split())])
    assert cut.probs == pytest.approx(whole.probs[piece_of])
    assert cut.links == {(i, j) for i, p in enumerate(piece_of) for n, j in whole.links if n == p}
