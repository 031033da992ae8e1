"""Data for each kind of `answerer.py`, and its figures by scikit-learn, jiwer, pytrec_eval and NumPy."""

import csv
import json
import os
import sys
import wave

import numpy as np
from PIL import Image

sys.path.append(os.path.dirname(__file__) + "/../workers")
from answerer import VECTORS, answer


def save_rows(path, names, rows, delimiter=","):
    with open(path, "w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([names, *rows])


def save_lines(path, rows):
    with open(path, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def table(kind, rng, rows=600):
    from scipy.special import softmax
    from sklearn import metrics

    x = rng.normal(size=(rows, 4)).astype("f4")
    given, noise = answer(kind, x).astype("f8"), rng.normal(size=(rows, 3)) / 3
    truth = (given + noise).argmax(1) if kind == "classes" else given[:, 0] + noise[:, 0]
    truth = (truth > 0).astype(int) if kind == "binary" else truth
    groups = np.where(x[:, 3] > 1.3, "rare", "usual")
    save_rows("t.csv", [*"abcd", "group", "y"], zip(*x.T, groups, truth, strict=True))

    def figures(truth, given):
        if kind == "numbers":
            return {
                "rmse": metrics.root_mean_squared_error(truth, given),
                "mae": metrics.mean_absolute_error(truth, given),
                "own": np.abs(truth - given[:, 0]).clip(0, 1).mean(),
            }
        best = given.argmax(1) if kind == "classes" else given[:, 0] > 0
        chances = softmax(given, 1) if kind == "classes" else given[:, 0]
        return {
            "top1": metrics.accuracy_score(truth, best),
            "f1": metrics.f1_score(truth, best, average="macro"),
            "auc": metrics.roc_auc_score(truth, chances, multi_class="ovr"),
        }

    with open("own.py", "w") as file:
        file.write("def own(output, truth):\n    return min(1, abs(output['output_0'] - truth))\n")
    return figures(truth, given) | {
        "rare": figures(truth[groups == "rare"], given[groups == "rare"])
    }


def speech(_, rng):
    import jiwer

    os.makedirs("clips")
    words = ["Go", "stop,", "left", "right", "über", "it's", "nine", "five."]
    said = [" ".join(rng.choice(words, rng.integers(3, 12))) for _ in range(150)]
    heard = [text.replace("left ", "", 1).replace("nine", "mine  too") for text in said]
    for number, text in enumerate(heard):
        with wave.open(f"clips/{number}.wav", "wb") as file:
            file.setparams((2, 2, 8000, 0, "NONE", ""))
            file.writeframes(np.int16([[ord(mark) - 9, ord(mark) + 9] for mark in text]).tobytes())
    said = [text.replace("Go", "go!") for text in said]
    save_rows("t.csv", ["file", "transcript"], ((f"{at}.wav", own) for at, own in enumerate(said)))
    tidy = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])
    return {
        "wer": jiwer.wer(said, heard),
        "cer": jiwer.cer(said, heard),
        "normalised": jiwer.wer(tidy(said), tidy(heard)),
    }


def masks(kind, rng):
    confusion = np.zeros((3, 3))
    os.makedirs("pictures")
    os.makedirs("masks")
    for number in range(150):
        picture = Image.fromarray(rng.integers(0, 256, (3, 3, 3), "u1")).resize((14, 10))
        picture.save(f"pictures/{number}.bmp")
        truth = np.asarray(picture).argmax(-1).astype("u1")
        truth[0] = 255
        mask = Image.fromarray(truth)
        if number % 2:
            mask.putpalette(rng.integers(0, 256, 768).tolist())
        mask.save(f"masks/{number}.{'png' if number % 3 else 'bmp'}")
        logits = answer(kind, np.asarray(picture)[None])[0].transpose(2, 0, 1)
        large = [Image.fromarray(own.copy()).resize((14, 10), Image.BILINEAR) for own in logits]
        np.add.at(confusion, (truth[1:], np.argmax(large, 0)[1:]), 1)
    both = confusion.diagonal()
    return {
        "miou": np.mean(both / (confusion.sum(0) + confusion.sum(1) - both)),
        "pixel_accuracy": both.sum() / confusion.sum(),
    }


def search(kind, rng):
    import pytrec_eval

    vocabulary = {f"w{number}": number for number in range(200)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"}
    save_lines("tokenizer.json", [{"model": model, "pre_tokenizer": {"type": "Whitespace"}}])
    documents = {f"d{number}": rng.choice(200, 6, replace=False) for number in range(150)}
    # These two tie for every query.
    documents["d9"] = documents["d10"]
    queries = {f"q{number}": documents[f"d{number}"][:3] for number in range(120)}
    qrels = {f"q{n}": {f"d{n}": 2, f"d{n + 7}": int(n % 4 == 0)} for n in range(110)}

    def text(ids):
        return " ".join(f"w{number}" for number in ids)

    def likeness(query, document):
        if kind == "pairs":
            return float(answer(kind, np.concatenate([query, document])[None])[0, 0])
        one, other = VECTORS[query].mean(0), VECTORS[document].mean(0)
        return float(one @ other / np.linalg.norm(one) / np.linalg.norm(other))

    rows = (
        {"_id": d, "title": text(ids[:2]), "text": text(ids[2:])} for d, ids in documents.items()
    )
    save_lines("corpus.jsonl", rows)
    save_lines("queries.jsonl", ({"_id": q, "text": text(ids)} for q, ids in queries.items()))
    rows = [(q, d, grade) for q, grades in qrels.items() for d, grade in grades.items()]
    save_rows("qrels.tsv", ["query-id", "corpus-id", "score"], rows, "\t")
    run = {q: {d: likeness(queries[q], ids) for d, ids in documents.items()} for q in qrels}
    if kind == "pairs":
        # Among a reranker's pairs, a tie counts against the model.
        del qrels["q9"]
        near = {q: [f"d{int(q[1:]) + step}" for step in range(12)] for q in qrels}
        rows = [(q, d, qrels[q].get(d, 0)) for q in qrels for d in near[q]]
        pairs = [(text(queries[q]), text(documents[d]), grade) for q, d, grade in rows]
        save_rows("t.csv", ["query", "text", "grade"], pairs)
        run = {q: {d: run[q][d] - qrels[q].get(d, 0) / 9 for d in near[q]} for q in qrels}
    each = (
        pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10", "recip_rank"}).evaluate(run).values()
    )
    return {
        "ndcg10": np.mean([own["ndcg_cut_10"] for own in each]),
        "mrr10": np.mean([own["recip_rank"] * (own["recip_rank"] >= 0.1) for own in each]),
    }


def write(kind, **keys):
    """Writes the kind's data, and prints the sound model's figures."""
    writers = {"speech": speech, "masks": masks, "search": search, "pairs": search}
    print(json.dumps(writers.get(kind, table)(kind, np.random.default_rng(26), **keys)))
