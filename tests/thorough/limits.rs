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
        limited("metric = 'fps'\nwhere.model = 'b'\nmin = 1", "samples = [1, 2, 6], rss = 1000");
    let figures = [
        ("fps", 1000.0 / 3.0),
        ("speedup", 1.0),
        ("mean", 3.0),
        ("median", 2.0),
        ("p95", 6.0),
        ("p99", 6.0),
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
        run(format!("--set limit.0.min=0 --set limit.0.max={}", figure * 0.999), 1);
    }
}

#[test]
fn one_disturbed_process_does_not_fail_a_limit_but_one_in_five_does() {
    let limit = "metric = 'speedup'\nmin = 2.9";
    let once = format!("each_ms = [1, 1, 9{}]", ", 1".repeat(17));

    assert_eq!(processes(&limited(limit, &once).run("", 3)), [20, 20]);
    limited(limit, "each_ms = [1, 1, 9, 1, 1]").run("", 1);
}

#[test]
fn a_noisy_limit_gets_more_processes_on_both_sides_and_then_is_inconclusive() {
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

#[test]
fn a_limit_gates_on_the_figure_that_the_report_prints() {
    let slow_now_and_then = "samples = [1, 1, 358]";
    let report = limited("metric = 'speedup'\nmin = 0.9", slow_now_and_then).run("", 1);
    close(&report["checks"][0]["actual"], 0.025);
    close(&report["comparisons"][0]["speedup"], 0.025);
    limited("metric = 'fps'\nwhere.model = 'b'\nmin = 500", slow_now_and_then).run("", 1);

    let p99 = "metric = 'p99'\nwhere.model = 'b'\nmax = 10";
    let report = limited(p99, "each_ms = [1, 1, 1, 1, 500]").run("", 1);
    assert_eq!(report["checks"][0]["actual"], cell(&report, "b")["latency_ms"]["p99"]);
}

#[test]
fn an_estimate_inside_the_bounds_does_not_pass_while_its_interval_is_not() {
    let project = limited("metric = 'speedup'\nmin = 1.5", "each_ms = [1, 1.2, 1.8, 2.2, 3]");

    let report = project.run("--set run.max_processes=5", 3);
    assert!(report["checks"][0]["actual"].as_f64().unwrap() > 1.5);
    has(&text(&report["checks"][0]["message"]), &["more rounds would settle it"]);
}

#[test]
fn precision_adds_rounds_where_there_is_no_check_and_warns_when_they_run_out() {
    let wavering = "options = { log = 'log', each_ms = [1, 1.02, 1.04] }";
    let project = Project::scripted("run.timed = 1", &[("a", ""), ("b", wavering)]);

    assert_eq!(processes(&project.run("--precision 0.5", 0)), [5, 5]);
    assert_eq!(processes(&project.run("--precision 0.015", 0)), [10, 10]);
    let report = project.run("--precision 0.0001 --set run.max_processes=7", 0);
    assert_eq!(processes(&report), [7, 7]);
    has(&text(&report["warnings"]), &["short of `precision`"]);
    let alone = Project::scripted("run.timed = 1", &[("b", wavering)]);
    let report = alone.run("--precision 0.0001 --set run.max_processes=7", 0);
    assert_eq!(list(&cell(&report, "b")["processes"]).len(), 7);
}
