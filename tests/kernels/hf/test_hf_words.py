"""What may be mixed, with each family's real tokenizer class over a small vocabulary."""

import io
import json

import pytest
import sentencepiece
import transformers

from eal_kernels.hf import EalConfig, EalSeq2SeqTrainer, eal_loss
from eal_kernels.hf.languages import set_languages
from tests.kernels.hf.support import make_trainer, small_model

pytestmark = pytest.mark.filterwarnings("ignore:this model has no dropout")
ALL = EalConfig(ratio=1.0)
WORDS = ["▁a", "▁b", "▁c", "▁d"]
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
UNIGRAM = [(piece, -1.0) for piece in [*SPECIALS, *WORDS]]
LANGUAGES = {"src_lang": "en_XX", "tgt_lang": "de_DE"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("tokenizer"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b c d"] * 9), model_writer=model, model_type="word",
        vocab_size=7, minloglevel=2,
    )  # fmt: skip
    (folder / "spm").write_bytes(model.getvalue())
    pieces = [*SPECIALS, *WORDS, ">>deu<<"]
    (folder / "vocab").write_text(json.dumps({piece: n for n, piece in enumerate(pieces)}))
    return str(folder / "spm"), str(folder / "vocab")


def nllb(**options):
    pieces = [*SPECIALS, "▁", *"abcd", *WORDS]
    return transformers.NllbTokenizer(
        {piece: n for n, piece in enumerate(pieces)}, [("▁", letter) for letter in "abcd"],
        src_lang="eng_Latn", tgt_lang="deu_Latn", **options,
    )  # fmt: skip


TOKENIZERS = {
    "marian": ("marian", lambda spm, vocab: transformers.MarianTokenizer(spm, spm, vocab)),
    "m2m100": ("m2m_100", lambda spm, vocab: transformers.M2M100Tokenizer(vocab, spm, "en", "de")),
    "nllb": ("m2m_100", lambda *_: nllb()),
    "nllb, tag last": ("m2m_100", lambda *_: nllb(legacy_behaviour=True)),
    "mbart": ("mbart", lambda *_: transformers.MBartTokenizer(vocab=UNIGRAM, **LANGUAGES)),
    "mbart-50": ("mbart", lambda *_: transformers.MBart50Tokenizer(vocab=UNIGRAM, **LANGUAGES)),
}


def masked_tokens(tokenizer, batch, options):
    return [
        [
            tokenizer.convert_ids_to_tokens(row[keep].tolist())
            for row, keep in zip(ids, mask, strict=True)
        ]
        for ids, mask in [
            (batch["input_ids"], options["source_mask"]),
            (batch["labels"], options["target_mask"]),
        ]
    ]


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", TOKENIZERS)
def test_only_words_are_mixed_and_only_with_words_or_eos(name, side, files, mixes):
    family, make = TOKENIZERS[name]
    tokenizer, tag = make(*files), ">>deu<< " if name == "marian" else ""
    tokenizer.padding_side = side
    rows = [tokenizer(tag + text, text_target=text) for text in ("a b c", "d")]
    batch = transformers.DataCollatorForSeq2Seq(tokenizer)(rows)
    assert batch["attention_mask"].sum() == 4 + 2 * 2  # the words, two EOS and two tags
    model = small_model(family, vocab_size=300)
    eal_loss(model, batch, tokenizer=tokenizer, eal=ALL)
    eal_loss(model, batch, eal=ALL)
    told, untold = (masked_tokens(tokenizer, batch, options) for _, options in mixes)
    assert told == [[WORDS[:3], WORDS[3:]], [[*WORDS[:3], "</s>"], [WORDS[3], "</s>"]]]
    if name in ("mbart", "nllb, tag last"):  # The first word stands where a tag might.
        told = [[row[1:] for row in rows] for rows in told]
    assert untold == told


@pytest.mark.parametrize("tag", [">>fr<<", "__fr__", "fr_XX", "fra_Latn", "<2fr>", "__java__"])
def test_a_tag_added_later_as_an_ordinary_token_is_not_mixed(tag, mixes):
    tokenizer, model = nllb(), small_model("pegasus", vocab_size=300)
    tokenizer = transformers.TokenizersBackend(tokenizer_object=tokenizer.backend_tokenizer)
    for text, words in (("c d", WORDS[2:]), (f"a{tag} b", WORDS[:2])):
        batch = tokenizer([text], text_target=[text], return_tensors="pt")
        batch.pop("token_type_ids", None)
        eal_loss(model, batch, tokenizer=tokenizer, eal=ALL)
        assert masked_tokens(tokenizer, batch, mixes[-1][1])[0] == [words]
        tokenizer.add_tokens([tag])


def test_bos_and_a_prefix_are_not_mixed_but_an_unknown_word_is(mixes):
    tokenizer = nllb()
    tokenizer.padding_side = "left"
    sources = [["<s>", "▁a", "▁b", "<unk>", "<s>", "</s>"], ["<s>", "▁c", "▁d", "</s>"]]
    rows = [tokenizer.convert_tokens_to_ids(tokens) for tokens in sources]
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    batch = collator([{"input_ids": row, "labels": row} for row in rows])
    model = small_model("bart", vocab_size=300)
    eal_loss(model, batch, tokenizer=tokenizer, eal=EalConfig(ratio=1.0, prefix_length=2))
    assert masked_tokens(tokenizer, batch, mixes[0][1]) == [
        [["▁b", "<unk>"], ["▁d"]],
        [["▁a", "▁b", "<unk>", "</s>"], ["▁c", "▁d", "</s>"]],
    ]


@pytest.mark.parametrize("owner", ["trainer", "collator"])
def test_the_trainer_finds_the_tokenizer(owner, mixes, tmp_path):
    tokenizer = nllb(legacy_behaviour=True)
    options = {"eal": ALL} | ({"processing_class": tokenizer} if owner == "trainer" else {})
    model = small_model("m2m_100", vocab_size=300)
    trainer = make_trainer(EalSeq2SeqTrainer, model, tmp_path, options)
    trainer.train_dataset = [tokenizer("a b", text_target="c")]
    if owner == "collator":
        trainer.data_collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    trainer.train()
    assert mixes[0][1]["source_mask"].tolist() == [[True, True, False, False]]


@pytest.mark.parametrize("side", ["right", "left"])
def test_each_example_may_have_a_mask_of_its_own(side, mixes, tmp_path):
    tokenizer = nllb()
    tokenizer.padding_side = side
    model, options = small_model("m2m_100", vocab_size=300), {"eal": ALL}
    removes = {"remove_unused_columns": side == "left"}
    trainer = make_trainer(EalSeq2SeqTrainer, model, tmp_path, options, **removes)
    trainer.data_collator, trainer.processing_class = (
        transformers.DataCollatorForSeq2Seq(tokenizer).__call__,
        tokenizer,
    )
    rows = [dict(tokenizer(text, text_target="c")) for text in ("a b c d", "c b", "a")]
    rows[0]["source_mask"], rows[1]["source_mask"] = [1, 0, 0, 0, 1, 1], [1, 0, 1, 1]
    trainer.train_dataset, batches = rows, []
    model.get_encoder().embed_tokens.register_forward_pre_hook(lambda _, ids: batches.append(*ids))
    trainer.train()
    mixed = batches[0][mixes[0][1]["source_mask"]].tolist()
    assert sorted(tokenizer.convert_ids_to_tokens(mixed)) == ["▁a", "▁b", "▁d"]
    assert trainer.evaluate(rows)["eval_loss"] > 0
    rows[1]["source_mask"] = [1]
    with pytest.raises(ValueError, match="one entry for each"):
        trainer.train()


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize(
    ("name", "codes", "tags"),
    [
        ("m2m100", ("fr", "cs"), ["__fr__", "__cs__"]),
        ("nllb", ("fra_Latn", "ces_Latn"), ["fra_Latn", "ces_Latn"]),
        ("mbart", ("fr_XX", "cs_CZ"), ["fr_XX", "cs_CZ"]),
        ("mbart-50", ("fr_XX", "cs_CZ"), ["fr_XX", "cs_CZ"]),
        ("plbart", ("java", "__python__"), ["__java__", "__python__"]),
    ],
)
def test_only_a_tokenizers_language_codes_become_tags(name, codes, tags, files):
    plbart = name == "plbart"
    tokenizer = transformers.PLBartTokenizer(files[0]) if plbart else TOKENIZERS[name][1](*files)
    for wrong in (None, "", "a", "▁a", "</s>", "<unk>", "<mask>", "xx_XX", "english"):
        for pair in (wrong, codes[1]), (codes[0], wrong):
            with pytest.raises(ValueError, match=r"one of this tokenizer's \d+ language codes"):
                set_languages(tokenizer, *pair)
    assert set_languages(tokenizer, *codes) == ""
    row = tokenizer("", text_target="")
    for ids, tag in zip((row.input_ids, row.labels), tags, strict=True):
        assert {*ids} == {tokenizer.convert_tokens_to_ids(tag), tokenizer.eos_token_id}
        assert tokenizer.unk_token_id not in ids


@pytest.mark.parametrize(("wrong", "right"), [("en", "eng_Latn"), ("de_DE", "deu_Latn")])
def test_a_wrong_code_is_answered_with_the_nearest_ones(wrong, right):
    with pytest.raises(ValueError, match=f"'{wrong}' is not .* such as {right}, "):
        set_languages(nllb(), wrong, "fra_Latn")


def test_a_language_that_was_added_to_nllb_is_one_of_its_codes():
    tokenizer = nllb()
    tokenizer.add_tokens(["tyv_Cyrl"])
    set_languages(tokenizer, "tyv_Cyrl", "rus_Cyrl")
    assert tokenizer.convert_ids_to_tokens(tokenizer("a").input_ids)[0] == "tyv_Cyrl"


@pytest.mark.filterwarnings("ignore:Recommended")
def test_a_tag_that_starts_the_source_is_returned_and_other_models_need_none(files):
    marian = TOKENIZERS["marian"][1](*files)
    assert set_languages(marian, None, "deu") == ">>deu<<"
    with pytest.raises(ValueError, match=r"'de' is not .* such as deu\."):
        set_languages(marian, "en", "de")
    untagged = transformers.TokenizersBackend(tokenizer_object=nllb().backend_tokenizer)
    untagged.add_tokens(["<2mass>"])  # as in Gemma's vocabulary
    assert set_languages(untagged, "en", "de") == set_languages(untagged, None, None) == ""


@pytest.mark.parametrize("side", ["src_lang", "tgt_lang"])
@pytest.mark.parametrize("code", ["a", "en_XX"])
def test_a_tokenizer_with_a_subword_or_unk_for_its_tag_is_refused(side, code):
    tokenizer = nllb()
    setattr(tokenizer, side, code)
    batch = tokenizer(["a b"], text_target=["c"], return_tensors="pt")
    with pytest.raises(ValueError, match=f"'{code}' is not one of this tokenizer's"):
        eal_loss(small_model("m2m_100", vocab_size=300), batch, tokenizer=tokenizer)


@pytest.mark.parametrize("subword", ["en_US", "__doc__", "get_Item"])
def test_a_subword_that_only_looks_like_a_tag_is_mixed(subword, mixes):
    tokenizer = transformers.MBartTokenizer(vocab=[*UNIGRAM, (subword, -1.0)], **LANGUAGES)
    batch = tokenizer([f"a{subword}"], text_target=["b"], return_tensors="pt")
    eal_loss(small_model("mbart", vocab_size=300), batch, tokenizer=tokenizer, eal=ALL)
    assert masked_tokens(tokenizer, batch, mixes[0][1])[0] == [["▁a", subword]]
