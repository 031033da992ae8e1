//! Which files under a report's name are replaced, removed and kept.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::hung::{signal, start_until_hung};
use crate::support::{Project, has, root};

const ALL: &str = "--format md,json,html,csv,junit,comment";
const FAILING: &str = "--set models.m.options.act=exit";

/// It gives each token of a text the probability that the file `share` holds.
const LANGUAGE_MODEL: &str = "import math, runner_worker
class Model:
    def __init__(self, cell): self.share = float(open('share').read())
    def tokenize(self, text): return [byte % 2 for byte in text.encode()]
    def call(self): return {'prompt_tokens': [1], 'generated_tokens': [1, 0], 'generated_text': 'a'}
    def score(self, prompt, tokens):
        right, wrong = math.log(self.share), math.log(1 - self.share)
        return [[wrong, right] if token else [right, wrong] for token in tokens]
runner_worker.serve(Model)";

fn one_model() -> Project {
    let project = Project::scripted("run.processes = 1", &[("m", "")]);
    project.write("notes.md.j2", "{{ report.cells[0].status }}\n");
    project
}

#[test]
fn a_users_file_is_not_taken_for_a_report_by_its_words() {
    let files = [
        ("md", "# spec\n\n**Notes.**\n\nVerdict pass: 1 cell ok.\n"),
        ("comment.md", "Verdict pass, on the whole."),
        ("html", "<p class=\"answer\">Verdict pass</p>"),
        ("json", r#"{"format": "mine", "verdict": "good"}"#),
        ("csv", "id,model,input,remark\n1,a,b,c\n"),
        ("junit.xml", "<testsuite name=\"mine\"><system-out></system-out></testsuite>"),
        ("latency.svg", "<svg class=\"chart\"/>"),
        ("notes.md", "My own."),
    ];
    for (ending, content) in files {
        let (project, name) = (one_model(), format!("reports/spec.{ending}"));

        let flags = format!("spec.toml {ALL} --template notes.md.j2");
        project.write(&name, content).runner(&flags).code(2).complains(&[&name, "would replace"]);
        assert_eq!(project.read(&name), content);
        project.runner("spec.toml --format json --set name=other").code(0);
    }
}

#[test]
fn a_report_with_notes_added_and_a_copy_of_one_are_the_users() {
    let project = one_model();
    project.run("--template notes.md.j2", 0);
    let report = project.read("reports/spec.md");
    let chart = project.read("reports/spec.latency.svg");
    project.write("reports/spec.old.md", &report).write("reports/spec.old.svg", &chart);
    project.write("reports/spec.notes.md", "ok, I think");

    project.run("", 0);
    assert_eq!(project.read("reports/spec.old.md"), report);
    assert_eq!(project.read("reports/spec.old.svg"), chart);
    assert_eq!(project.read("reports/spec.notes.md"), "ok, I think");
    project.write("reports/spec.md", report + "\nMy notes.\n").runner("spec.toml").code(2);
}

#[test]
fn a_report_with_a_merge_conflict_or_other_line_ends_is_replaced() {
    let project = one_model();
    project.run(&format!("{ALL} --template notes.md.j2"), 0);
    for name in project.list("reports").iter().filter(|name| name.starts_with("spec")) {
        let path = format!("reports/{name}");
        let mut text = project.read(&path);
        if !name.ends_with("notes.md") {
            text = text.replacen('\n', "\n<<<<<<< ours\n=======\n>>>>>>> theirs\n", 1);
        }
        project.write(&path, text.replace('\n', "\r\n"));
    }

    project.run(&format!("{ALL} --template notes.md.j2 {FAILING}"), 1);
    assert_eq!(project.read("reports/spec.notes.md"), "failed\n");
}

#[test]
fn the_files_that_were_stored_without_a_mark_are_replaced() {
    let project = one_model();
    for entry in fs::read_dir(root("tests/fixtures/unmarked")).unwrap().flatten() {
        let name = format!("reports/{}", entry.file_name().display());
        project.write(&name, fs::read(entry.path()).unwrap());
    }

    project.run(&format!("{ALL} --template notes.md.j2 {FAILING}"), 1);
    assert_eq!(project.read("reports/spec.notes.md"), "failed\n");
    assert!(!project.path("reports/spec.latency.svg").exists());
    project.runner("explain spec.toml").code(0);
}

#[test]
fn every_committed_report_can_be_replaced() {
    let project = one_model();
    let mut names = Vec::new();
    for entry in fs::read_dir(root("reports")).unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if let Ok(content) = fs::read(entry.path()) {
            project.write(&format!("reports/{name}"), content);
            names.extend(name.strip_suffix(".md").map(String::from));
        }
    }

    assert!(!names.is_empty());
    for name in names {
        project.runner(&format!("spec.toml --set name={name} {FAILING}")).code(1);
    }
    // Nothing was timed, so no chart belongs to these reports.
    assert!(!project.list("reports").iter().any(|name| name.ends_with(".svg")));
}

#[test]
fn no_output_of_a_template_outlives_its_report() {
    for (flags, code) in [
        (FAILING, 1),
        ("--template notes.md.j2 --set models.m.files.w=absent", 1),
        ("--template notes.md.j2 --verify --set models.m.options.act=exit", 1),
        ("--template faulty/notes.md.j2", 2),
    ] {
        let project = one_model();
        project.write("faulty/notes.md.j2", "{{ absent }}").run("--template notes.md.j2", 0);

        project.runner(&format!("spec.toml {flags}")).code(code);
        assert!(!project.path("reports/spec.notes.md").exists(), "{flags}");
    }
}

#[test]
fn no_green_junit_file_outlives_a_template_that_cannot_be_read() {
    let project = one_model();
    project.run("--format json,junit", 0);
    project.run("--format json,junit --verify", 0);

    project.runner("spec.toml --format junit --template absent.j2").code(2);
    assert_eq!(project.list("reports"), [".runner", "spec.json", "spec.verify.json"]);
}

#[test]
fn an_interrupted_runs_report_goes_when_the_run_is_finished() {
    let project = one_model();
    project.run("", 0);
    let hanging = "options = { log = 'log', each_act = ['family hang', ''] }\n[inputs";
    project.write("spec.toml", project.read("spec.toml").replace("[inputs", hanging));
    signal(start_until_hung(&project, ""), Signal::SIGINT);
    assert!(project.path("reports/spec.partial.md").exists());

    project.run("--resume", 0);
    assert!(!project.list("reports").iter().any(|name| name.contains("partial")));
}

#[test]
fn saved_outputs_of_an_earlier_run_do_not_stand_for_a_cell_that_failed() {
    let project = one_model();
    let folder = "saved/spec/m/x/threads=1";
    project.run("--save-outputs saved", 0);
    assert_eq!(project.list(&format!("{folder}/outputs")), ["y.npy"]);

    project.run(&format!("--save-outputs saved {FAILING}"), 1);
    assert!(project.list(&format!("{folder}/outputs")).is_empty());
    assert!(!project.path(&format!("{folder}/output.json")).exists());
}

#[test]
fn a_change_of_quality_alone_replaces_the_report_and_shows_in_a_comparison() {
    let project = Project::new(
        "task = 'generate'\nreport.update = 'on-change'\n\
         inputs.x = { corpus = 'text.txt', context = 16 }\n\
         models.m = { backend = 'worker', command = ['python3', 'w.py'] }",
    );
    project.write("w.py", LANGUAGE_MODEL).write("text.txt", "some words\n".repeat(40));
    let before = project.write("share", "0.5").run("--verify", 0);
    project.write("before.json", before.to_string());
    project.runner("spec.toml --verify").code(0).complains(&["left the report spec alone"]);

    project.write("share", "0.25").run("--verify", 0);
    project
        .runner("compare before.json reports/spec.json")
        .code(0)
        .says(&["of quality changed", "| m/x/threads=1: perplexity | 2 | 4 |"]);
}

#[test]
fn a_workers_words_mention_nobody_in_the_comment() {
    let words = "ask @octocat (@a/b) of #12, a/b#3, GH-4, https://github.com/a/b/pull/5, me@host";
    let keys = format!("options = {{ act = 'exit', stderr = '{words}' }}");
    let project = Project::scripted("", &[("m", &keys)]);

    project.runner("spec.toml --format comment").code(1);
    let comment = project.read("reports/spec.comment.md");
    for reference in ["@octocat", "@a", "#12", "#3", "GH-4", "github.com/"] {
        assert!(!comment.contains(reference), "{reference} is in {comment}");
    }
    has(&comment.replace("<!---->", "").replace('\\', ""), &[words]);
}
