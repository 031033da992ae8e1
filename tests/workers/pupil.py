"""A `generate` worker that looks its answers up, and notes each prompt in `asked.jsonl`.

`options.answers` is an expression for the output, in which `prompt` is the prompt, `n` its last
number, and `known` the content of `files.known`. With `options.likes`, an expression in `token`,
it can score: its tokens are bytes. With `options.opening`, its chat template ends with that.
"""

import json
import re

import runner_worker


class Pupil:
    def __init__(self, cell):
        self.cell = cell
        self.known = {}
        if "known" in cell.files:
            with open(cell.files["known"], encoding="utf-8") as file:
                self.known = json.load(file)
        if "opening" in cell.options:
            self.render = lambda chat: chat[-1]["content"] + cell.options["opening"]
        if "likes" in cell.options:
            self.tokenize = lambda text: list(text.encode())
            self.score = lambda _, tokens: [
                float(eval(cell.options["likes"], {"token": token})) for token in tokens
            ]

    def call(self):
        prompt = self.cell.messages() or self.cell.prompt()
        with open("asked.jsonl", "a") as log:
            print(json.dumps([prompt, self.cell.seed]), file=log)
        numbers = re.findall(r"\d+", str(prompt))
        names = {"prompt": prompt, "n": int(numbers[-1]) if numbers else 0, "known": self.known}
        return eval(self.cell.options["answers"], names)


runner_worker.serve(Pupil)
