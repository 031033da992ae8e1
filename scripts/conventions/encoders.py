"""A small seeded BERT under each pooling and setting of sentence-transformers."""

import csv
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from cases import Case
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    Transformer,
)

WORDS = ["a", "the", "red", "blue", "fox", "owl", "hen", "runs", "sings", "sleeps", "find", ":"]
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
WIDTH = 8


class Tokens(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, types: Any) -> Any:
        return self.model(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]


def write_model(home: Path, folder: Path) -> None:
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    vocabulary = {word: index for index, word in enumerate(special + WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = dict(zip(("pad_token", "unk_token", "cls_token", "sep_token"), special, strict=True))
    transformers.TokenizersBackend(tokenizer_object=tokenizer, **names).save_pretrained(home)
    # A length that was left in this file counts for nothing.
    stale = json.loads((home / "tokenizer.json").read_text())
    stale["truncation"] = {
        "direction": "Right",
        "max_length": 5,
        "strategy": "LongestFirst",
        "stride": 0,
    }
    (folder / "tokenizer.json").write_text(json.dumps(stale))

    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "max_position_embeddings": 16}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        num_hidden_layers=1,
        num_attention_heads=1,
        initializer_range=0.5,
        attn_implementation="eager",
        **sizes,
    )
    model = transformers.BertModel(config).eval()
    # Otherwise every token's vector has one length, and similarities cannot be told apart.
    torch.nn.init.normal_(model.encoder.layer[0].output.LayerNorm.weight)
    model.save_pretrained(home)
    ones = torch.ones(1, 7, dtype=torch.int64)
    torch.onnx.export(
        Tokens(model).eval(),
        (ones, ones.clone(), ones.clone()),
        folder / "encoder.onnx",
        input_names=INPUTS,
        output_names=["last_hidden_state"],
        dynamic_axes={name: {1: "tokens"} for name in [*INPUTS, "last_hidden_state"]},
        dynamo=False,
    )


def write_pairs(folder: Path) -> list[list[str]]:
    rng = np.random.default_rng(0)
    words = [*WORDS, "Red", "OWL"]
    pairs = [[" ".join(rng.choice(words, rng.integers(2, 20))) for _ in "ab"] for _ in range(8)]
    with open(folder / "pairs.csv", "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([["first", "second"], *pairs])
    return pairs


def models(home: Path) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each model, and the keys that are written into its files after it is saved."""

    def model(*modules: Any, **options: Any) -> Any:
        return SentenceTransformer(modules=[Transformer(str(home)), *modules], **options)

    mean = Pooling(WIDTH)
    prompted = {"prompts": {"query": "find the : "}, "default_prompt_name": "query"}
    for mode in Pooling.POOLING_MODES:
        yield mode, model(Pooling(WIDTH, mode)), {}
        yield f"{mode}, without its prompt", model(Pooling(WIDTH, mode, False), **prompted), {}
    yield "max and cls", model(Pooling(WIDTH, ("max", "cls"))), {}
    yield "a prompt", model(mean, **prompted), {}
    for similarity in ("dot", "euclidean", "manhattan"):
        yield similarity, model(mean, similarity_fn_name=similarity), {}
    yield "normalised dot", model(mean, Normalize(), similarity_fn_name="dot"), {}
    yield "dense", model(mean, Dense(WIDTH, 4)), {}
    switches = {f"pooling_mode_{mode}": True for mode in ("mean_tokens", "cls_token")}
    edits: dict[str, dict[str, Any]] = {
        "older switches": {"1_Pooling/config.json": switches | {"pooling_mode": None}},
        "max_seq_length": {"sentence_bert_config.json": {"max_seq_length": 9}},
        "do_lower_case": {"sentence_bert_config.json": {"do_lower_case": True}},
        "truncate_dim": {"config_sentence_transformers.json": {"truncate_dim": 3}},
        "truncation_side": {"tokenizer_config.json": {"truncation_side": "left"}},
    }
    for name, edit in edits.items():
        yield name, model(mean), edit


def of_sentence_transformers(folder: Path) -> Iterator[Case]:
    pairs = write_pairs(folder)
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch) / "bert"
        write_model(home, folder)
        for number, (subject, model, edits) in enumerate(models(home)):
            saved = Path(scratch) / str(number)
            model.save(str(saved), create_model_card=False)
            for name, edit in edits.items():
                edited = json.loads((saved / name).read_text()) | edit
                kept = {key: value for key, value in edited.items() if value is not None}
                (saved / name).write_text(json.dumps(kept))
            case = Case("encoder", subject, "default")
            for path in sorted(set(saved.glob("**/*.json")) - {saved / "tokenizer.json"}):
                case.files[str(path.relative_to(saved))] = json.loads(path.read_text())
            if subject != "dense":
                model = SentenceTransformer(str(saved))
                sides = [
                    model.encode(list(side), batch_size=1) for side in zip(*pairs, strict=True)
                ]
                case.arrays["vectors"] = np.stack(sides, 1)
                case.arrays["similarities"] = model.similarity_pairwise(*sides).numpy()
            yield case
