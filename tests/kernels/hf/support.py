"""Very small Hugging Face models, with batches for them."""

import torch
import transformers

PAD, BOS, EOS, VOCABULARY = 1, 0, 2, 40
FAMILIES = ["marian", "pegasus", "bart", "mbart", "m2m_100", "t5"]
ALL_FAMILIES = [*FAMILIES, "plbart", "mt5", "umt5", "longt5"]
# Plain gradient descent at rate 1, so that the weights change by their gradient.
ONE_UPDATE = {"max_steps": 1, "per_device_train_batch_size": 8, "optim": "sgd"}
ONE_UPDATE |= {"learning_rate": 1.0, "lr_scheduler_type": "constant", "max_grad_norm": 0.0}
ONE_UPDATE |= {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "logging_steps": 1}


def small_model(family, **changes):
    """A model of three decoder layers, with no dropout and no zero bias."""
    if family.endswith("t5"):
        shape = {"d_kv": 6, "d_ff": 16, "num_layers": 3, "num_heads": 2}
        shape["dropout_rate"] = 0.0
    else:
        sizes = {"attention_heads": 2, "ffn_dim": 16, "layerdrop": 0.0}
        shape = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()}
        shape |= {"encoder_layers": 1, "decoder_layers": 3, "dropout": 0.0, "init_std": 0.2}
        shape |= {"attention_dropout": 0.0, "scale_embedding": True, "max_position_embeddings": 32}
    special_ids = {"pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
    special_ids["decoder_start_token_id"] = EOS
    settings = {"vocab_size": VOCABULARY, "d_model": 16} | special_ids | shape | changes
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(
        transformers.AutoConfig.for_model(family, **settings), attn_implementation="eager"
    )
    for name, parameter in model.named_parameters():
        if name.endswith(".bias"):
            torch.nn.init.normal_(parameter, std=0.2)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_()
    return model.train()


def pairs(count):
    """Sentences of unequal lengths, so that a mean over batches is not the mean over tokens."""
    generator = torch.Generator().manual_seed(0)

    def sentence(length):
        return [*torch.randint(4, VOCABULARY, (length,), generator=generator).tolist(), EOS]

    return [{"input_ids": sentence(3 + n % 3), "labels": sentence(1 + n % 7)} for n in range(count)]


def collate(rows, side="right"):
    def padded(name, value, side):
        sentences = [torch.tensor(row[name]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(sentences, True, value, side)

    ids, labels = padded("input_ids", PAD, side), padded("labels", -100, "right")
    return {"input_ids": ids, "attention_mask": (ids != PAD).long(), "labels": labels}


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def gradient(model, loss):
    model.zero_grad()
    loss.backward()
    return flat(torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters())


def make_trainer(kind, model, folder, options=None, **arguments):
    """By default one update, on 8 pairs."""
    settings = transformers.Seq2SeqTrainingArguments(folder, **ONE_UPDATE | arguments)
    return kind(model, settings, collate, pairs(8), pairs(4), **options or {})


def change_from_training(trainer):
    before = flat(trainer.model.parameters())
    trainer.train()
    return before - flat(trainer.model.parameters())
