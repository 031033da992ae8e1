//! Accuracy against a truth, limits on it, and the decision that a report opens with.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::support::{Project, cell, close, failed, has, list, text};

/// The named models of `tests/reference/labelled.py`, on its 400 pictures.
fn classifiers(models: &[&str], rest: &str) -> Project {
    let models = models
        .iter()
        .map(|name| format!("[models.{name}]\nbackend = 'onnx'\npath = '{name}.onnx'\n"));
    let project = Project::new(&format!(
        "task = 'infer'
[run]
processes = 2
timed = 5
[infer]
labels = 'labels.txt'
{}[inputs.pictures]
image = 'pictures'
truth = 'folders'
{rest}",
        models.collect::<String>()
    ));
    project.python("import labelled\nlabelled.write()");
    project
}

fn reference(project: &Project, expression: &str) -> Value {
    let code = format!(
        "from labelled import *\nfrom scipy import stats\nprint(json.dumps({expression}, default=int))"
    );
    serde_json::from_str(&project.python(&code)).unwrap()
}

fn number(project: &Project, expression: &str) -> f64 {
    reference(project, expression).as_f64().unwrap()
}

#[test]
fn accuracy_its_interval_and_its_change_are_those_of_numpy_and_scipy() {
    let project = classifiers(&["sound", "rough", "batchwise"], "");

    let report = project.run("--threads 1,2", 0);

    for cell in list(&report["cells"]) {
        let model = text(&cell["model"]);
        let top1 = &cell["quality"]["top1"];
        let top5 = &cell["quality"]["top5"];
        close(&top1["value"], number(&project, &format!("hits('{model}').mean()")));
        close(&top5["value"], number(&project, &format!("hits('{model}', 5).mean()")));
        assert_eq!(top1["items"], 400);
    }
    let wilson = "stats.binomtest(hits('rough').sum(), 400).proportion_ci(method='wilson')";
    let interval = &cell(&report, "rough")["quality"]["top1"]["ci95"];
    close(&interval[0], number(&project, &format!("{wilson}.low")));
    close(&interval[1], number(&project, &format!("{wilson}.high")));
    let change = &report["comparisons"][0]["quality"]["top1"];
    close(&change["change"], number(&project, "hits('rough').mean() - hits('sound').mean()"));
    let lost = "hits('sound') > hits('rough')";
    let gained = "hits('sound') < hits('rough')";
    let flips = format!("dict(to_wrong=sum({lost}), to_right=sum({gained}))");
    assert_eq!(change["flips"], reference(&project, &flips));
    let turned_wrong = reference(&project, &format!("np.array(files)[{lost}].tolist()"));
    assert!(!list(&change["worst"]).is_empty());
    assert!(list(&change["worst"]).iter().all(|name| list(&turned_wrong).contains(name)));
}

#[test]
fn a_limit_passes_fails_or_says_how_many_items_it_needs() {
    let project =
        classifiers(&["sound", "rough"], "[[limit]]\nmetric = 'top1_change'\nmin = -0.15");
    let change = number(&project, "hits('rough').mean() - hits('sound').mean()");
    let with_bound = |bound: f64| project.runner(&format!("spec.toml --set limit.0.min={bound}"));

    with_bound(-0.15).code(0);
    with_bound(0.02).code(1).says(&["turned wrong", "the worst: ", ".png"]);
    with_bound(change - 0.01).code(3).says(&["too few items to tell", "items would do"]);
    // This is one point, written as if in per cent.
    with_bound(-1.0).code(2).complains(&["cannot fail"]);
    project.run("--set limit.0.metric=top1 --set limit.0.min=0.5", 0);
    project.run("--set limit.0.metric=top1 --set limit.0.min=0.999", 1);
}

#[test]
fn a_limit_on_quality_never_passes_without_that_quality() {
    let project =
        classifiers(&["sound", "shifted"], "[[limit]]\nmetric = 'top1_change'\nmin = -0.05");
    let spec = project.read("spec.toml");

    project.runner("spec.toml --verify").code(1);
    project.runner("spec.toml --only shifted --strict").code(1);
    project.runner("spec.toml --set limit.0.metric=map_change").code(1);
    assert_ne!(project.runner("spec.toml --set limit.0.where.model=sound").status, Some(0));
    project.write("spec.toml", spec.replace("truth = 'folders'", ""));
    assert_ne!(project.runner("spec.toml").status, Some(0));
}

#[test]
fn a_truth_gives_one_result_however_it_was_saved() {
    let project = classifiers(&["rough"], "");
    project.python(
        r"from labelled import *
rows = list(zip(files, truths.tolist()))[::-1]
def write(name, head, row, **how):
    open(name, 'w', **how).write(head + ''.join(row(*pair) + '\n' for pair in rows))
write('names.csv', 'file,label\n', lambda file, truth: f'{file},{NAMES[truth]}')
write('excel.csv', 'Label;File\n', lambda file, truth: f'{truth};' + file.replace('/', '\\'), encoding='utf-8-sig', newline='\r\n')
write('pandas.csv', ',file,label\n', lambda file, truth: f'0,pictures/{file},{truth}.0')
write('bare.tsv', 'file\tlabel\n', lambda file, truth: f'{file[4:]}\t{truth}', encoding='utf-16')
write('lines.jsonl', '', lambda file, truth: json.dumps(dict(file_name=file, label=truth)))",
    );
    let expected = number(&project, "hits('rough').mean()");

    for file in ["names.csv", "excel.csv", "pandas.csv", "bare.tsv", "lines.jsonl"] {
        let report = project.run(&format!("--set inputs.pictures.truth={file}"), 0);

        close(&report["cells"][0]["quality"]["top1"]["value"], expected);
    }
}

#[test]
fn a_truth_that_does_not_fit_is_an_error_and_items_without_one_are_counted() {
    let project = classifiers(&["sound"], "");
    let run = |rows: &str, code| {
        project.write("truth.csv", format!("file,label\nant/000.png,ant\n{rows}"));
        project.run(
            "--set inputs.pictures.truth=truth.csv --set inputs.pictures.skip_unlabelled=true",
            code,
        )
    };

    failed(&run("ant/1.png,ant", 1), "sound", &["truth.csv", "row 2", "ant/1.png", "help"]);
    failed(&run("bee/001.png,wasp", 1), "sound", &["truth.csv", "bee/001.png", "wasp", "help"]);
    failed(&run("bee/001.png,8", 1), "sound", &["from 0 to 7"]);
    failed(&run("ant/000.png,bee", 1), "sound", &["both ant and bee"]);
    let partial = run("bee/001.png,bee", 0);
    assert_eq!(partial["cells"][0]["quality"]["top1"]["items"], 2);
    has(&text(&partial["warnings"]), &["398 of 400 items have no truth"]);
}

#[test]
fn parity_sees_an_item_that_is_not_in_the_timed_sample() {
    let project = classifiers(
        &["sound"],
        "[models.patchy]
backend = 'worker'
command = ['python3', 'w.py']
like = 'sound'
[[parity]]
reference = 'sound'
candidate = 'patchy'",
    );
    project.write(
        "w.py",
        "import os, sys, runner_worker
sys.path.append(os.environ['ROOT'] + '/tests/reference')
from labelled import exact, pictures, sound
def load(cell):
    def call():
        pixels = cell.tensors()['pixels']
        is_odd_one = (pixels == pictures[8]).all((1, 2, 3))[:, None]
        return dict(logits=((pixels.reshape(-1, 48) - 128) @ exact(sound) + 500 * is_odd_one).astype('f4'))
    return call
runner_worker.serve(load)",
    );

    project.runner("spec.toml").code(1).says(&["399 of 400", "ant/008.png"]);
}

#[test]
fn the_report_opens_with_a_row_for_each_model() {
    let project = classifiers(
        &["sound", "shifted", "rough"],
        "[[limit]]\nmetric = 'top1_change'\nmin = -0.15",
    );

    let ran = project.runner("spec.toml --format md,json,html").code(1);

    let report = project.report("spec");
    let rows = list(&report["decision"]);
    let verdicts: Vec<_> = rows.iter().map(|row| json!([row["model"], row["verdict"]])).collect();
    assert_eq!(
        json!(verdicts),
        json!([["sound", "unchecked"], ["shifted", "fail"], ["rough", "pass"]])
    );
    close(&rows[1]["quality"]["top1"]["value"], number(&project, "hits('shifted').mean()"));
    assert_eq!(rows[0]["model_bytes"], project.path("sound.onnx").metadata().unwrap().len());
    for page in [ran.stdout, project.read("reports/spec.md"), project.read("reports/spec.html")] {
        assert!(page.find("top-1").unwrap() < page.find("Mean ms").unwrap(), "{page}");
    }
    has(&project.read("reports/spec.quality.svg"), &["top-1", "shifted"]);
}

#[test]
fn an_input_that_models_share_is_saved_once() {
    let project = classifiers(&["sound", "rough"], "");

    project.run("--verify --save-outputs saved", 0);

    let files = walkdir::WalkDir::new(project.path("saved")).into_iter().flatten();
    let inputs = files.filter(|file| file.file_name().to_string_lossy().contains("pixels"));
    let mut inodes: Vec<_> = inputs.map(|file| file.metadata().unwrap().ino()).collect();
    assert_eq!(inodes.len(), 800);
    inodes.sort();
    inodes.dedup();
    assert_eq!(inodes.len(), 400);
}

#[test]
fn init_writes_a_gate_that_shifted_classes_fail() {
    let project = classifiers(&[], "");

    project.runner("init sound.onnx shifted.onnx --data pictures").code(0);
    project.runner("init sound.onnx shifted.onnx --name noise").code(0);

    has(&project.read("runner.toml"), &["labels.txt", "truth = \"folders\"", "top_k = 1"]);
    project.runner("runner.toml --verify").code(1).says(&["top-1"]);
    project.runner("noise.toml --verify").code(1);
}
