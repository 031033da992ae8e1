#!/usr/bin/env bash
# Installs a wheel into a fresh environment, outside the checkout, and uses it as the docs say.
#
#   pip wheel --no-deps --wheel-dir target/wheel . && scripts/test_wheel.sh target/wheel/*.whl
#
# It leaves the notebook's page in target/notebook.html.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
wheel=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH PYTHON RUNNER_PROGRAM
python3 -m venv venv
export PATH="$work/venv/bin:$PATH"
cp -r "$root/specs" "$root/golden" .

# Prints the guide's Nth block of Python.
block() {
  awk -v wanted="$1" '/^```/ { inside = /python/ && ++seen == wanted; next } inside' "$root/docs/guides/python.md"
}

pip install --quiet "$wheel" pytest
runner specs/convert.toml

block 1 > test_right.py
pytest --quiet test_right.py
block 1 | sed 's/x, x)/x, x) + 1/' > test_wrong.py
if pytest --quiet test_wrong.py > wrong.log; then echo "FAILED: a wrong function passed" && exit 1; fi
grep 'fail parity einsum' wrong.log

pip install --quiet nbconvert ipykernel pandas mlflow-skinny sqlalchemy alembic
python - << 'END'
import nbformat

cells = [
    "import numpy as np, pandas as pd\nfrom runner_bench import compare\n"
    "x = np.random.default_rng(0).random((500, 64))\n"
    "def loop(x): return np.array([row @ row for row in x])\n"
    "def einsum(x): return np.einsum('ij,ij->i', x, x)",
    "report = compare({'loop': loop, 'einsum': einsum}, inputs=x)\nreport.assert_passed()\nreport",
    "pd.DataFrame(report.records())",
    "wrong = compare({'loop': loop, 'norm': lambda x: einsum(x) ** 0.5}, inputs=x)\n"
    "assert wrong.verdict == 'fail'\nwrong",
]
notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
nbformat.write(notebook, "notebook.ipynb")
END
jupyter nbconvert --execute --to html --output-dir "$root/target" notebook.ipynb

export MLFLOW_TRACKING_URI=sqlite:///mlflow.db MLFLOW_DISABLE_TELEMETRY=true
block 2 | python -
python -c 'import mlflow; print(mlflow.search_runs()[["tags.id", "metrics.mean_ms", "metrics.top1"]])'
echo "ok: the wheel works"
