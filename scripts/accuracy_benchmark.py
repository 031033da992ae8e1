"""The benchmarks of `benchmark.py` that score SmolLM2 on questions, beside lm-evaluation-harness.

`$QUESTIONS` says how many to take without shots, and how many with three: by default "1000,1000".
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

from gguf_benchmark import SMOLLM2, gguf_file
from harness import OUT, ROOT, packages, python, run
from many_pictures import run_spec

ARC = ROOT.parent / "shared/data/text/arc-easy-1000.jsonl"
QUIZ = ROOT / "specs/assets/quiz.jsonl"
THREADS = 2
# Two choices that are nearer than this many nats may swap by rounding.
NEAR_TIE = 1e-3

SPEC = """
task = "generate"
matrix.threads = [{threads}]
models.m = {{ backend = "candle", path = "{path}" }}
[inputs.arc]
prompts = "questions.jsonl"
template = "{{{{ query }}}}\\nAnswer:"
choices = "choices"
truth = "gold"
shots = {shots}
shots_from = "shots.jsonl"
max_new_tokens = 1
"""

# Only the time inside `loglikelihood` counts: not its imports, its loading or its statistics.
HARNESS = """
import json, time, datasets, lm_eval, pyarrow, torch
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM
torch.set_num_threads({threads})
def read(name):
    rows = [json.loads(line) for line in open(name + '.jsonl')]
    return datasets.Dataset(pyarrow.Table.from_pylist(rows), fingerprint=name)
task = ConfigurableTask(config=dict(
    task='arc', output_type='multiple_choice', test_split='questions', fewshot_split='shots',
    custom_dataset=lambda **_: {{name: read(name) for name in ('questions', 'shots')}},
    doc_to_text='{{{{query}}}}\\nAnswer:', doc_to_choice='choices', doc_to_target='gold',
    num_fewshot={shots}, fewshot_config=dict(sampler='first_n'),
    metric_list=[dict(metric=name, aggregation='mean', higher_is_better=True)
                 for name in ('acc', 'acc_norm')]))
class Timed(HFLM):
    def loglikelihood(self, requests):
        start = time.perf_counter()
        scores = super().loglikelihood(requests, disable_tqdm=True)
        self.seconds = time.perf_counter() - start
        return scores
model = Timed({source}, dtype='float32', device='cpu', batch_size=16)
result = lm_eval.evaluate(model, {{'arc': task}}, log_samples=True, bootstrap_iters=0,
    apply_chat_template={chat}, fewshot_as_multiturn={chat})
samples = sorted(result['samples']['arc'], key=lambda sample: sample['doc_id'])
scores = [[score for score, _ in sample['filtered_resps']] for sample in samples]
figures = [result['results']['arc'][name + ',none'] for name in ('acc', 'acc_norm')]
json.dump(dict(seconds=model.seconds, scores=scores, figures=figures), open('harness.json', 'w'))
"""


def write_questions(count: int, source: Path) -> list[Any]:
    """The shots are the project's own, so that every question can be scored."""
    rows = [json.loads(line) for line in source.read_text().splitlines()]
    if source == QUIZ:
        for row in rows:
            row.update(query=row["question"], gold=row["choices"].index(row["answer"]))
    rows = list(itertools.islice(itertools.cycle(rows), count))
    shots = [
        ("Which of these do plants need in order to make their own food?", "light from the sun"),
        ("A puddle disappears on a warm day. What has happened to the water?", "It evaporated."),
        ("Which force keeps the Moon in its orbit around the Earth?", "the pull of gravity"),
    ]
    solved = [{"query": f"Question: {q}", "choices": [a, "none"], "gold": 0} for q, a in shots]
    for name, own in ("questions", rows), ("shots", solved):
        (OUT / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))
    return rows


def ours(path: str | Path, shots: int) -> tuple[Any, float]:
    """The cell, and the time of the whole command."""
    spec = OUT / "accuracy.toml"
    spec.write_text(SPEC.format(threads=THREADS, path=path, shots=shots))
    start = time.perf_counter()
    cell = run(spec, {}, "--verify", show=False)["cells"][0]
    return cell, time.perf_counter() - start


def theirs(source: str, shots: int, chat: bool = False) -> Any:
    env = packages("python-harness", "lm-eval[hf]", "gguf")
    python(HARNESS.format(threads=THREADS, source=source, shots=shots, chat=chat), str(OUT), env)
    return json.loads((OUT / "harness.json").read_text())


def count_differences(cell: Any, rows: list[Any], harness: Any) -> tuple[int, int]:
    """The questions with another choice by either metric, and how many of them are near ties."""
    answers = cell["output"]["graded"]["answers"]
    different = ties = 0
    for at, (row, scores) in enumerate(zip(rows, harness["scores"], strict=True)):
        by_length = [own / len(text) for own, text in zip(scores, row["choices"], strict=True)]
        chosen = " ".join(str(own.index(max(own))) for own in (scores, by_length))
        if hashlib.sha256(chosen.encode()).hexdigest()[:4] != answers[4 * at : 4 * at + 4]:
            different += 1
            ties += any(max(own) - sorted(own)[-2] < NEAR_TIE for own in (scores, by_length))
    return different, ties


def compare(path: str | Path, source: str, shots: int, count: int) -> tuple[int, int]:
    if not ARC.exists():
        print("NOT RUN on ARC-Easy, which is not there; these are the project's own questions")
    rows = write_questions(count, ARC if ARC.exists() else QUIZ)
    harness = theirs(source, shots)
    cell, seconds = ours(path, shots)
    figures = [cell["quality"][name]["value"] for name in ("accuracy", "accuracy_norm")]
    different, ties = count_differences(cell, rows, harness)
    print(
        f"{Path(path).name}, {count} questions, {shots} shots: {seconds:.1f} s against "
        f"{harness['seconds']:.1f}, {harness['seconds'] / seconds:.2f}x; accuracy {figures} against "
        f"{harness['figures']}; {different} questions differ, {ties} of them near ties",
        flush=True,
    )
    return different, ties


def accuracy() -> None:
    counts = map(int, os.environ.get("QUESTIONS", "1000,1000").split(","))
    for shots, count in zip((0, 3), counts, strict=True):
        different, ties = compare(f"hf://{SMOLLM2}", repr(SMOLLM2), shots, count)
        if different > ties:
            raise SystemExit("the answers are not the harness's")


def accuracy_gguf() -> None:
    """The harness reads a GGUF file through `transformers`, which makes its weights float32."""
    file = gguf_file("smollm2", "Q8_0")
    source = f"{str(file.parent)!r}, gguf_file={file.name!r}, tokenizer={SMOLLM2!r}"
    compare(file, source, 0, 200)


def accuracy_memory() -> None:
    """On a tiny model, so that the questions can be many."""
    spec = OUT / "accuracy.toml"
    model = ROOT / "tests/fixtures/llm/llama-q8_0.gguf"
    brief = "run = { processes = 1, warmup = 0, timed = 1 }\n"
    spec.write_text(brief + SPEC.format(threads=1, path=model, shots=0))
    for count in (1_000, 30_000):
        write_questions(count, QUIZ)
        print(f"{count} questions: {run_spec(spec, is_watched=True).memory_bytes / 2**20:.0f} MiB")
