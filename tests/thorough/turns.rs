//! Turns, what happens when they cannot serve, and figures that must be whole.

use std::process::Stdio;

use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::{Project, cell, close, eventually, failed, has, is_alive, list, text};

/// Two models, `a` and `b`, on `tests/workers/helped.py`, each with the given options.
fn pair(head: &str, a: &str, b: &str) -> Project {
    let models = [("a", a), ("b", b)].map(|(name, options)| {
        format!(
            "[models.{name}]\nbackend = 'worker'\n\
             command = ['python3', '-S', '${{ROOT}}/tests/workers/helped.py']\n\
             options = {{ name = '{name}', {options} }}\n"
        )
    });
    let project = Project::new(&format!(
        "task = 'infer'\ninputs.x.random = true\n{head}\n{}",
        models.concat()
    ));
    project.write("pids", "");
    project
}

const BRIEF: &str = "run = { processes = 2, warmup = 0, timed = 8 }";

fn each_process(report: &Value, model: &str, field: &str) -> Vec<Value> {
    list(&cell(report, model)["processes"]).iter().map(|process| process[field].clone()).collect()
}

/// How often the log goes from one process's calls to another's.
fn switches(log: &str) -> usize {
    log.lines().map(|line| line.split(' ').nth(1)).dedup().count() - 1
}

#[test]
fn compared_cells_take_turns_while_the_others_are_stopped_also_behind_a_launcher() {
    for flags in ["", "--launcher env"] {
        let project = pair(BRIEF, "log = 'log', ms = 20", "log = 'log', ms = 20");

        let report = project.run(flags, 0);
        let log = project.read("log");
        assert_eq!(log.lines().count(), 2 * 2 * 8, "no warm-up means no untimed call");
        assert!(switches(&log) >= 8, "{log}");
        // A stop takes a moment to arrive, so the second call of each turn is the one to look at.
        for line in log.lines().skip(1).step_by(2) {
            let living = line.split(' ').skip(2).filter(|state| *state != "gone").collect_vec();
            assert_eq!(living, ["T"], "{log}");
        }
        assert_eq!(each_process(&report, "b", "round"), [0, 1]);
        assert_eq!(each_process(&report, "b", "in_turns"), [true, true]);
        assert_eq!(report["comparisons"][0]["paired"], true);
    }
}

#[test]
fn whole_processes_run_when_asked_for_or_under_a_cooldown() {
    for (setting, paired) in [("schedule=processes", false), ("cooldown=1ms", true)] {
        let project = pair(BRIEF, "log = 'log'", "log = 'log'");

        let report = project.run(&format!("--set run.{setting}"), 0);
        assert_eq!(switches(&project.read("log")), 3);
        assert_eq!(report["comparisons"][0]["paired"], paired);
        assert_eq!(text(&cell(&report, "a")["notes"]).contains("`cooldown` is set"), paired);
    }
}

#[test]
fn a_speedup_comes_from_the_ratios_within_rounds() {
    let models = [
        ("a", "options = { log = 'a', each_ms = [2, 20, 6, 90, 4] }"),
        ("b", "options = { log = 'b', each_ms = [1, 10, 3, 45, 2] }"),
    ];
    let project = Project::scripted("run.timed = 1", &models);

    project.runner("spec.toml").code(0).complains(&["does not take turns"]);
    let comparison = &project.report("spec")["comparisons"][0];
    for figure in [&comparison["speedup"], &comparison["ci95"][0], &comparison["ci95"][1]] {
        close(figure, 2.0);
    }
    project.runner("spec.toml --set run.schedule=processes").code(0).says(&["too few to tell"]);
}

#[test]
fn a_device_that_only_one_process_can_open_falls_back_and_says_so() {
    let project = pair(BRIEF, "device = 'tpu'", "device = 'tpu'");

    let report = project.run("--set models.a.optional=true --set models.b.optional=true", 0);
    for model in ["a", "b"] {
        assert_eq!(each_process(&report, model, "round"), [0, 1]);
    }
    has(&text(&report["warnings"]), &["whole processes", "the device is busy"]);
}

#[test]
fn a_crash_that_company_did_not_cause_is_not_excused_by_a_second_try() {
    let report = pair(BRIEF, "ms = 0", "crash_once = 'crashed'").run("", 1);

    failed(&report, "b", &["SIGABRT"]);
}

#[test]
fn time_spent_stopped_does_not_count_towards_the_timeout() {
    let project = pair(BRIEF, "ms = 0", "ms = 400");

    let report = project.run("--processes 1 --set models.a.run.timeout=2s", 0);
    assert_eq!(each_process(&report, "a", "in_turns"), [true]);
    assert!(!text(&report["warnings"]).contains("whole processes"));
}

#[test]
fn no_stopped_worker_is_left_behind() {
    for by in [Signal::SIGINT, Signal::SIGKILL] {
        let project = pair(BRIEF, "ms = 0", "hang_at = 3");
        let mut command = project.command("spec.toml");
        let mut runner = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("one worker hangs", || project.path("hung").exists());

        kill(Pid::from_raw(runner.id() as i32), by).unwrap();
        runner.wait().unwrap();
        let pids = project.read("pids");
        assert_eq!(pids.lines().count(), 2);
        eventually("both workers are gone", || !pids.lines().any(is_alive));
    }
}

#[test]
fn a_model_that_is_wrong_on_every_other_call_fails_parity() {
    let head = format!("{BRIEF}\nparity = [{{ reference = 'a', candidate = 'b' }}]");

    let report = pair(&head, "ms = 0", "flaky = true").run("--processes 1", 1);
    assert_eq!(cell(&report, "b")["deterministic"], false);
    assert_eq!(report["checks"][0]["verdict"], "fail");
}

#[test]
fn a_speedup_between_unlike_work_is_in_doubt_and_another_layout_is_not() {
    let project = Project::scripted("run.processes = 1", &[("a", "shape = [8, 4]"), ("b", "")]);

    let report = project.run("--set models.b.shape=[1,4]", 0);
    has(&text(&report["warnings"]), &["other work than a/x/threads=1", "is 4, against 8×4"]);
    let report = project.run("--set models.b.shape=[1,4,8]", 0);
    assert!(!text(&report["warnings"]).contains("other work"));
}

/// A project whose one model, `m`, is the given body of a Python `load`.
fn helped(task: &str, input: &str, body: &str) -> Project {
    let project = Project::new(&format!(
        "task = '{task}'\nrun = {{ processes = 1, warmup = 0, timed = 3 }}\n\
         models.m = {{ backend = 'worker', command = ['python3', '-S', 'w.py'] }}\n\
         inputs.x.{input}"
    ));
    let imports = "import subprocess, sys, time, runner_worker";
    project.write(
        "w.py",
        format!("{imports}\ndef load(cell):\n    {body}\nrunner_worker.serve(load)"),
    );
    project
}

fn figure(report: &Value, pointer: &str) -> f64 {
    cell(report, "m").pointer(pointer).and_then(Value::as_f64).unwrap()
}

#[test]
fn tokens_are_counted_call_by_call() {
    let body = "lengths = iter([100, 100, 10])
    return lambda: {'generated_tokens': [7] * next(lengths)}";

    let report = helped("generate", "prompt = 'p'", body).run("", 0);
    let seconds = figure(&report, "/latency_ms/mean") / 1e3;
    close(&cell(&report, "m")["metrics"]["tokens_per_s"], 70.0 / seconds);
}

#[test]
fn a_lazy_result_is_timed_whole_or_refused() {
    let lazy = "return lambda: (time.sleep(0.05) or [1] for _ in cell.documents())";
    let project = helped("tokenize", "corpus = 'c.txt'", lazy);
    assert!(figure(&project.write("c.txt", "a\nb").run("", 0), "/latency_ms/min") >= 100.0);

    let like_jax = "class Array(list):
        def block_until_ready(self): time.sleep(0.05)
    return lambda: (Array([1]), Array([2]))";
    let project = helped("tokenize", "corpus = 'c.txt'", like_jax);
    assert!(figure(&project.write("c.txt", "a\nb").run("", 0), "/latency_ms/min") >= 100.0);

    let lazy_inside = "return lambda: [map(ord, text) for text in cell.documents()]";
    let project = helped("tokenize", "corpus = 'c.txt'", lazy_inside);
    failed(&project.write("c.txt", "a").run("", 1), "m", &["off the clock"]);
}

#[test]
fn loading_does_not_count_reading_the_input() {
    let body = "start = time.perf_counter()
    documents = cell.documents()
    cell.notes.append(str((time.perf_counter() - start) * 1000))
    return lambda: [[1]] * len(documents)";
    let project = helped("tokenize", "corpus = 'c.txt'", body);

    let report = project.write("c.txt", "a\n".repeat(200_000)).run("--timed 1", 0);
    let reading_ms: f64 = text(&cell(&report, "m")["notes"][0]).parse().unwrap();
    assert!(figure(&report, "/metrics/load_ms") < reading_ms / 2.0);
}

#[test]
fn memory_counts_a_child_that_has_ended() {
    let body =
        "return lambda: subprocess.call([sys.executable, '-S', '-c', 'b\"x\" * (200 << 20)'])";

    let report = helped("infer", "random = true", body).run("--timed 1", 0);
    assert!(figure(&report, "/metrics/peak_rss_bytes") > f64::from(200 << 20));
}

/// A project with a speed golden of `a`, whose stored figures are then changed by `edit`.
fn with_speed_golden(options: &str, edit: impl FnOnce(&mut Value)) -> Project {
    let head = "run = { processes = 3, max_processes = 3, warmup = 0, timed = 4 }\n\
                golden = { path = 'g.json', check = ['speed'] }\n\
                tolerance.throughput = { slower = 0.9, faster = 9 }";
    let project = pair(head, options, options);
    project.runner("spec.toml --only a --bless --platform p").code(0);
    let mut golden = project.valid("g.p.json", "golden-platform");
    edit(&mut golden["cells"]["a/x/threads=1"]);
    project.write("g.p.json", golden.to_string());
    project
}

/// The speed check's message, once the golden's probes say that the machine was far faster.
fn after_the_machine_changed(options: &str, code: i32) -> String {
    let project = with_speed_golden(options, |figures| {
        for probes in figures["probes"].as_array_mut().unwrap() {
            probes["integer_ms"] = (probes["integer_ms"].as_f64().unwrap() / 1000.0).into();
        }
    });
    text(&project.run("--only a --platform p", code)["checks"][0]["message"])
}

#[test]
fn a_speed_golden_from_a_changed_machine_is_inconclusive_unless_the_cell_mostly_waits() {
    has(&after_the_machine_changed("spin = 300_000", 3), &["machine's own speed", "--base"]);
    after_the_machine_changed("ms = 100", 0);
}

#[test]
fn the_machine_is_probed_only_for_a_speed_golden_that_can_use_it() {
    let project = with_speed_golden("ms = 1", |_| {});
    let is_probed = |flags: &str| {
        project.runner(&format!("spec.toml --only a --out probed {flags}"));
        let is_json = |name: &String| name.ends_with(".json");
        let name = project.list("probed").into_iter().find(is_json).unwrap();
        let report = project.valid(&format!("probed/{name}"), "report");
        std::fs::remove_dir_all(project.path("probed")).unwrap();
        !each_process(&report, "a", "probes")[0].is_null()
    };

    assert!(is_probed("--platform p"));
    assert!(!is_probed("--platform other"));
    assert!(!is_probed("--platform p --set models.a.golden=false"));
    assert!(!is_probed("--platform p --bless --set golden.check=['memory'] --set tolerance={}"));
}

#[test]
fn a_speed_golden_without_probes_gives_no_verdict_unless_the_cell_mostly_waits() {
    let waiting = with_speed_golden("ms = 100", |figures| {
        figures.as_object_mut().unwrap().remove("probes").unwrap();
    });
    waiting.run("--only a --platform p", 0);

    let project =
        Project::scripted("golden.check = ['speed']\nrun.max_processes = 5", &[("m", "")]);
    project.runner("spec.toml --bless").code(0).complains(&["will give no verdict"]);
    let report = project.run("", 3);
    has(&text(&report["checks"][0]["message"]), &["without probes", "bless again"]);
}
