//! The reports and goldens that release 80da8c9 wrote still open whole.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Project, close, has, list, root, text};

const FIXTURES: &str = "tests/fixtures/80da8c9";

fn released() -> Project {
    let project = Project::new("");
    for entry in walkdir::WalkDir::new(root(FIXTURES)).into_iter().map(Result::unwrap) {
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(root(FIXTURES)).unwrap();
            project.write(name.to_str().unwrap(), fs::read(entry.path()).unwrap());
        }
    }
    project.write("stand_in.py", fs::read(root("tests/workers/stand_in.py")).unwrap());
    project
}

fn stored(project: &Project, name: &str) -> Value {
    serde_json::from_str(&project.read(&format!("reports/{name}"))).unwrap()
}

/// The one JSON report in a folder.
fn written(project: &Project, folder: &str) -> Value {
    let file = project.list(folder).into_iter().find(|file| file.ends_with(".json")).unwrap();
    project.valid(&format!("{folder}/{file}"), "report")
}

/// The places at which `new` lacks or changes what `old` has. It may have further fields.
fn losses(place: &str, old: &Value, new: &Value) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let of_field = |(key, old): (&String, &Value)| match new.get(key) {
                Some(new) => losses(&format!("{place}.{key}"), old, new),
                None => vec![format!("{place}.{key} is gone")],
            };
            old.iter().flat_map(of_field).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => (0..old.len())
            .flat_map(|index| losses(&format!("{place}[{index}]"), &old[index], &new[index]))
            .collect(),
        _ if old == new => Vec::new(),
        _ => vec![format!("{place} was {old}, and is {new}")],
    }
}

/// Each check's kind, cell and verdict.
fn verdicts(report: &Value) -> Vec<String> {
    let line = |check: &Value| ["kind", "cell", "verdict"].map(|key| text(&check[key])).join(" ");
    let mut lines: Vec<String> = list(&report["checks"]).iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn the_fixtures_are_unedited() {
    let digest = "import pathlib
files = sorted(pathlib.Path(ROOT, 'tests/fixtures/80da8c9').rglob('*'))
print(hashlib.sha256(b''.join(file.read_bytes() for file in files if file.is_file())).hexdigest())";

    assert_eq!(
        Project::new("").python(digest),
        "dc3185c2124517db2ded6b91c4fb1d458a48bc86cc6639ea3cf7457a3a4313fe"
    );
}

#[test]
fn every_report_renders_in_every_format_and_loses_no_field() {
    let project = released();
    let names = project.list("reports");
    assert_eq!(names.len(), 16);

    for name in names {
        let formats = "json,md,html,csv,junit,comment";
        project.runner(&format!("render reports/{name} --out {name}.d --format {formats}")).code(0);

        let (mut old, new) = (stored(&project, &name), written(&project, &format!("{name}.d")));
        if list(&old["checks"]).is_empty() && new["verdict"] == "unchecked" {
            old["verdict"] = json!("unchecked");
        }
        assert_eq!(losses(&name, &old, &new), [""; 0]);
    }
}

#[test]
fn every_report_compares_with_itself() {
    let project = released();

    for name in project.list("reports") {
        let ran = project.runner(&format!("compare reports/{name} reports/{name}")).code(0);

        has(&ran.stdout, &["the same outputs"]);
        assert!(!ran.stdout.contains("### Verdicts"), "{}", ran.stdout);
    }
}

#[test]
fn a_report_compares_with_a_run_of_today() {
    let project = released();
    project.runner("plain.toml --set models.new.options.ms=10 --out today").code(0);

    let ran = project.runner("compare reports/plain.json today/plain.json").code(0);

    ran.says(&["2.00× slower", "the same outputs"]);
}

/// Its limits are on `p95_ms` and `latency_ms.p95`, and on a speed-up that spans the shards.
#[test]
fn the_shards_merge_to_what_that_release_made_of_them() {
    let project = released();

    let shards = "reports/split.shard-1-of-2.json reports/split.shard-2-of-2.json";
    project.runner(&format!("merge {shards} --out merged")).code(0);

    let (old, new) = (stored(&project, "split.merged.json"), written(&project, "merged"));
    for field in ["verdict", "complete", "decision", "cells", "comparisons", "summary", "spec"] {
        assert_eq!(losses(field, &old[field], &new[field]), [""; 0]);
    }
    assert_eq!(verdicts(&new), verdicts(&old));
    let limits = list(&new["checks"]).iter().filter(|check| check["kind"] == "limit");
    let figures: Vec<&Value> = limits.map(|check| &check["actual"]).collect();
    assert_eq!(figures.len(), 3);
    for (figure, expected) in figures.into_iter().zip([2.0, 5.0, 10.0]) {
        close(figure, expected);
    }
}

#[test]
fn the_goldens_of_each_task_pass_the_same_model_and_fail_another() {
    let project = released();

    for task in ["infer", "tokenize", "generate", "speech-tokens"] {
        let run = format!("{task}.toml --platform example --format json --out {task}");
        project.runner(&format!("{run} --strict")).code(0);
        let old = stored(&project, &format!("{task}.json"));
        assert_eq!(verdicts(&written(&project, task)), verdicts(&old));

        let changes = "--set models.new.options.shift=1 --set models.old.options.ms=20";
        project.runner(&format!("{run} {changes}")).code(1);
        has(
            &verdicts(&written(&project, task)).join("\n"),
            &["outputs new/x/threads=1 fail", "speed old/x/threads=1 fail"],
        );
    }
}

#[test]
fn the_golden_of_a_server_passes_the_same_weights_and_fails_others() {
    let project = released();

    project.runner("served.toml --verify --strict --out today").code(0);

    let other = project.read("served.toml").replace(r#""${PORT}""#, r#""${PORT}", "--weights=b""#);
    project.write("served.toml", other).runner("served.toml --verify --out today").code(1);
    has(&verdicts(&written(&project, "today")).join("\n"), &["outputs old/x/threads=1 fail"]);
}

/// The verdict depends on how this machine's probes compare with the stored ones.
#[test]
fn a_speed_golden_with_probes_gives_its_figure_and_passes_no_slower_model() {
    let project = released();

    let slower = "--set models.new.options.ms=50";
    project.runner(&format!("probes.toml --platform example --out today {slower}"));

    let report = written(&project, "today");
    let [check] = list(&report["checks"]) else { panic!("{}", report["checks"]) };
    close(&check["expected"], 200.0);
    assert!(check["verdict"] == "fail" || check["verdict"] == "inconclusive", "{check}");
}
