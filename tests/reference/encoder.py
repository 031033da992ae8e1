"""A tiny text encoder with its tokenizer, scored pairs for it, and what SciPy says of them."""

import csv
import json

import numpy as np
import onnx
from scipy import stats

WORDS = ["red", "green", "blue", "fox", "hen", "owl", "runs", "sleeps", "sings", "often"]
VOCABULARY = {word: id for id, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}

rng = np.random.default_rng(0)
table = rng.normal(size=(len(VOCABULARY), 16)).astype("float32")


def sentence():
    return " ".join(rng.choice(WORDS, rng.integers(2, 9)))


pairs = [(sentence(), sentence()) for _ in range(120)]
scores = [len(set(one.split()) & set(other.split())) for one, other in pairs]


def write():
    with open("pairs.csv", "w", newline="") as file:
        rows = [(*pair, score) for pair, score in zip(pairs, scores, strict=True)]
        csv.writer(file).writerows([("first", "second", "score"), *rows])
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "model": {"type": "WordLevel", "vocab": VOCABULARY, "unk_token": "[UNK]"},
    }
    with open("tokenizer.json", "w") as file:
        json.dump(tokenizer, file)
    write_model("open", "length")
    write_model("padded", 24)
    write_model("other-padding", 24, negated="[PAD]")
    write_model("other-owl", 24, negated="owl")


def write_model(name, length, negated=None):
    form = f"int64[batch, {length}]"
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]>
        g ({form} input_ids, {form} attention_mask, {form} token_type_ids)
        => (float[batch, {length}, 16] last_hidden_state) {{
            last_hidden_state = Gather(table, input_ids)
        }}"""
    )
    signs = np.float32([[-1 if word == negated else 1] for word in VOCABULARY])
    model.graph.initializer.append(onnx.numpy_helper.from_array(table * signs, "table"))
    onnx.save(model, f"{name}.onnx")


def spearman():
    def vector(text):
        mean = table[[VOCABULARY[word] for word in ["[CLS]", *text.split(), "[SEP]"]]].mean(0)
        return mean / np.linalg.norm(mean)

    return stats.spearmanr([vector(one) @ vector(other) for one, other in pairs], scores).statistic
