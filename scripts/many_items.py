"""The benchmarks of `benchmark.py` that score a model on many small items."""

import json
import statistics
import time

from harness import OUT, light_peers, python
from many_pictures import run_spec

ROUNDS = 3

HEAD = """
task = "infer"
matrix.threads = [1]
models.m = { backend = "onnx", path = "m.onnx" }
"""

SESSION = """
import csv, json, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession('m.onnx', options)
"""

SAVE = """
import json, numpy as np, onnx
rng = np.random.default_rng(0)
def save(graph, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(value), name))
    onnx.save(model, 'm.onnx')
"""

MAKE_TABLE = """
w, v, x = rng.normal(size=(20, 64)), rng.normal(size=(64, 1)), rng.normal(size=(COUNT, 20))
graph = '{ h = MatMul(x, w) r = Relu(h) y = MatMul(r, v) }'
save('g (float[N, 20] x) => (float[N, 1] y) ' + graph, w=w, v=v)
rows = np.hstack([x, (x @ w).clip(0) @ v + rng.normal(size=(COUNT, 1))])
header = ','.join(f'f{n}' for n in range(20)) + ',y'
np.savetxt('t.csv', rows, '%.4f', ',', header=header, comments='')
"""

TABLE_LOOP = """
errors = []
rows = csv.reader(open('t.csv'))
next(rows)
for *features, truth in rows:
    answer = session.run(None, {'x': np.array([features], 'float32')})[0]
    errors.append(answer.item() - float(truth))
print('the loop: rmse', np.sqrt(np.mean(np.square(errors))))
"""

MAKE_SEARCH = """
graph = '{ e = Gather(table, input_ids) h = MatMul(e, w) last_hidden_state = Tanh(h) }'
graph = 'g (int64[N, T] input_ids) => (float[N, T, 64] last_hidden_state) ' + graph
save(graph, table=rng.normal(size=(5000, 64)), w=rng.normal(size=(64, 64)) / 8)
model = {'type': 'WordLevel', 'vocab': {f'w{n}': n for n in range(5000)}, 'unk_token': 'w0'}
json.dump({'model': model, 'pre_tokenizer': {'type': 'Whitespace'}}, open('tokenizer.json', 'w'))
texts = [[f'w{n}' for n in rng.integers(0, 5000, rng.integers(20, 80))] for _ in range(COUNT)]
for name, rows in ('corpus', texts), ('queries', [text[:12] for text in texts[:500]]):
    lines = (json.dumps({'_id': f'{name}{n}', 'text': ' '.join(own)}) for n, own in enumerate(rows))
    open(name + '.jsonl', 'w').write('\\n'.join(lines))
grades = ''.join(f'queries{n}\\tcorpus{n}\\t1\\n' for n in range(500))
open('qrels.tsv', 'w').write('query-id\\tcorpus-id\\tscore\\n' + grades)
"""

SEARCH_LOOP = """
import tokenizers
tokenizer = tokenizers.Tokenizer.from_file('tokenizer.json').compile()
def embed(path):
    vectors = []
    for line in open(path):
        ids = np.array([tokenizer.encode(json.loads(line)['text']).ids], 'int64')
        vector = session.run(None, {'input_ids': ids})[0][0].mean(0)
        vectors.append(vector / np.linalg.norm(vector))
    return np.array(vectors)
documents, gains = embed('corpus.jsonl'), []
for number, query in enumerate(embed('queries.jsonl')):
    scores = documents @ query
    rank = (scores > scores[number]).sum()
    gains.append((rank < 10) / np.log2(rank + 2))
print('the loop: ndcg10', np.mean(gains))
"""


def compare(name: str, count: int, make: str, keys: str, loop: str) -> None:
    folder = OUT / f"{name}-{count}"
    folder.mkdir(exist_ok=True)
    python(SAVE + make.replace("COUNT", str(count)), str(folder), light_peers())
    spec = folder / f"{name}.toml"
    spec.write_text(f"{HEAD}[inputs.x]\n{keys}")
    memory = run_spec(spec, is_watched=True).memory_bytes
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(run_spec(spec, is_watched=False).seconds)
        start = time.perf_counter()
        python(SESSION + loop, str(folder), light_peers())
        theirs.append(time.perf_counter() - start)
    quality = json.loads((OUT / f"{name}.json").read_text())["cells"][0]["quality"]
    print("runner:", {metric: own["value"] for metric, own in quality.items()})
    print(
        f"{count} {name}: {statistics.median(ours):.2f} s against "
        f"{statistics.median(theirs):.2f} s; {memory / 2**20:.0f} MiB in all processes",
        flush=True,
    )


def many_rows() -> None:
    """A regressor of 20 features."""
    for count in (10_000, 100_000):
        compare("rows", count, MAKE_TABLE, "table = 't.csv'\ntruth = 'y'", TABLE_LOOP)


def many_documents() -> None:
    """500 queries, and an encoder of one layer, 64 wide."""
    keys = "text = 'queries.jsonl'\ndocuments = 'corpus.jsonl'\ntruth = 'qrels.tsv'\n"
    keys += "tokenizer = 'tokenizer.json'\npooling = 'mean'"
    for count in (5_000, 50_000):
        compare("documents", count, MAKE_SEARCH, keys, SEARCH_LOOP)
