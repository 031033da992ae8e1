//! `[[limit]]`, and the rule for noise.

use serde_json::Value;

use crate::support::{Project, cell, close, has, list, text};

fn limited(limit: &str, b: &str) -> Project {
    Project::scripted(
        &format!("[run]\ntimed = 3\n[[limit]]\n{limit}"),
        &[("a", "options.ms = 3"), ("b", &format!("options = {{ log = 'log', {b} }}"))],
    )
}

fn processes(report: &Value) -> [usize; 2] {
    ["a", "b"].map(|model| list(&cell(report, model)["processes"]).len())
}

#[test]
fn each_kind_of_figure_passes_on_its_bound_and_fails_just_past_it() {
    let project =
        limited("metric = 'fps'\nwhere.model = 'b'\nmin = 0", "samples = [1, 2, 6], rss = 1000");
    let figures = [
        ("fps", 500.0),
        ("speedup", 1.5),
        ("mean", 3.0),
        ("latency_ms.median", 2.0),
        ("p95_ms", 5.6),
        ("p99", 5.92),
        ("min", 1.0),
        ("max", 6.0),
        ("stddev", (14.0_f64 / 3.0).sqrt()),
        ("peak_rss_bytes", 1000.0),
        ("load_ms", 1.0),
    ];
    for (metric, figure) in figures {
        let run = |bounds: String, code| {
            project.run(&format!("--processes 2 --set limit.0.metric={metric} {bounds}"), code)
        };

        close(
            &run(format!("--set limit.0.min={figure} --set limit.0.max={figure}"), 0)["checks"][0]
                ["actual"],
            figure,
        );
        run(format!("--set limit.0.min={}", figure * 1.001), 1);
        run(format!("--set limit.0.max={}", figure * 0.999), 1);
    }
}

#[test]
fn one_disturbed_process_does_not_fail_a_limit() {
    let report = limited("metric = 'speedup'\nmin = 2.9", "each_ms = [1, 1, 9, 1, 1]").run("", 0);

    assert_eq!(processes(&report), [5, 5]);
}

#[test]
fn a_limit_in_doubt_gets_more_processes_on_both_sides_and_then_is_inconclusive() {
    let project = limited("metric = 'speedup'\nmin = 2", "each_ms = [1, 2.5]");

    let report = project.run("--processes 2 --set run.max_processes=2", 3);
    assert_eq!([&report["verdict"], &report["checks"][0]["verdict"]], ["inconclusive"; 2]);
    assert_eq!(
        processes(&project.run("--set limit.0.min=2.4 --processes 2 --set run.max_processes=8", 3)),
        [8, 8]
    );
    project.run("--set limit.0.min=2.4 --processes 2 --set run.max_processes=2 --strict", 1);
    let decided =
        limited("metric = 'fps'\nwhere.model = 'b'\nmin = 900", "ms = 2").run("--processes 1", 1);
    assert_eq!(processes(&decided), [1, 5]);
}

#[test]
fn a_limit_with_nothing_to_check_fails_and_a_mistyped_one_is_invalid() {
    let project = limited("metric = 'speedup'\nmin = 1", "ms = 1");
    let message = |flags: &str| {
        text(&project.run(&format!("--processes 1 {flags}"), 1)["checks"][0]["message"])
    };

    has(&message("--set limit.0.where.model=a"), &["nothing to check"]);
    has(&message("--set limit.0.where.threads=9"), &["nothing to check"]);
    has(&message("--set limit.0.metric=peak_device_bytes"), &["no peak_device_bytes"]);
    has(&message("--set models.b.options.act=exit"), &["b/x/threads=1 failed"]);
    project
        .runner("spec.toml --set limit.0.metric=speedpu")
        .code(2)
        .complains(&["did you mean `speedup`?"]);
    project.runner("spec.toml --set limit.0.max=0.5").code(2).complains(&["`min` is above `max`"]);
    limited("metric = 'fps'", "ms = 1")
        .runner("spec.toml")
        .code(2)
        .complains(&["needs `min`, `max` or both"]);
    project.runner("spec.toml --verify --strict --set limit.0.min=99").code(0);
}

#[test]
fn a_limit_reports_its_one_bound_and_loading_has_an_interval() {
    let report = limited("metric = 'load_ms'\nmax = 2", "ms = 1").run("", 0);

    assert_eq!(report["checks"][0]["expected"], 2.0);
    assert!(report["checks"][0]["message"].as_str().unwrap().contains("interval"));
}
