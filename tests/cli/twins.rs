//! Two small ONNX models that differ in one respect, and what parity, quality and `explain` say.

use crate::support::{Project, has, list};

/// The graphs are in ONNX's text syntax, and `files` is Python that writes the input.
fn twins(graphs: [&str; 2], input: &str, files: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'infer'
run = {{ processes = 1, timed = 1, warmup = 0 }}
models.a = {{ backend = 'onnx', path = 'a.onnx' }}
models.b = {{ backend = 'onnx', path = 'b.onnx' }}
parity = [{{ reference = 'a', candidate = 'b' }}]
[inputs.x]
{input}"
    ));
    let [a, b] = graphs;
    project.python(&format!(
        "import models
def save(path, values):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    np.save(path, np.float32(values))
weights = {{}}
{files}
models.save('a.onnx', {a:?}, weights)
models.save('b.onnx', {b:?}, weights)"
    ));
    project
}

#[test]
fn arrays_and_items_go_by_the_references_order_of_inputs() {
    let reference = "g (float[2] x, float[2] y) => (float[2] z) { z = Sub(x, y) }";
    let files = "np.savez('in.npz', np.float32([1, 2]), np.float32([7, 5]))
for name, number in [('x/x0', 1), ('x/x1', 2), ('y/y0', 4), ('y/y1', 8)]: save(name, [number, 0])";
    for input in ["npy = 'in.npz'", "npy = { x = 'x', y = 'y' }"] {
        for (operands, code) in [("x, y", 0), ("y, x", 1)] {
            let reordered =
                format!("g (float[2] y, float[2] x) => (float[2] z) {{ z = Sub({operands}) }}");

            twins([reference, &reordered], input, files).run("", code);
        }
    }
}

#[test]
fn an_item_that_is_empty_on_both_sides_agrees_unless_all_are() {
    let graph = "g (float[2] x) => (int64[1, n] places) { places = NonZero(x) }";
    for (second, code) in [("[1, 0]", 0), ("[0, 0]", 1)] {
        let files = format!("save('x/0', [0, 0]); save('x/1', {second})");

        twins([graph; 2], "npy = 'x'", &files).run("", code);
    }
}

#[test]
fn numbered_folders_are_refused_until_labels_give_their_order() {
    let graph = "g (float[1, 11] x) => (float[1, 11] y) { y = Identity(x) }";
    for order in ["int", "str"] {
        let files = format!(
            "names = sorted(map(str, range(11)), key={order})\n\
             print(*names, sep='\\n', file=open('labels.txt', 'w'))\n\
             for at, name in enumerate(names): save(f'x/{{name}}/a', np.eye(11)[[at]])"
        );
        let project = twins([graph; 2], "npy = 'x'\ntruth = 'folders'", &files);

        project.runner("spec.toml").code(1).complains(&["ImageFolder", "set `labels`"]);
        let report = project.run("--set infer.labels=labels.txt", 0);
        assert_eq!(report["cells"][0]["quality"]["top1"]["value"], 1.0);
    }
}

#[test]
fn the_pooled_output_is_scored_wherever_it_stands_and_reading_stops_at_samples() {
    let graph = |outputs: &str| {
        format!(
            "g (int64[1, t] input_ids) => ({outputs}) {{
                states = Gather(table, input_ids)
                first = Gather<axis = 1>(states, zero)
            }}"
        )
    };
    let graphs =
        ["float[1, t, 8] states, float[1, 8] first", "float[1, 8] first, float[1, t, 8] states"];
    let input = "text = 'pairs.jsonl'\ncolumn = ['one', 'other']\ntruth = 'score'\npooling = 'mean'
samples = 40\ntokenizer = '${ROOT}/tests/fixtures/llm/tokenizer/tokenizer.json'";
    let files = "rng = np.random.default_rng(0)
weights = dict(table=rng.normal(size=(999, 8)).astype('f4'), zero=np.array(0))
words = lambda: ' '.join(rng.choice('the quick brown fox jumps over a lazy dog'.split(), 3))
rows = [dict(one=words(), other=words() if at % 5 else '', score=at) for at in range(90)]
open('pairs.jsonl', 'w').write(''.join(json.dumps(row) + '\\n' for row in rows) + '{broken')";
    let report = twins([&graph(graphs[0]), &graph(graphs[1])], input, files)
        .run("--set accept=['guessing']", 0);

    let [a, b] = [0, 1].map(|at| &report["cells"][at]["quality"]["spearman"]["value"]);
    assert!(a.is_number() && a == b, "{a} and {b}");
    assert_eq!(list(&report["cells"][0]["output"]["items"]).len(), 80);
}

#[test]
fn a_fault_in_a_last_layer_of_another_name_or_in_an_extra_one_is_not_put_on_the_others() {
    let graph = |output: &str, last: &str| {
        format!(
            "g (float[8] x) => (float[8] {output}) {{ h1 = Sin(x) h2 = Exp(h1) h3 = Cos(h2) {last} }}"
        )
    };
    let reference = graph("y", "y = Tanh(h3)");
    for (candidate, cause) in [
        (graph("z", "z = Neg(h3)"), "layer"),
        (graph("z", "y = Tanh(h3) z = Softmax(y)"), "unpaired"),
    ] {
        let project = twins([&reference, &candidate], "random = true", "");
        project.runner("explain spec.toml").code(0);
        let pair = &project.valid("reports/spec.explain.json", "explain")["pairs"][0];

        assert_eq!(pair["cause"], cause, "{}", pair["summary"]);
        assert_eq!(pair["blame"]["reference"] == "y", cause == "layer");
    }
}

#[test]
fn a_tensor_whose_size_depends_on_the_data_does_not_end_the_explanation() {
    let graph = |shift: f32| {
        format!(
            "g (float[3] x) => (float[1] most) {{
                shift = Constant<value_float = {shift:.1}>()
                half = Constant<value_float = 0.5>()
                shifted = Add(x, shift)
                is_kept = Greater(shifted, half)
                kept = Compress(shifted, is_kept)
                most = ReduceMax(kept)
            }}"
        )
    };
    let files = "save('x/0', [0.6, 0.6, 0.6]); save('x/1', [0.9, 0.45, 0])";
    let project = twins([&graph(0.0), &graph(0.1)], "npy = 'x'", files);

    has(&project.runner("explain spec.toml").code(0).stdout, &["The blame goes to shifted"]);
}
