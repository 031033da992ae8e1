//! How `--base` judges a model that is meant to change, and a change to the rules themselves.

use serde_json::Value;

use crate::base::{SPEC, commit, git, repository};
use crate::support::{Project, close, has, list, text};

fn verdicts(report: &Value) -> Vec<String> {
    let checks = list(&report["checks"]).iter();
    checks.map(|check| format!("{} {}", text(&check["verdict"]), text(&check["kind"]))).collect()
}

#[test]
fn a_change_must_meet_the_older_rules_too_until_a_reviewer_accepts_the_new() {
    let limit = "[[limit]]\nmetric = 'mean'\nmax = 10.5\n";
    for (older, newer, weights, code, named) in [
        ("", "[tolerance]\natol = 0.5", "10 1.1", 1, "`tolerance` was not set"),
        ("", "[base]\ntolerance.atol = 0.5", "10 1.1", 1, "`base` was not set"),
        ("", "tolerance.throughput.slower = 0.6", "20 1", 1, "`models.m.tolerance`"),
        ("", "[[limit]]\nmetric = 'speedup'\nagainst = 'base'\nmin = 0.4", "20 1", 1, "`limit`"),
        ("", "[base]\nfiles = ['scale.py']", "10 1", 3, "`base.files`"),
        (limit, "", "11 1", 1, "and is not set"),
        ("[matrix]\nthreads = [1, 2]", "", "10 1", 3, "this revision lacks m/x/threads=2"),
    ] {
        let project = repository();
        commit(project.write("spec.toml", format!("{SPEC}{older}\n# older")));
        project.write("spec.toml", format!("{SPEC}{newer}")).write("weights", weights);

        for (flag, code) in [("", code), ("--new-rules", 0)] {
            let report = project.run(&format!("--base HEAD --format json,comment {flag}"), code);
            has(&text(&report["rules"]["changes"]), &[named]);
            has(&project.read("reports/spec.comment.md").replace('\\', ""), &[named]);
        }
        project.runner("spec.toml --base HEAD --shard 1/1 --out parts");
        project.runner("merge parts/spec.shard-1-of-1.json --out merged").code(code);
    }
}

#[test]
fn a_change_cannot_drop_a_parity_or_accept_a_doubt() {
    let project = repository();
    let other =
        SPEC[SPEC.find("[models").unwrap()..].replace(".m]", ".b]").replace("'weights'", "'b'");
    let parity = "[[parity]]\nreference = 'm'\ncandidate = 'b'";
    commit(project.write("spec.toml", format!("{SPEC}{other}{parity}")).write("b", "10 2"));

    project.write("spec.toml", format!("{SPEC}{other}"));
    project.runner("spec.toml --base HEAD").code(1).says(&["older revision's rules", "against m:"]);

    git(&project, "rm --quiet --cached weights");
    commit(project.write("spec.toml", SPEC).write(".gitignore", "weights"));
    project.write("spec.toml", format!("accept = ['same-file']\n{SPEC}")).run("--base HEAD", 3);
    project.run("--base HEAD --new-rules", 0);
}

#[test]
fn the_csv_keeps_the_two_speedups_apart() {
    let project = repository();
    let other =
        SPEC[SPEC.find("[models").unwrap()..].replace(".m]", ".b]").replace("'weights'", "'b'");
    commit(project.write("spec.toml", format!("{SPEC}{other}")).write("b", "5 1"));

    project.write("b", "2.5 1").runner("spec.toml --base HEAD --format csv").code(0);

    let row = "row = list(csv.DictReader(open('reports/spec.csv', encoding='utf-8-sig')))[1]";
    let print = "print(*(round(float(row[name]), 6) for name in ['speedup', 'base_speedup']))";
    assert_eq!(project.python(&format!("import csv\n{row}\n{print}")), "4.0 2.0");
}

#[test]
fn a_base_table_or_limit_that_could_hold_nothing_is_refused() {
    let project = repository();
    for (keys, message) in [
        ("[base]\nanswers = false", "nothing would hold the answers"),
        ("[base]\ntolerance.memory = 0.1", "has no effect"),
        ("[[limit]]\nmetric = 'fps'\nagainst = 'base'\nmin = 1", "compares no two cells"),
    ] {
        project.write("spec.toml", format!("{SPEC}{keys}"));
        project.runner("spec.toml").code(2).complains(&[message]);
    }
}

/// The model is wrong on the `WRONG` items from `FIRST` on, and `SURE` is its best score.
const TRAIN: &str = "import json
json.dump(dict(first=FIRST, wrong=WRONG, sure=SURE), open('model.json', 'w'))";

const CLASSIFIER: &str = "import json
request = json.loads(input())
model = json.load(open(request['files']['model']))
def scores(item):
    number = int(item['name'][:-4])
    best = (number + (0 <= number - model['first'] < model['wrong'])) % 2
    values = [model['sure'] if own == best else 0.0 for own in (0, 1)]
    return [dict(name='y', dtype='float64', shape=[1, 2], values=values)]
def send(event, **fields): print(json.dumps({'event': event, **fields}))
if request['action'] == 'describe':
    send('signature', inputs=[dict(name='x', dtype='uint8', shape=[1, 2, 2, 3])])
else:
    send('loaded')
    send('samples', samples_ms=[1.0] * request['timed'], load_ms=1, cpu_ms=1, peak_rss_bytes=1)
    send('output', output={'items': list(map(scores, request['data']['items']))})
";

const ITEMS: usize = 2_000;

fn train(project: &Project, first: usize, wrong: usize, sure: f64) {
    project.write("train.py", format!("FIRST, WRONG, SURE = {first}, {wrong}, {sure}\n{TRAIN}"));
}

fn trained(rules: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'infer'\nrun = {{ processes = 2, timed = 1 }}\n\
         inputs.x = {{ image = 'pictures', truth = 'truth.csv' }}\n\
         [models.m]\nbackend = 'worker'\ncommand = ['python3', '-S', 'w.py']\n\
         files.model = 'model.json'\nbuild = ['python3', '-S', 'train.py']\n{rules}"
    ));
    project.write("w.py", CLASSIFIER).write("pictures/.keep", "");
    let mut truth = String::from("file,label\n");
    for number in 0..ITEMS {
        image::RgbImage::new(2, 2).save(project.path(&format!("pictures/{number}.bmp"))).unwrap();
        truth += &format!("{number}.bmp,{}\n", number % 2);
    }
    project.write("truth.csv", truth).write(".gitignore", "model.json\npictures\nreports\n");
    train(&project, 0, 100, 0.9);
    git(&project, "init --quiet");
    commit(&project);
    project
}

#[test]
fn a_new_thread_count_is_held_to_the_older_quality() {
    let limit = "[[limit]]\nmetric = 'top1_change'\nagainst = 'base'\nmin = -0.01";
    let project = trained(&format!("[base]\nanswers = false\n{limit}"));
    project.write("spec.toml", project.read("spec.toml") + "\n[matrix]\nthreads = [1, 2]");
    project.run("--base HEAD --verify", 0);

    project.write("w.py", CLASSIFIER.replace("model['wrong']", "100 * request['threads']"));
    let ran = project.runner("spec.toml --base HEAD --verify");

    ran.code(1).says(&["fail limit m/x/threads=2"]);
}

#[test]
fn a_retrained_model_passes_at_the_same_accuracy_and_fails_two_points_worse() {
    let limit = "[[limit]]\nmetric = 'top1_change'\nagainst = 'base'\nmin = -0.01";
    let project = trained(&format!("[base]\nanswers = false\n{limit}"));
    let files = || {
        let walk = walkdir::WalkDir::new(project.path("")).sort_by_file_name().into_iter();
        let files = walk.filter_entry(|entry| entry.file_name() != "reports").flatten();
        files.map(|file| (std::fs::read(file.path()).ok(), file.into_path())).collect::<Vec<_>>()
    };

    train(&project, 10, 100, 0.7);
    assert_eq!(project.run("", 0)["verdict"], "unchecked");
    let built = files();
    let report = project.run("--base HEAD --format json,comment", 0);
    assert_eq!(verdicts(&report), ["pass limit", "pass base"]);
    has(&project.read("reports/spec.comment.md"), &["| 95.00 % → 95.00 % | +0.00 points (-"]);
    assert!(files() == built);

    train(&project, 0, 140, 0.7);
    let report = project.run("--base HEAD", 1);
    assert_eq!(verdicts(&report), ["fail limit", "pass base"]);
    close(&report["checks"][0]["actual"], -0.02);
}

#[test]
fn a_clearly_worse_quality_fails_by_default_and_an_edited_truth_needs_a_review() {
    let project = trained("[base]\nmin_pass_rate = 0.9");

    train(&project, 0, 60, 0.9);
    assert_eq!(verdicts(&project.run("--base HEAD --verify", 0)), ["pass parity", "pass quality"]);
    train(&project, 0, 140, 0.9);
    assert_eq!(verdicts(&project.run("--base HEAD --verify", 1)), ["pass parity", "fail quality"]);

    let mut truth = project.read("truth.csv");
    for number in 100..140 {
        let row = |class| format!("\n{number}.bmp,{}\n", class % 2);
        truth = truth.replace(&row(number), &row(number + 1));
    }
    has(
        &text(&project.write("truth.csv", truth).run("--base HEAD --verify", 3)),
        &["same items and truth"],
    );
    let limit = "--set limit=[{metric='top1_change',min=-0.01,against='base'}]";
    let report = project.run(&format!("--base HEAD --verify {limit}"), 3);
    assert!(verdicts(&report).contains(&"inconclusive limit".into()));
    let report = project.run("--base HEAD --verify --new-rules", 0);
    close(&report["comparisons"][0]["quality"]["top1"]["change"], 0.02);

    commit(project.write(".gitignore", "model.json\npictures\n"));
    has(&project.runner("history reports/spec.json").code(0).stdout, &["| 95.00 % (93."]);
}
