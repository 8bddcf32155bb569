"""A template that all examples share is never mixed, in either kind of model."""

import random

import pytest
import torch

from eal_kernels.hf import EalConfig, EalSeq2SeqTrainer, eal_loss
from tests.kernels.hf.language_models import example, language_model, mixed_pairs, pad
from tests.kernels.hf.support import EOS, collate, make_trainer, small_model

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:this model has no dropout")
ALL = EalConfig(ratio=1.0)


def sources(model, call):
    return [source for source, _ in mixed_pairs(model, call)]


def t5_rows(texts):
    return [{"input_ids": [4, 5, 6, *text, EOS], "labels": [9, EOS]} for text in texts]


@pytest.mark.parametrize("side", ["left", "right"])
def test_t5s_task_prefix_is_not_mixed(side, mixes):
    model, texts = small_model("t5"), [[10, 11, 5], [12]]
    eal_loss(model, collate(t5_rows(texts), side), eal=ALL)
    assert sources(model, mixes[0]) == texts


@pytest.mark.parametrize("seed", range(5))
def test_a_template_before_within_and_after_the_text_is_found_exactly(seed, mixes):
    draw, model = random.Random(seed), language_model("llama")
    before, within, after = (draw.choices(range(3, 8), k=draw.randint(n, 4)) for n in (1, 2, 1))
    texts = [[draw.choices(range(8, 40), k=draw.randint(1, 4)) for _ in "ab"] for _ in range(8)]
    rows = [example([*a, *within, *b], [9], before, after) for a, b in texts]
    eal_loss(model, pad(rows, draw.choice(["left", "right"])), eal=ALL)
    assert sources(model, mixes[0]) == [a + b for a, b in texts]


def test_a_few_truncated_or_unusual_prompts_do_not_hide_the_template(mixes):
    model, texts = language_model("llama"), [[word] for word in range(10, 16)]
    odd = [example([20], [9], before=[]), example([21], [9], before=[7, 3])]
    eal_loss(model, pad([example(text, [9]) for text in texts] + odd), eal=ALL)
    assert sources(model, mixes[0])[:6] == texts


def test_a_word_that_each_packed_row_has_somewhere_is_no_template(mixes):
    model = language_model("llama")
    texts = [[30, 31], [10], [11], [12], [30, 31, 13], [14], [15], [16]]
    rows = [example(text, [9]) for text in texts]
    joined = [
        {name: [n for row in part for n in row[name]] for name in rows[0]}
        for part in (rows[:3], rows[3:])
    ]
    eal_loss(model, pad(joined), eal=ALL)
    assert sources(model, mixes[0]) == texts


def test_single_examples_are_compared_with_the_ones_before_and_follow_a_new_template(mixes):
    model = language_model("llama")
    with pytest.warns(UserWarning, match="one example alone"):
        eal_loss(model, pad([example([10, 11], [9])]), eal=ALL)
    eal_loss(model, pad([example([12, 13], [9])]), eal=ALL)
    for word in range(20, 28):
        eal_loss(model, pad([example([word], [9], before=[7, 3], after=[7])]), eal=ALL)
    assert [sources(model, mixes[call]) for call in (0, 1, -1)] == [[[]], [[12, 13]], [[27]]]


def test_a_source_mask_takes_the_templates_place(mixes, recwarn):
    model, batch = language_model("llama"), pad([example([10, 11], [9])])
    mask = torch.tensor([[1, 0, 1, 0, 1, 0, 1, 1]])  # also on BOS and on the answer
    eal_loss(model, batch | {"source_mask": mask}, eal=ALL)
    assert sources(model, mixes[0]) == [[5, 11]]
    assert not [warning for warning in recwarn if warning.category is UserWarning]


def test_the_trainer_takes_the_template_from_its_dataset_and_not_from_a_batch(mixes, tmp_path):
    model, texts = small_model("t5"), [[10, 11], [10, 12], [13, 14]]
    arguments = {"per_device_train_batch_size": 1, "max_steps": 3, "learning_rate": 0.0}
    trainer = make_trainer(EalSeq2SeqTrainer, model, tmp_path, {"eal": ALL}, **arguments)
    trainer.train_dataset = t5_rows(texts)
    trainer.train()
    assert sorted(sources(model, call)[0] for call in mixes[1:]) == texts


def test_a_trainer_with_a_loader_of_its_own_finds_the_template_in_its_batches(mixes, tmp_path):
    class Loading(EalSeq2SeqTrainer):
        def get_train_dataloader(self):
            return torch.utils.data.DataLoader([collate(t5_rows([[10], [11]]))], batch_size=None)

    model = small_model("t5")
    trainer = make_trainer(Loading, model, tmp_path, {"eal": ALL}, learning_rate=0.0)
    trainer.train_dataset = ["not for the trainer's collator"]
    trainer.train()
    assert sources(model, mixes[1]) == [[10], [11]]


def test_a_stream_is_read_once_and_its_template_is_found_in_its_batches(mixes, tmp_path):
    class Stream(torch.utils.data.IterableDataset):
        rows = iter(t5_rows([[word] for word in range(10, 14)]))

        def __iter__(self):
            return self.rows

    model, arguments = small_model("t5"), {"per_device_train_batch_size": 2, "max_steps": 2}
    trainer = make_trainer(
        EalSeq2SeqTrainer, model, tmp_path, {"eal": ALL}, learning_rate=0.0, **arguments
    )
    trainer.train_dataset = Stream()
    trainer.train()
    assert [sources(model, call) for call in mixes[1:]] == [[[10], [11]], [[12], [13]]]
