//! The figures in a report, and its files.

use serde_json::json;

use crate::support::{Project, Ran, cell, close, has, list, text};

#[test]
fn the_answer_compares_a_pinned_model_with_the_baseline_at_its_best() {
    let project = Project::scripted(
        "baseline = 'cpu'\n[run]\nprocesses = 2\n[matrix]\nthreads = [1, 4, 2]",
        &[("tpu", "threads = 1\noptions.ms = 0.5"), ("cpu", "options = { ms = 8, scaling = 1 }")],
    );

    let report = project.run("", 0);
    let comparisons = list(&report["comparisons"]);
    assert_eq!(
        comparisons.iter().map(|c| text(&c["baseline"])).collect::<Vec<_>>(),
        ["cpu/x/threads=1", "cpu/x/threads=4", "cpu/x/threads=2"]
    );
    comparisons
        .iter()
        .zip([16.0, 4.0, 8.0])
        .for_each(|(comparison, ratio)| close(&comparison["speedup"], ratio));
    close(&report["summary"][0]["improvement_percent"], 75.0);
    let markdown = project.read("reports/spec.md");
    assert!(markdown.starts_with("# spec\n\n**tpu on 1 thread is 4.00× as fast as cpu on 4 threads, its best thread count (95 % interval 4.00–4.00). tpu was not checked.**"), "{markdown}");
    has(
        &markdown,
        &[
            "| Mean ms |",
            "| tpu | 1 | 0.500 | 0.500–0.500 | 0.500 | 0.500 | 2000 | 1.00 | 4.00× (4.00–4.00) |",
            "## Machine",
        ],
    );
}

#[test]
fn one_process_gives_no_interval_and_an_interval_over_one_claims_nothing() {
    let project = Project::scripted(
        "",
        &[("a", "options = { log = 'log', each_ms = [1, 2] }"), ("b", "options.ms = 1.2")],
    );

    project.runner("spec.toml --processes 2").code(0).says(&["There is no clear difference"]);
    let report = project.run("--processes 1", 0);
    assert!(
        cell(&report, "a")["latency_ms"]["ci95"].is_null()
            && report["comparisons"][0]["ci95"].is_null()
    );
    has(&project.read("reports/spec.md"), &["one process, so no interval"]);
}

#[test]
fn outputs_that_differ_between_processes_are_reported() {
    let project = Project::scripted(
        "[run]\nprocesses = 2",
        &[("a", "options = { log = 'log', each_values = [[1], [2]] }"), ("b", "")],
    );

    let report = project.run("", 0);
    assert_eq!(
        [&cell(&report, "a")["deterministic"], &cell(&report, "b")["deterministic"]],
        [false, true]
    );
    has(&text(&report["warnings"]), &["a/x/threads=1: not deterministic"]);
}

#[test]
fn a_report_holds_no_absolute_path_and_no_value_of_env() {
    let project = Project::scripted(
        "",
        &[(
            "m",
            "env.TOKEN = 'hunter2-secret'\noptions = { act = 'exit', stderr = '$TOKEN in \"${ROOT}/x.py\", /home/ann/y and $PYTHONPATH' }",
        )],
    );
    project.write("a folder/w.bin", "abc");

    Ran::of(
        project
            .command("spec.toml --set")
            .arg(format!("models.m.files.w={}", project.path("a folder/w.bin").display())),
    )
    .code(1);
    for file in ["reports/spec.json", "reports/spec.md"] {
        let content = project.read(file);
        has(&content, &["x.py"]);
        for private in ["hunter2", "/ann", crate::support::ROOT, project.path("").to_str().unwrap()]
        {
            assert!(!content.contains(private), "{private} is in {content}");
        }
    }
}

#[test]
fn a_partial_or_verifying_run_never_replaces_a_whole_report() {
    let project = Project::scripted("[run]\nprocesses = 1", &[("a", ""), ("b", "")]);

    assert_eq!(project.run("--only a", 0)["complete"], false);
    let whole = project.run("", 0);
    assert_eq!(project.run("--only a", 0), whole);
    assert_eq!(project.run("--verify", 0), whole);
    assert_eq!(list(&project.report("spec.partial")["cells"]).len(), 1);
    assert_eq!(
        cell(&project.report("spec.verify"), "a")["processes"][0]["samples_ms"],
        json!([1.0])
    );
    assert_eq!(project.list("reports/.runner"), [".gitignore"]);
}

#[test]
fn a_spec_that_stops_the_command_leaves_no_old_pass_of_the_specs_after_it() {
    let project = Project::scripted("[run]\nprocesses = 1", &[("a", "")]);
    project.write("other.toml", project.read("spec.toml"));
    project.runner("other.toml spec.toml --format junit").code(0);

    project.runner("other.toml spec.toml --format junit --base no-such-revision").code(2);
    assert_eq!(project.list("reports"), [".runner"]);
}

#[test]
fn several_specs_give_a_report_each_and_the_worst_exit_code() {
    let project = Project::scripted("[run]\nprocesses = 1", &[("a", "")]);
    project.write(
        "other.toml",
        project.read("spec.toml").replace("[inputs", "files.w = 'absent'\n[inputs"),
    );

    project.runner("other.toml spec.toml --format json").code(1).complains(&["absent"]);
    assert_eq!(project.list("reports"), [".runner", "spec.json"]);
    project.runner("spec.toml spec.toml").code(2).complains(&["collide"]);
}
