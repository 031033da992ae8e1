"""The package as its users call it. `tests/cli/python_package.rs` runs this in an empty folder."""

import functools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from runner_bench import RunnerError, SpecError, compare, run

VERIFY = {"verify": True}
SCALE = 1


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scaled(x):
    return x * SCALE


def test_a_worker_sees_what_was_set_in_the_callers_module_and_nothing_is_left(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 2)

    report = compare({"a": lambda x: x + x, "b": scaled}, inputs=[1.5, 2], flags=VERIFY)

    assert report.verdict == "pass"
    assert os.listdir() == []


def test_only_a_pass_is_one():
    report = compare({"a": "numpy:exp"}, inputs=np.ones(2), flags=VERIFY)

    with pytest.raises(AssertionError, match="the verdict is `unchecked`"):
        report.assert_passed()
    with pytest.raises(TypeError):
        assert report


def test_every_item_is_compared_and_scored_in_its_order():
    items = [{"a": np.float32([n]), "b": np.float32([0])} for n in range(120)]
    models = {
        "right": lambda a, b: np.eye(3)[int(a[0] + b[0]) % 3][None],
        "once_wrong": lambda a, b: np.eye(3)[int(a[0]) % 3 if a[0] != 118 else 0][None],
    }

    report = compare(models, inputs=items, truth=np.arange(120) % 3, flags=VERIFY)

    assert report.verdict == "fail"
    assert [record["top1"] for record in report.records()] == [1, 119 / 120]


def test_texts_stay_text_and_records_are_flat():
    prompts = ["{{ x }} ${HOME}", 'a "b"\n']
    models = {"a": str.upper, "b": lambda prompt: prompt.upper()}

    report = compare(
        models,
        "generate",
        inputs={"mine": prompts},
        run={"processes": 2},
        flags={"set": {"description": "x = [1]"}, "threads": [1]},
    )

    assert report.json["cells"][0]["output"]["generated_text"] == "{{ X }} ${HOME}"
    assert report.json["spec"]["description"] == "x = [1]"
    records = report.records()
    assert [record["id"] for record in records] == ["a/mine/threads=1", "b/mine/threads=1"]
    assert records[1]["speedup"] == report.json["comparisons"][0]["speedup"]
    assert not any(isinstance(value, (list, dict)) for value in records[1].values())
    assert "| Model" in report._repr_markdown_()


def test_a_dicts_paths_start_from_the_working_folder_and_out_keeps_the_report(capsys):
    Path("c.txt").write_text("abc\n")
    Path("mine.py").write_text("def f(texts): return [[1, 2] for _ in texts]")
    spec = {
        "task": "tokenize",
        "models": {"m": {"backend": "worker", "function": "mine:f"}},
        "inputs": {"c": {"corpus": Path("c.txt")}},
    }

    report = run(spec, verify=True, out="kept")

    assert json.loads(Path("kept/runner.json").read_text()) == report.json
    assert "[1/1] m/c/threads=1" in capsys.readouterr().err


def test_errors_say_why():
    with pytest.raises(SpecError, match="(?s)warmpu.*`warmup`"):
        compare({"a": abs}, inputs=[1], run={"warmpu": 1})
    with pytest.raises(SpecError, match="--verfy"):
        run("spec.toml", verfy=True)
    with pytest.raises(RunnerError, match="absent.npy"):
        compare({"a": abs}, inputs={"x": {"npy": "absent.npy"}})
    with pytest.raises(SpecError, match="has 1 items, and `truth` has 2"):
        compare({"a": abs}, inputs=np.ones((2, 3)), truth=[0, 1])
    lock = threading.Lock()
    with pytest.raises(SpecError, match="`a` cannot be sent to a worker.*lock"):
        compare({"a": lambda x: lock and x}, inputs=[1])


def test_an_interrupt_of_python_alone_stops_the_workers():
    script = """
import os, time, runner_bench
def hang(x):
    with open('pid.new', 'w') as file: file.write(str(os.getpid()))
    os.rename('pid.new', 'pid')
    time.sleep(600)
runner_bench.compare({'a': hang}, inputs=[1])
"""
    default = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    python = subprocess.Popen([sys.executable, "-c", default + script], stderr=subprocess.PIPE)
    while not os.path.exists("pid"):
        assert python.poll() is None
        time.sleep(0.05)

    python.send_signal(signal.SIGINT)

    assert b"KeyboardInterrupt" in python.communicate(timeout=120)[1]
    assert not os.path.exists(f"/proc/{Path('pid').read_text()}")
    assert os.listdir() == ["pid"]


def verdict(a, b, task="infer", **keys):
    return compare({"a": a, "b": b}, task, flags=VERIFY, **keys).verdict


def test_a_functions_own_settings_are_never_replaced():
    def answer(prompt, temperature=0.0):
        return f"{prompt} {temperature}"

    warm = functools.partial(answer, temperature=0.9)

    assert verdict(answer, warm, "generate", inputs="a") == "fail"
    written = {"generate": {"temperature": 0.9}, "inputs": "a"}
    assert "a 0.9" in compare({"a": answer}, "generate", flags=VERIFY, **written).text
    assert "`temperature` bound" in compare({"a": warm}, "generate", **written).text


def test_no_part_of_a_users_module_is_read_again_from_its_file(monkeypatch):
    Path("mine.py").write_text(
        "import functools\nK = 2\n"
        "@functools.cache\ndef k(n=1): return k(0) if n else K\n"
        "def cached(x): return x * k()\n"
        "def late(x):\n    import mine\n    return x * mine.K\n"
    )
    monkeypatch.syspath_prepend(os.getcwd())
    import mine

    mine.K = 3

    assert verdict(mine.cached, lambda x: x * 3, inputs=[1.0]) == "pass"
    assert "imports your module `mine`" in compare({"a": mine.late}, inputs=[1.0]).text


def test_data_arrives_under_its_name_and_whole_or_is_refused():
    x = np.arange(4.0)
    masked = np.ma.masked_less(x, 2)

    assert verdict(lambda x=0, y=0: x + y, lambda x=0, y=0: x - y, inputs=[{"y": x}]) == "fail"
    assert "has a mask" in compare({"a": lambda _: masked}, inputs=x, flags=VERIFY).text
    for task, inputs, cause in [
        ("infer", {"x": x, "y": x}, "separate workloads"),
        ("infer", masked, "mask would be lost"),
        ("tokenize", ["a", ""], "empty text"),
    ]:
        with pytest.raises(SpecError, match=cause):
            compare({"a": lambda x, y=0: x}, task, inputs=inputs)


def test_a_model_that_is_always_wrong_has_no_perfect_score():
    items = [np.array([n % 3]) for n in range(12)]
    models = {"a": lambda x: x + 1}

    numbers = compare(models, inputs=items, truth=np.arange(12.0) % 3, flags=VERIFY)
    classes = compare(models, inputs=items, truth=np.arange(12) % 3, flags=VERIFY)

    assert numbers.records()[0]["mae"] == 1
    assert classes.verdict == "fail", classes.text
