//! Starting, limiting and stopping workers.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::hung::{family_is_gone, signal, start_until_hung};
use crate::support::{Project, Ran, assert_valid, cell, failed, has, list, text};

pub fn logged(project: &Project) -> Vec<Value> {
    project.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_worker_that_goes_wrong_costs_its_own_cell_and_nothing_else() {
    let project = Project::scripted(
        "[run]\nprocesses = 2",
        &[
            ("segfault", "options = { act = 'SIGSEGV', stderr = 'last words' }\noptional = true"),
            ("killed", "options.act = 'SIGKILL'"),
            ("hung", "options.act = 'family hang'\nrun.timeout = '3s'"),
            ("hog", "options.act = 'hog hang'\nrun.memory_limit = '100MiB'"),
            ("peaked", "options.rss = 200_000_000\nrun.memory_limit = '100MiB'"),
            ("flood", "options.act = 'flood exit'"),
            ("late", "options.act = 'late'"),
            ("second", "options = { log = 'log', each_act = ['', 'exit'] }"),
            ("noisy", "options.act = 'flood'"),
            ("parent", "options.act = 'family detached'"),
        ],
    );

    let report = project.run("", 1);
    failed(&report, "segfault", &["SIGSEGV", "last words"]);
    failed(&report, "killed", &["SIGKILL"]);
    failed(&report, "hung", &["timed out after 3s"]);
    failed(&report, "hog", &["memory_limit"]);
    failed(&report, "peaked", &["memory_limit"]);
    failed(&report, "flood", &["status 7", "xxx"]);
    failed(&report, "late", &["SIGSEGV"]);
    failed(&report, "second", &["status 7"]);
    assert!(text(&cell(&report, "flood")["reason"]).len() < 5000);
    assert_eq!(
        [&cell(&report, "noisy")["status"], &cell(&report, "parent")["status"]],
        ["ok", "ok"]
    );
    family_is_gone(&project);
}

#[test]
fn reserved_memory_does_not_count_against_the_limit() {
    let project = Project::new(
        "task = 'infer'\n[run]\nprocesses = 1\ntimed = 20\nmemory_limit = '200MiB'\n[models.m]\nbackend = 'worker'\ncommand = ['python3', 'w.py']\n[inputs.x]\nrandom = true",
    );
    project.write(
        "w.py",
        "import mmap, threading, time, runner_worker
def load(cell):
    with open('sparse', 'w+b') as file:
        file.truncate(4 << 30)
        mapped = mmap.mmap(file.fileno(), 0)
    for _ in range(64):
        threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
    return lambda: time.sleep(0.005) or mapped[0]
runner_worker.serve(load)",
    );

    let report = project.run("", 0);
    assert!(
        (1 << 20..100 << 20)
            .contains(&cell(&report, "m")["metrics"]["peak_rss_bytes"].as_u64().unwrap())
    );
}

#[test]
fn after_kill_9_of_the_parent_no_worker_or_child_of_one_lives_on() {
    let project = Project::scripted("", &[("m", "options.act = 'family hang'")]);

    assert_eq!(signal(start_until_hung(&project, ""), Signal::SIGKILL), None);
    family_is_gone(&project);
}

#[test]
fn an_interrupt_stops_every_child_and_keeps_what_was_measured_beside_the_whole_report() {
    for interrupt in [Signal::SIGINT, Signal::SIGTERM] {
        let project = Project::scripted(
            "[run]\nprocesses = 2",
            &[("m", "options = { log = 'log', each_act = ['', '', '', 'family detached hang'] }")],
        );
        let whole = project.run("", 0);

        assert_eq!(signal(start_until_hung(&project, ""), interrupt), Some(130));
        family_is_gone(&project);
        let partial = project.report("spec.partial");
        assert_eq!(
            [&partial["complete"], &partial["verdict"]],
            [&json!(false), &json!("inconclusive")]
        );
        assert_eq!(list(&cell(&partial, "m")["processes"]).len(), 1);
        assert_eq!(project.report("spec"), whole);
    }
}

#[test]
fn processes_run_in_seeded_rounds_over_all_cells() {
    let order = |seed: u32| {
        let project = Project::scripted(
            &format!("[run]\nprocesses = 3\nseed = {seed}\n[matrix]\nthreads = [1, 2, 3, 4]"),
            &[("m", "options.log = 'log'")],
        );
        project.run("", 0);
        logged(&project)
            .iter()
            .map(|seen| seen["request"]["threads"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };

    let first = order(1);
    assert!(
        first.len() == 12
            && first.chunks(4).all(|round| (1..=4).all(|threads| round.contains(&threads)))
    );
    assert!(first.chunks(4).any(|round| round != &first[..4]));
    assert!(order(1) == first && order(2) != first);
}

#[test]
fn the_cells_threads_and_settings_reach_the_worker_whatever_the_shell_says() {
    let project = Project::scripted(
        "[run]\nprocesses = 1\nwarmup = 4",
        &[(
            "m",
            "threads = 3\noptions.log = 'log'\nenv.MODE = '${ROOT:-none}!'\nrun = { duration = '1s' }",
        )],
    );

    Ran::of(
        project
            .command("spec.toml --timed 7")
            .env("OMP_NUM_THREADS", "9")
            .env("TOKENIZERS_PARALLELISM", "false"),
    )
    .code(0);
    let seen = &logged(&project)[0];
    assert_valid(&seen["request"], "request");
    for library in ["RAYON", "CANDLE", "OMP", "MKL", "OPENBLAS"] {
        assert_eq!(seen["env"][format!("{library}_NUM_THREADS")], "3");
    }
    assert_eq!(
        [&seen["env"]["TOKENIZERS_PARALLELISM"], &seen["env"]["ORT_DISABLE_TELEMETRY"]],
        ["true", "1"]
    );
    assert_eq!(seen["env"]["MODE"], format!("{}!", crate::support::ROOT));
    assert_eq!(
        [&seen["request"]["warmup"], &seen["request"]["timed"], &seen["request"]["duration_ms"]],
        [&json!(4), &json!(7), &Value::Null]
    );
}

#[test]
fn pin_sets_the_workers_affinity() {
    let project =
        Project::scripted("[run]\nprocesses = 1\npin = true", &[("m", "options.log = 'log'")]);

    project.run("", 0);
    assert_eq!(list(&logged(&project)[0]["cpus"]).len(), 1);
    failed(&project.run("--set run.pin=[1000]", 1), "m", &["CPU 1000"]);
}

#[test]
fn a_cell_with_too_few_cores_or_one_busy_core_is_marked() {
    let project = Project::scripted(
        "[run]\nprocesses = 1\n[matrix]\nthreads = [4]",
        &[("cramped", "options.cores = 1"), ("idle", "options.busy = 1"), ("fine", "")],
    );

    let report = project.run("", 0);
    assert_eq!(
        [&cell(&report, "cramped")["oversubscribed"], &cell(&report, "fine")["oversubscribed"]],
        [true, false]
    );
    let warnings = text(&report["warnings"]);
    has(
        &warnings,
        &[
            "cramped/x/threads=4: more threads",
            "--cpus-per-task",
            "idle/x/threads=4: used about one core",
        ],
    );
    assert!(!warnings.contains("fine"));
}
