"""An `infer` worker whose outputs follow a formula, for items that each hold one number.

`options.gives` is an expression for the outputs by name. In it, `n` is the item's number, and
`earlier` counts the model's earlier processes.
"""

import array
import json
import math
import sys
from pathlib import Path
from typing import Any

request = json.loads(sys.stdin.readline())


def send(event: str, **fields: Any) -> None:
    print(json.dumps({"event": event, **fields}), flush=True)


def one_hot(index: int) -> list[float]:
    return [float(index == other) for other in range(10)]


def tensor(name: str, values: list[float]) -> dict[str, Any]:
    shape = [1, len(values) // 4, 4] if name == "boxes" else [1, len(values)]
    written = ["NaN" if math.isnan(value) else value for value in values]
    return {"name": name, "dtype": "float64", "shape": shape, "values": written}


def outputs(item: dict[str, Any], earlier: int) -> list[dict[str, Any]]:
    [number] = array.array("f", Path(item["tensors"][0]["path"]).read_bytes())
    names = {"n": int(number), "earlier": earlier, "nan": math.nan, "one_hot": one_hot}
    given = eval(request["options"]["gives"], names)
    return [tensor(name, values) for name, values in given.items()]


if request["action"] == "describe":
    send("signature", inputs=[])
    sys.exit()

with open(request["options"]["log"], "a") as log:
    earlier = log.tell()
    log.write(".")
send("loaded", warnings=request["options"].get("warnings", []))
send("samples", samples_ms=[1] * request["timed"], load_ms=1, cpu_ms=1, peak_rss_bytes=1 << 20)
send("output", output={"items": [outputs(item, earlier) for item in request["data"]["items"]]})
