//! Warnings that save a wrong conclusion.

use crate::support::{Project, Ran, has, list, text};

#[test]
fn drift_and_spread_are_told_and_a_steady_cell_is_left_in_peace() {
    let project = Project::scripted(
        "run = { timed = 8, warmup = 0 }",
        &[
            ("cold", "options.samples = [3, 2, 1, 1, 1, 1, 1, 1]"),
            ("hot", "options.samples = [1, 1, 1, 1, 1, 1.2, 1.3, 1.4]"),
            ("tiring", "options = { log = 'a', each_ms = [1, 1.03, 1.06, 1.09, 1.12] }"),
            ("wide", "options = { log = 'b', each_ms = [1, 1.5, 0.7, 1, 1.3] }"),
            (
                "steady",
                "options = { log = 'c', each_samples = [[1, 1.04, 0.97, 1, 9, 1, 1.02, 1], [1, 1, 1, 1, 1, 1, 1, 1], [2, 2, 1, 1, 1, 1, 1, 1]] }",
            ),
        ],
    );

    let expected = [
        "cold/x/threads=1: still speeding up",
        "hot/x/threads=1: slowing down",
        "tiring/x/threads=1: each process was slower",
        "wide/x/threads=1: wide spread",
    ];
    let ran = project.runner("spec.toml").code(0).complains(&expected);
    has(&project.read("reports/spec.md"), &expected);
    assert!(
        list(&project.report("spec")["warnings"])
            .iter()
            .all(|warning| !text(warning).contains("steady"))
    );
    assert!(!ran.stderr.contains("debug build"));
}

#[test]
fn other_programs_on_every_core_are_told() {
    let project = Project::scripted("run = { processes = 2, cooldown = '400ms' }", &[("m", "")]);
    let cores: usize = project.python("print(os.cpu_count())").parse().unwrap();
    if std::thread::available_parallelism().unwrap().get() < cores {
        return crate::support::not_run("the tests may not use every core");
    }
    let spin = || {
        project
            .program("timeout")
            .args(["10", "sh", "-c", "while [ ! -e done ]; do :; done"])
            .spawn()
            .unwrap()
    };
    let others: Vec<_> = (0..cores).map(|_| spin()).collect();

    let ran = project.runner("spec.toml");
    project.write("done", "");
    others.into_iter().for_each(|mut other| drop(other.wait()));
    ran.code(0).complains(&["the machine was busy"]);
}

#[test]
fn a_raspberry_pi_that_throttled_during_the_run_is_told() {
    let project = Project::scripted("run.processes = 1", &[("m", "")]);
    let first_cool_then_hot =
        "#!/bin/sh\n[ -e asked ] && echo throttled=0x80000 || echo throttled=0x0\n: > asked";
    project.script("vcgencmd", first_cool_then_hot);
    let path = project.python("print(os.getcwd() + ':' + os.environ['PATH'])");
    let run = || Ran::of(project.command("spec.toml").env("PATH", &path)).code(0);

    run().complains(&["throttled during the run, because of heat"]);
    assert!(!run().stderr.contains("throttled"));
}
