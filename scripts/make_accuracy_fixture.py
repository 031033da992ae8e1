"""Writes what lm-evaluation-harness makes of SmolLM2 on the first of the project's questions."""

import json

from accuracy_benchmark import QUIZ, theirs, write_questions
from gguf_benchmark import SMOLLM2
from harness import OUT, ROOT

OUT.mkdir(exist_ok=True)
questions = write_questions(24, QUIZ)
shots = [json.loads(line) for line in (OUT / "shots.jsonl").read_text().splitlines()]
cases = []
for count, chat in (0, False), (3, False), (2, True):
    harness = theirs(repr(SMOLLM2), count, chat)
    scores = [[round(score, 4) for score in own] for own in harness["scores"]]
    cases.append({"shots": count, "chat": chat, "figures": harness["figures"], "scores": scores})
fixture = {"questions": questions, "shots": shots, "cases": cases}
(ROOT / "tests/fixtures/llm/harness.json").write_text(json.dumps(fixture) + "\n")
