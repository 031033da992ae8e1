"""A worker on the Python helper, which does what its `options` say.

With `log`, each call adds a line of its name and its process id to that file.
"""

import fcntl
import itertools
import os
import time

import runner_worker


def state_of(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rsplit(") ", 1)[1][0]
    except OSError:
        return "gone"


def load(cell):
    options = cell.options
    calls = itertools.count(1)
    if "device" in options:
        device = os.open(options["device"], os.O_CREAT | os.O_WRONLY)
        try:
            fcntl.flock(device, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise runner_worker.Unavailable("the device is busy") from None
    with open("pids", "a") as file:
        file.write(f"{os.getpid()}\n")

    def call():
        number = next(calls)
        if "log" in options:
            with open("pids") as file:
                others = [state_of(pid) for pid in file.read().split() if int(pid) != os.getpid()]
            with open(options["log"], "a") as file:
                print(options["name"], os.getpid(), *others, file=file)
        if "crash_once" in options and number == 2 and not os.path.exists(options["crash_once"]):
            open(options["crash_once"], "w").close()
            os.abort()
        if number == options.get("hang_at"):
            open("hung", "w").close()
            time.sleep(300)
        time.sleep(options.get("ms", 0) / 1000)
        sum(range(options.get("spin", 0)))
        return [0.0] if options.get("flaky") and number % 2 else [1.0]

    return call


runner_worker.serve(load)
