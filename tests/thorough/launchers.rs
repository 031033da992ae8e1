//! `--launcher`, on stand-ins. `scripts/test_cluster.sh` does the same on a real Slurm and sshd.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::hung::{family_is_gone, signal, start_until_hung};
use crate::support::{Project, Ran, cell, failed};

/// Like ssh: a greeting, another folder, no environment, words through a shell, and no signals.
pub const SSH: &str = "#!/bin/sh\necho Welcome\ncd /\nexec 3<&0\nenv -i PATH=\"$PATH\" setsid sh -c \"$*\" <&3 &\nwait $!\n";

fn remote(models: &[(&str, &str)]) -> Project {
    let project = Project::scripted("run.processes = 1", models);
    project.script("ssh", SSH);
    project
}

#[test]
fn environment_limits_and_failures_cross_a_launcher_that_carries_none() {
    let project = remote(&[
        ("m", "threads = 3\nenv.MODE = '$(id) `id`'\noptions.log = 'log'"),
        ("slow", "run.timeout = '1s'\noptions.act = 'hang'"),
        ("large", "run.memory_limit = '100MiB'\noptions.act = 'hog hang'"),
        ("crash", "options = { act = 'SIGSEGV', stderr = 'last words' }"),
    ]);

    let report = project.run("--launcher ./ssh", 1);
    let seen: Value = serde_json::from_str(&project.read("log")).unwrap();
    assert_eq!([&seen["env"]["OMP_NUM_THREADS"], &seen["env"]["MODE"]], ["3", "$(id) `id`"]);
    assert_eq!(cell(&report, "m")["machine"]["cpu"], report["machine"]["cpu"]);
    failed(&report, "slow", &["timed out"]);
    failed(&report, "large", &["memory_limit"]);
    failed(&report, "crash", &["SIGSEGV", "last words"]);
}

#[test]
fn runners_own_path_stays_text_through_ssh() {
    let (project, odd) = (remote(&[("m", "")]), "a $(touch made) 'b'");
    fs::create_dir(project.path(odd)).unwrap();
    let copy = project.path(odd).join("runner");
    Ran::of(project.program("cp").arg(env!("CARGO_BIN_EXE_runner")).arg(&copy)).code(0);

    for launcher in ["./ssh", "env"] {
        Ran::of(project.program(copy.to_str().unwrap()).args([
            "spec.toml",
            "--launcher",
            launcher,
        ]))
        .code(0);
    }
}

#[test]
fn no_worker_outlives_the_parent_behind_a_launcher() {
    for by in [Signal::SIGINT, Signal::SIGKILL] {
        let project = remote(&[("m", "options.act = 'family detached hang'")]);

        signal(start_until_hung(&project, "--launcher ./ssh"), by);
        family_is_gone(&project);
    }
}

#[test]
fn time_in_a_queue_does_not_count_and_a_broken_launcher_is_named() {
    let project = remote(&[("m", "run.timeout = '2s'")]);
    project.script(
        "queue",
        "#!/bin/sh\necho queued >&2\n[ -e seen ] && sleep 2.5\ntouch seen\nexec \"$@\"",
    );

    project
        .runner("spec.toml --launcher ./queue --set inputs.x.shape=[1]")
        .code(0)
        .complains(&["queued"]);
    project.script(
        "twice",
        "#!/bin/sh\nread -r line\nfor task in 1 2; do echo \"$line\" | \"$@\"; done",
    );
    project.runner("spec.toml --launcher ./twice").code(1).complains(&["--ntasks 1"]);
    for (launcher, cause) in
        [("absent", "--launcher"), ("false", "status 1"), ("true", "no answer")]
    {
        project
            .runner(&format!("spec.toml --launcher {launcher}"))
            .code(1)
            .complains(&["did not start runner", cause]);
    }
}
