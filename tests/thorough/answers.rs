//! Answers on which no pass may rest: NaN, no distribution, nothing compared, guessing, and luck.

use serde_json::{Value, json};

use crate::support::{Project, cell, close, failed, has, list, text};

const PARITY: &str = "[[parity]]\nreference = 'a'\ncandidate = 'b'";
const CLASSES: &str = "truth = 'truth.csv'";
const BOXES: &str = "detection = { boxes = 'boxes', scores = 'scores', classes = 'classes' }";
const RIGHT: &str = "dict(y=one_hot(n % 10))";
const FOUND: &str = "dict(boxes=[n, 0, n + 50, 50], scores=[0.9], classes=[1])";

/// Models `a` and `b` of `formula.py`. Item `n` is of class `n % 10`, and has one box at `x = n`.
fn formulas(items: usize, keys: &str, gives: &[&str]) -> Project {
    let mut spec = "task = 'infer'\nrun = { processes = 2, warmup = 0, timed = 1 }\n".to_owned();
    for (name, formula) in ["a", "b"].into_iter().zip(gives) {
        spec += &format!(
            "[models.{name}]\nbackend = 'worker'\n\
             command = ['python3', '-S', '${{ROOT}}/tests/workers/formula.py']\n\
             options = {{ gives = '{formula}', log = '{name}.log' }}\n"
        );
    }
    let project = Project::new(&format!("{spec}[inputs.x]\nnpy = 'items'\n{keys}"));
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 1), }";
    let mut truth = "file,label\n".to_owned();
    let [mut images, mut annotations] = [Vec::new(), Vec::new()];
    for n in 0..items {
        let file = format!("{n:03}.npy");
        let header = format!("{header:117}\n");
        let parts = [b"\x93NUMPY\x01\0\x76\0", header.as_bytes(), &(n as f32).to_le_bytes()];
        project.write(&format!("items/{file}"), parts.concat());
        truth += &format!("{file},{}\n", n % 10);
        images.push(json!({ "id": n, "file_name": file }));
        annotations.push(json!({ "image_id": n, "category_id": 1, "bbox": [n, 0, 50, 50] }));
    }
    let categories = [json!({ "id": 1, "name": "thing" })];
    let coco = json!({ "images": images, "annotations": annotations, "categories": categories });
    project.write("truth.csv", truth).write("coco.json", coco.to_string());
    project
}

/// A language model of eight tokens. `row` is its scores where the next token is `t`, and
/// `answer` what its call gives.
fn language_model(keys: &str, row: &str, answer: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'generate'\nrun = {{ processes = 2, warmup = 0, timed = 1 }}\n\
         models.a = {{ backend = 'worker', command = ['python3', 'w.py'] }}\n[inputs.x]\n{keys}"
    ));
    let worker = format!(
        "import os, runner_worker
from math import log, nan
is_first = not os.path.exists('ran')
open('ran', 'w').close()
class Model:
    def __init__(self, cell): pass
    def tokenize(self, text): return [byte % 8 for byte in text.encode()]
    def score(self, prompt, tokens): return [{row} for t in tokens]
    def call(self): return {answer}
runner_worker.serve(Model)"
    );
    project.write("w.py", worker).write("text.txt", "abcdefghij".repeat(4));
    project.write("prompts.txt", "one\ntwo\n");
    project
}

const CORPUS: &str = "corpus = 'text.txt'\ncontext = 16";
const LIKELY: &str = "[log(0.3 if k == t else 0.1) for k in range(8)]";
const ANSWER: &str = "dict(generated_tokens=[1, 2], logprobs=[-1, -1])";

/// One scripted model of another task than `infer`.
fn scripted(task: &str, input: &str, options: &str) -> Project {
    let project = Project::scripted("", &[("a", options)]);
    let spec = project.read("spec.toml").replace("infer", task).replace("random = true", input);
    project.write("spec.toml", spec).write("text.txt", "one\ntwo\n").write("same.txt", "a\na\n");
    project
}

/// The names of the doubts of a run that has no check.
fn doubts(project: &Project) -> Vec<String> {
    let report = project.run("", 0);
    let doubts = report.get("doubts").map_or(&[][..], list);
    doubts.iter().map(|doubt| text(&doubt["name"])).collect()
}

#[track_caller]
fn message(report: &Value) -> String {
    text(&report["checks"][0]["message"])
}

#[test]
fn nan_fails_its_cell_in_any_process_and_on_an_item_that_is_never_timed() {
    // The 64 timed items of 70 end at number 68.
    for (condition, item) in [("n == 69", "069.npy"), ("n == 1 and earlier == 1", "001.npy")] {
        let gives = format!("dict(y=[n, nan if {condition} else 0])");

        failed(&formulas(70, "", &[&gives]).run("", 1), "a", &["`y`", item, "NaN in 1 of 2"]);
    }
    let answer = ANSWER.replace("[-1, -1]", "[-1, nan]");
    failed(&language_model("prompt = 'a'", LIKELY, &answer).run("", 1), "a", &["token 1 is NaN"]);
}

#[test]
fn nan_fails_a_detector_unless_it_lies_in_an_unused_slot() {
    let keys = BOXES.replace(" }", ", count = 'count' }");
    let gives = |count| {
        format!("dict(boxes=[n, 0, 9, 9] * 2, scores=[1, nan], classes=[1, 1], count=[{count}])")
    };

    formulas(2, &keys, &[&gives(1)]).run("", 0);
    failed(&formulas(2, &keys, &[&gives(2)]).run("", 1), "a", &["a box or its score", "NaN"]);
}

#[test]
fn scores_that_are_no_distribution_or_give_no_perplexity_fail_the_cell() {
    let sound = language_model(CORPUS, LIKELY, ANSWER).run("", 0);
    close(&cell(&sound, "a")["quality"]["perplexity"]["value"], 1.0 / 0.3);

    for (row, cause) in [
        ("[0.0] * 8", "sum to 8"),
        ("[-9.0] * 8", "no distribution"),
        ("[log(1 / 7)] * 7 + [nan]", "NaN"),
        ("0.0", "a probability of 1"),
        ("2.5", "above 0"),
        ("[0.0] + [-1e4] * 7", "no usable perplexity"),
    ] {
        let project = language_model(CORPUS, row, ANSWER);

        failed(&project.run("", 1), "a", &[cause]);
        project.runner("render reports/spec.json --out again").code(0);
    }
    let logits = ANSWER.replace("[-1, -1]", "[7.5, 3]");
    failed(&language_model("prompt = 'a'", LIKELY, &logits).run("", 1), "a", &["not logits"]);
}

#[test]
fn detectors_that_find_nothing_were_not_compared() {
    let keys = format!("{BOXES}\n{PARITY}");
    let nothing = "dict(boxes=[0] * 4, scores=[0], classes=[0])";
    let at_last = format!("{FOUND} if n == 2 else {nothing}");

    has(&message(&formulas(3, &keys, &[nothing; 2]).run("", 1)), &["neither side found any box"]);
    formulas(3, &keys, &[at_last.as_str(); 2]).run("", 0);
}

#[test]
fn a_tolerance_of_the_wrong_kind_for_the_outputs_fails() {
    let for_tensors = format!("{BOXES}\n{PARITY}\ntolerance.atol = 1e-6");
    let for_boxes = format!("{PARITY}\ntolerance.iou = 0.9");

    has(&message(&formulas(2, &for_tensors, &[FOUND; 2]).run("", 1)), &["nothing reads"]);
    has(&message(&formulas(2, &for_boxes, &[RIGHT; 2]).run("", 1)), &["a side has none"]);
}

#[test]
fn an_output_that_only_the_candidate_gives_fails_unless_the_spec_names_the_others() {
    let gives = ["dict(y=[n])", "dict(y=[n], z=[1])"];

    has(&message(&formulas(2, PARITY, &gives).run("", 1)), &["only the candidate gives z"]);
    formulas(2, &format!("{PARITY}\noutputs.y = 'y'"), &gives).run("", 0);
}

#[test]
fn a_tolerance_fails_where_zeros_would_pass_it_on_every_item() {
    let run = |tolerance: &str, scale: &str, code| {
        let gives = [0.0, 1e-9].map(|error| format!("dict(y=[{scale} + {error}, 0])"));
        let keys = format!("{PARITY}\ntolerance = {{ {tolerance} }}");
        formulas(2, &keys, &[&gives[0], &gives[1]]).run("", code)
    };

    has(&message(&run("atol = 1e-3", "1e-4 * (n + 1)", 1)), &["even zeros would pass"]);
    has(&message(&run("rtol = 1", "n + 1", 1)), &["even zeros would pass"]);
    run("atol = 1e-3", "1e-4 + n", 0);
    run("atol = 1e-3, top_k = 1", "1e-4 * (n + 1)", 0);
}

#[test]
fn a_bound_on_log_probabilities_fails_a_golden_that_has_none() {
    let keys = "prompt = 'a'\n[golden]\ncheck = ['outputs']";
    let project = language_model(keys, LIKELY, "dict(generated_tokens=[1, 2])");
    project.run("--bless", 0);

    has(&message(&project.run("--set tolerance.logprobs=0.1", 1)), &["the golden has none"]);
}

#[test]
fn thirty_pictures_on_which_detectors_agree_cannot_show_a_tenth_of_a_point() {
    let limit = "[[limit]]\nmetric = 'map_change'\nmin = -0.001";
    let project = formulas(30, &format!("{BOXES}\ntruth = 'coco.json'\n{limit}"), &[FOUND; 2]);

    // z² ÷ (n + z²) is 0.1135 for 30 items, and 0.001 for 3,838.
    has(&message(&project.run("", 3)), &["-0.1135 to 0.1135", "about 3900 items"]);
    project.run("--set limit.0.min=-0.12", 0);
}

#[test]
fn a_quality_that_other_processes_do_not_reach_is_in_doubt() {
    let rounds_otherwise = "dict(y=[score + 1e-6 * earlier for score in one_hot(n % 10)])";
    let goes_wrong = "dict(y=one_hot((n + (earlier == 1)) % 10))";
    let limit = format!("{CLASSES}\n[[limit]]\nmetric = 'top1'\nmin = 0.8");

    formulas(70, &limit, &[rounds_otherwise]).run("", 0);
    let report = formulas(70, &limit, &[goes_wrong]).run("", 3);
    assert_eq!(report["doubts"][0]["name"], "unstable-quality");

    for (later, expected) in [("-1.01", &[][..]), ("-3", &["unstable-quality"])] {
        let answer = ANSWER.replace("[-1, -1]", &format!("[-1, -1 if is_first else {later}]"));
        assert_eq!(doubts(&language_model(CORPUS, LIKELY, &answer)), expected);
    }
}

#[test]
fn a_model_that_is_no_better_than_guessing_is_in_doubt_under_every_metric() {
    let with_boxes = format!("{BOXES}\ntruth = 'coco.json'");
    for (keys, sound, guessing) in [
        (CLASSES, RIGHT, "dict(y=one_hot(n // 10))"),
        (CLASSES, "dict(y=[n % 10])", "dict(y=[n // 10])"),
        (&with_boxes, FOUND, "dict(boxes=[n, 90, n + 9, 99], scores=[0.9], classes=[1])"),
    ] {
        assert!(doubts(&formulas(40, keys, &[sound])).is_empty(), "{sound}");
        assert_eq!(doubts(&formulas(40, keys, &[guessing])), ["guessing"], "{guessing}");
    }
    assert_eq!(doubts(&language_model(CORPUS, "[log(1 / 8)] * 8", ANSWER)), ["guessing"]);
}

#[test]
fn always_naming_the_commonest_class_is_guessing() {
    let project = formulas(40, CLASSES, &["dict(y=[100, n])"]);
    let rows: String = (0..40).map(|n| format!("{n:03}.npy,{}\n", u8::from(n < 4))).collect();
    project.write("truth.csv", format!("file,label\n{rows}"));

    assert_eq!(doubts(&project), ["guessing"]);
}

#[test]
fn one_output_for_unlike_inputs_is_in_doubt_in_every_task() {
    let twice = format!("dict({ANSWER}, others=[{ANSWER}])");
    let ids = "options.ids = [[1, 2], [1, 2]]";
    for project in [
        formulas(3, "", &["dict(y=[1, 2])"]),
        language_model("prompts = 'prompts.txt'", LIKELY, &twice),
        scripted("tokenize", "corpus = 'text.txt'", ids),
        scripted("speech-tokens", "synthetic_seconds = 0.16", "options.output.tokens = [7,7,7,7]"),
    ] {
        assert_eq!(doubts(&project), ["constant-output"], "{}", project.read("spec.toml"));
    }

    let copies = formulas(2, "", &["dict(y=[1, 2])"]);
    std::fs::copy(copies.path("items/000.npy"), copies.path("items/001.npy")).unwrap();
    assert!(doubts(&copies).is_empty());
    assert!(doubts(&scripted("tokenize", "corpus = 'same.txt'", ids)).is_empty());
}

#[test]
fn less_work_than_was_asked_and_a_workers_own_warning_are_doubts() {
    let asked = |tokens| format!("prompt = 'a'\nignore_eos = true\nmax_new_tokens = {tokens}");
    let three_of_four = "options.output.tokens = [1, 2, 3]";
    let warning = formulas(2, "", &[RIGHT]);
    let spec = warning.read("spec.toml").replace("log =", "warnings = ['on the CPU'], log =");

    assert!(doubts(&language_model(&asked(2), LIKELY, ANSWER)).is_empty());
    assert_eq!(doubts(&language_model(&asked(3), LIKELY, ANSWER)), ["ended-early"]);
    let lossy = scripted("speech-tokens", "synthetic_seconds = 0.16", three_of_four);
    assert_eq!(doubts(&lossy), ["lost-audio"]);
    assert_eq!(doubts(warning.write("spec.toml", spec)), ["worker-warning"]);
}

#[test]
fn no_check_on_answers_passes_on_a_part_of_the_data() {
    let project = formulas(40, &format!("{CLASSES}\n{PARITY}"), &[RIGHT, RIGHT]);
    project.write("items/README.md", "notes").write("items/labels.txt", "a").run("--verify", 0);

    let whole = project.read("truth.csv");
    project.write("truth.csv", whole.replace("039.npy,9\n", ""));
    project.runner("spec.toml --verify").code(1).complains(&["1 of 40 items", "039.npy"]);
    project.run("--verify --set inputs.x.skip_unlabelled=true", 0);

    project.write("truth.csv", whole).write("items/040.pt", "");
    project.runner("spec.toml --verify").code(1).complains(&["040.pt", "items/*.npy"]);
}

#[test]
fn a_thread_count_is_not_passed_on_items_that_only_another_ran() {
    let wrong_once = "dict(y=one_hot((n + ({{ threads }} == 2 and n == 101)) % 10))";
    let project = formulas(200, PARITY, &[RIGHT, wrong_once]);

    project.runner("spec.toml --verify --threads 1,2").code(1).says(&["fail parity b/x/threads=2"]);
}
