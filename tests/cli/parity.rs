//! `[[parity]]` on tensors.

use serde_json::{Value, json};

use crate::support::{Project, cell, has, list, text};

const PAIR: &str = "[run]\nprocesses = 1\ntimed = 1\n[[parity]]\nreference = 'a'\ncandidate = 'b'";

/// Compares two scripted models, given their `options`. Returns the message of the one check.
#[track_caller]
fn verdict(parity: &str, a: &str, b: &str, expected: &str) -> String {
    let project = Project::scripted(
        &format!("{PAIR}\n{parity}"),
        &[("a", &format!("options = {{ {a} }}")), ("b", &format!("options = {{ {b} }}"))],
    );
    let report = project.run("", if expected == "pass" { 0 } else { 1 });
    assert_eq!(report["checks"][0]["verdict"], expected, "{}", report["checks"]);
    text(&report["checks"][0]["message"])
}

#[track_caller]
fn values(tolerance: &str, a: &str, b: &str, expected: &str) -> String {
    verdict(
        &format!("tolerance = {{ {tolerance} }}"),
        &format!("values = {a}"),
        &format!("values = {b}"),
        expected,
    )
}

fn linear_pair(inputs: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'infer'\n{PAIR}\n[models.a]\nbackend = 'onnx'\npath = 'a.onnx'\n[models.b]\nbackend = 'onnx'\npath = 'b.onnx'\n[inputs.x]\n{inputs}"
    ));
    project.python("import models\nmodels.linear('a.onnx')\nmodels.linear('b.onnx', change=0.5)");
    project
}

#[test]
fn one_changed_weight_fails_and_the_failure_names_the_place_and_a_tolerance_that_passes() {
    let project = linear_pair("npy = 'x.npy'");
    project.python("np.save('x.npy', np.float32([[0, 1, 0], [0, 2, 0], [1, 0, 0]]))");

    let check = project.run("", 1)["checks"][0].clone();
    assert_eq!(
        [&check["expected"], &check["actual"], &check["details"]["index"]],
        [&json!(14.0), &json!(15.0), &json!([1, 2])]
    );
    has(
        &text(&check["message"]),
        &[
            "y: 2 of 12 elements",
            "at [1, 2]: expected 14, got 15",
            "atol = 0.987 would pass",
            "at [0, 2]: expected 7, got 7.5",
        ],
    );
    project.run("--set tolerance.atol=0.987", 0);
    project.run("--set tolerance.atol=0.985", 1);
    project.run("--set tolerance.atol=0.985 --set parity.0.tolerance.outputs.y.atol=1", 0);
    project
        .runner("spec.toml --set tolerance.atol=1 --set tolerance.outputs.why.atol=0")
        .code(1)
        .says(&["names why, which no model gives"]);
}

#[test]
fn the_bound_on_elements_is_inclusive_and_relative_to_the_reference() {
    values("atol = 0.5, rtol = 0.25", "[-4, 0]", "[-5.5, 0.5]", "pass");
    values("atol = 0.5, rtol = 0.25", "[-4, 0]", "[-5.51, 0]", "fail");
    values("atol = 0, rtol = 0.5", "[2]", "[1]", "pass");
    values("atol = 0, rtol = 0.5", "[1]", "[2]", "fail");
    values("", "[1000, 0]", "[1000.99, 0.00001]", "pass");
    values("", "[1000]", "[1001.01]", "fail");
    values("", "[0]", "[0.000011]", "fail");
    has(
        &values("atol = 0, rtol = 0", "[0.30000000000000004]", "[0.3]", "fail"),
        &["0.30000000000000004"],
    );
}

#[test]
fn nan_never_passes_and_only_equal_infinities_do() {
    for tolerance in ["atol = 1e30", "cosine = 0.1", "top_k = 1"] {
        values(tolerance, "[1, 'NaN', 5]", "[1, 'NaN', 5]", "fail");
        values(tolerance, "[1, 2, 5]", "[1, 'NaN', 5]", "fail");
        values(tolerance, "[1, '-Infinity', 5]", "[1, '-Infinity', 5]", "pass");
        values(tolerance, "[1, 'Infinity', 5]", "[1, '-Infinity', 5]", "fail");
    }
    has(&values("rtol = 1", "['Infinity']", "[1e300]", "fail"), &["no tolerance would pass"]);
    values("rtol = 1", "[1e300]", "['Infinity']", "fail");
}

#[test]
fn another_shape_nothing_at_all_or_a_crashed_side_fails() {
    has(
        &verdict("", "", "tensors = [{ shape = [1, 2] }]", "fail"),
        &["expected the shape [2], got [1, 2]"],
    );
    has(&values("", "[]", "[]", "fail"), &["nothing to compare"]);
    has(&verdict("", "", "act = 'SIGSEGV'", "fail"), &["b/x/threads=1 failed"]);
    has(&verdict("", "act = 'exit'", "", "fail"), &["a/x/threads=1 failed"]);
    let apart = Project::scripted(
        &format!("{PAIR}\n[inputs.y]\nrandom = true"),
        &[("a", "inputs = ['x']"), ("b", "inputs = ['y']")],
    );
    apart.runner("spec.toml").code(1).says(&["share no input"]);
    apart.runner("spec.toml --set parity.0.candidate=a").code(2).complains(&["agrees with itself"]);
}

#[test]
fn integers_are_exact_and_quantised_outputs_are_real_values() {
    let integers = |values: &str| format!("values = {values}, tensors = [{{ dtype = 'int64' }}]");
    verdict("", &integers("[30000]"), &integers("[30010]"), "fail");
    verdict("tolerance.rtol = 0.001", &integers("[30000]"), &integers("[30010]"), "pass");
    let quantised = "values = [12, 14], tensors = [{ dtype = 'uint8', quantization = { scale = 0.5, zero_point = 10 } }]";
    verdict("", "values = [1, 2]", quantised, "pass");
    verdict("", "values = [12, 14]", quantised, "fail");
}

#[test]
fn cosine_judges_each_row_shows_the_scale_and_never_passes_zeros() {
    let rows = |values: &str| format!("values = {values}, tensors = [{{ shape = [3, 2] }}]");
    let message = verdict(
        "tolerance.cosine = 0.9",
        &rows("[900, 900, 900, 900, 1, 0]"),
        &rows("[900, 900, 900, 900, 3, 4]"),
        "fail",
    );
    has(&message, &["1 of 3 rows", "row [2]", "cosine = 0.6 would pass"]);
    has(
        &values("cosine = 1", "[1e200, 3e200]", "[2e200, 6e200]", "pass"),
        &["ratio of magnitudes reaches 2, which cosine ignores"],
    );
    values("cosine = 0.59", "[1, 0]", "[3, 4]", "pass");
    values("cosine = 0.61", "[1, 0]", "[3, 4]", "fail");
    values("cosine = 0.1", "[0, 0]", "[0, 0]", "pass");
    for (a, b) in [("[1, 2]", "[0, 0]"), ("[0, 0]", "[1, 2]")] {
        has(&values("cosine = 0.1", a, b, "fail"), &["all zeros"]);
    }
    values("cosine = 0.9, atol = 0.1", "[1, 2]", "[2, 4]", "fail");
}

#[test]
fn top_k_compares_the_best_positions_and_is_not_fooled_by_flat_scores() {
    values("top_k = 2", "[5, 4, 1]", "[30, 40, 0]", "pass");
    has(&values("top_k = 1", "[5, 4, 1]", "[30, 40, 0]", "fail"), &["expected [0], got [1]"]);
    values("top_k = 1", "[5, 5, 1]", "[30, 40, 0]", "pass");
    values("top_k = 1", "[5, 4, 1]", "[0, 0, 0]", "fail");
    values("top_k = 1", "[0, 0, 0]", "[5, 4, 1]", "fail");
    has(&values("top_k = 3", "[5, 4, 1]", "[1, 2, 3]", "fail"), &["compared by element"]);
}

#[test]
fn outputs_pair_by_the_spec_then_by_name_then_by_position() {
    let two = |first: &str, second: &str, swapped: bool| {
        let [one, other] = if swapped { ["[3, 4]", "[1, 2]"] } else { ["[1, 2]", "[3, 4]"] };
        format!(
            "tensors = [{{ name = '{first}', values = {one} }}, {{ name = '{second}', values = {other} }}]"
        )
    };
    let reference = two("p", "q", false);
    verdict("", &reference, &two("q", "p", true), "pass");
    has(
        &verdict("", &reference, &two("s", "r", true), "fail"),
        &["p, q paired with s, r by position"],
    );
    verdict("outputs = { p = 'r', q = 's' }", &reference, &two("s", "r", true), "pass");
    has(
        &verdict("outputs = { p = 't' }", &reference, &two("s", "r", true), "fail"),
        &["pairs p with t"],
    );
    has(&verdict("", &reference, "tensors = [{ name = 'p' }]", "fail"), &["q has no partner"]);
    has(&verdict("outputs = { p = 'y' }", &reference, "", "fail"), &["q has no partner"]);
}

#[test]
fn every_output_of_a_side_that_is_not_deterministic_must_pass() {
    for wavering in [0, 1] {
        let mut models = [("a", ""), ("b", "")];
        models[wavering].1 = "options = { log = 'log', each_values = [[1, 2], [1, 9]] }";
        Project::scripted(PAIR, &models).run("--processes 2", 1);
    }
}

#[test]
fn a_skipped_side_skips_the_check_which_strict_counts_as_failed() {
    let project =
        Project::scripted(PAIR, &[("a", ""), ("b", "optional = true\nfiles.w = 'absent'")]);

    assert_eq!(project.run("", 0)["checks"][0]["verdict"], "skipped");
    assert_eq!(project.run("--strict", 1)["checks"][0]["verdict"], "fail");
    project.runner("spec.toml --only a --strict").code(1).says(&["not part of this run"]);
}

#[test]
fn cells_pair_per_axis_value_and_every_candidate_gets_a_partner() {
    let project = Project::scripted(
        &format!(
            "{PAIR}\n[matrix]\nthreads = [1, 2]\nv = [1, 2]\nexclude = [{{ model = 'a', threads = 2, v = 2 }}]"
        ),
        &[
            ("a", "options.values = ['{{ v }}']"),
            ("b", "options.values = [1]\noptions.unused = '{{ v }}'"),
        ],
    );

    let report = project.run("", 1);
    let checks: Vec<String> = list(&report["checks"])
        .iter()
        .map(|c| format!("{} {} {}", text(&c["cell"]), text(&c["reference"]), text(&c["verdict"])))
        .collect();
    assert_eq!(
        checks,
        [
            "b/x/threads=1/v=1 a/x/threads=1/v=1 pass",
            "b/x/threads=1/v=2 a/x/threads=1/v=2 fail",
            "b/x/threads=2/v=1 a/x/threads=2/v=1 pass",
            "b/x/threads=2/v=2 a/x/threads=1/v=2 fail"
        ]
    );
}

#[test]
fn many_items_are_counted_the_worst_is_named_and_all_can_be_replayed() {
    let project = linear_pair("npy = 'items/*.npy'");
    project.python("os.mkdir('items')\nfor n, middle in enumerate([0, 1, 0, 3, 0]): np.save(f'items/{n}.npy', np.float32([[n, middle, 1]]))");
    project.write("items/._0.npy", "resource fork");

    let report = project.run("--save-outputs saved", 1);
    assert_eq!(list(&cell(&report, "a")["output"]["items"]).len(), 5);
    has(
        &text(&report["checks"][0]["message"]),
        &["3 of 5 items agree; the worst is 3.npy", "also off: 1.npy"],
    );
    let replayed = "[np.load(f'saved/spec/b/x/threads=1/3.npy/{name}.npy').tolist() for name in ['inputs/x', 'outputs/y']]";
    assert_eq!(
        project.python(&format!("print({replayed})")),
        "[[[3.0, 3.0, 1.0]], [[27.0, 34.0, 42.5, 48.0]]]"
    );
    project
        .runner("spec.toml --set parity.0.min_pass_rate=0.6")
        .code(0)
        .says(&["agree, and 60 % must"]);
    project.run("--set parity.0.min_pass_rate=0.61", 1);
    project.python("np.save('items/3.npy', np.float32([[np.nan] * 3]))");
    project.run("--set parity.0.min_pass_rate=0.1", 1);
}

#[test]
fn a_worker_with_like_gets_the_other_models_finished_tensors_for_each_item() {
    let project = Project::new(&format!(
        "task = 'infer'\n{PAIR}\ntolerance = {{ atol = 0, rtol = 0 }}\n[models.a]\nbackend = 'onnx'\npath = 'a.onnx'\nmean = [1, 2, 3]\n[models.b]\nbackend = 'worker'\ncommand = ['python3', 'w.py']\nlike = 'a'\n[inputs.x]\nimage = '${{ROOT}}/specs/assets/pictures'"
    ));
    project.python("import models\nmodels.save('a.onnx', 'g (float[1, 3, 9, 7] x) => (float[1, 3, 9, 7] y) { y = Neg(x) }')");
    project.write("w.py", "import runner_worker\ndef load(cell):\n    x = cell.tensors()['x']\n    return lambda: -x\nrunner_worker.serve(load)");

    project.runner("spec.toml").code(0).says(&["24 of 24 items agree"]);
    assert_eq!(project.run("--only b", 3)["cells"][0]["status"], "ok");
}

#[test]
fn the_converted_classifier_agrees_with_its_twin_and_both_name_every_picture() {
    let project = Project::new("");

    project.runner("${ROOT}/specs/convert.toml --verify --strict").code(0);
    has(&project.read("reports/convert.md"), &["24 of 24 items agree", "100.00 %"]);
    let items: Vec<Value> = list(&project.report("convert")["cells"])
        .iter()
        .filter(|cell| cell["input"] == "pictures")
        .flat_map(|cell| list(&cell["output"]["items"]).to_vec())
        .collect();
    assert!(
        items.len() == 48
            && items
                .iter()
                .all(|item| text(&item["name"]).starts_with(&text(&item["top"][0]["label"])))
    );
}

#[test]
fn only_pairs_that_this_run_touches_are_checked_and_each_names_its_reference() {
    let project =
        Project::scripted(&format!("matrix.threads = [1, 2]\n{PAIR}"), &[("a", ""), ("b", "")]);

    let report = project.run("--only */threads=2", 0);
    assert_eq!(list(&report["checks"]).len(), 1);
    assert!(text(&report["checks"][0]["message"]).starts_with("against a: "));
}

#[test]
fn every_generation_of_a_wavering_worker_must_pass_unless_both_sides_can_score() {
    let project = Project::new("");
    project.write(
        "w.py",
        "import os, runner_worker
class Model:
    def __init__(self, cell):
        self.token = int(cell.options.get('wavers', False) and os.path.exists('ran'))
        if cell.options.get('wavers'): open('ran', 'w')
        if cell.options['scores']: self.score = lambda prompt, tokens: [-1.0]
    def call(self): return {'generated_tokens': [self.token]}
runner_worker.serve(Model)",
    );
    for (scores, code) in [(false, 1), (true, 0)] {
        let model =
            format!("backend = 'worker'\ncommand = ['python3', 'w.py']\noptions.scores = {scores}");
        let _ = std::fs::remove_file(project.path("ran"));
        project.write("spec.toml", format!("task = 'generate'\ninputs.x.prompt = 'a'\n{PAIR}\n[models.a]\n{model}\n[models.b]\n{model}\noptions.wavers = true"));

        project.run("--processes 2", code);
        if !scores {
            project
                .runner("spec.toml --set models.b.options.wavers=false")
                .code(0)
                .says(&["cannot score"]);
        }
    }
}
