//! `--resume`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::hung::{family_is_gone, signal, spawn_until_hung, start_until_hung};
use crate::support::{Project, Ran, cell, failed, list, python_worker};

/// Stopped during the third of four processes of `a`, whose times say which turn they had.
fn stopped(by: Signal, other: &str) -> Project {
    let project = Project::scripted(
        "run = { processes = 4, timed = 1 }\n[[parity]]\nreference = 'a'\ncandidate = 'b'",
        &[
            (
                "a",
                "files.w = 'w'\noptions = { log = 'a', each_ms = [1, 2, 3, 4, 5, 6, 7], each_act = ['', '', 'family hang', '', '', '', ''] }",
            ),
            ("b", other),
        ],
    );
    signal(start_until_hung(project.write("w", "weights"), ""), by);
    family_is_gone(&project);
    project
}

#[test]
fn a_run_killed_halfway_repeats_no_finished_process() {
    for by in [Signal::SIGINT, Signal::SIGKILL] {
        let project = stopped(by, "options.log = 'b'");

        let report = project.run("--resume", 0);
        let times: Vec<_> = list(&cell(&report, "a")["processes"])
            .iter()
            .map(|process| &process["samples_ms"][0])
            .collect();
        assert_eq!(times, [1.0, 2.0, 4.0, 5.0]);
        assert_eq!(project.read("b").lines().count(), 4);
        assert_eq!(
            [&report["complete"], &report["checks"][0]["verdict"]],
            [&json!(true), &json!("pass")]
        );
        assert_eq!(project.list("reports/.runner"), [".gitignore"]);
    }
}

#[test]
fn a_changed_spec_or_file_is_refused_and_the_journal_survives_that_and_a_quick_run() {
    let project = stopped(Signal::SIGKILL, "");

    project.runner("spec.toml --resume --timed 2").code(2).complains(&["cannot resume", "spec"]);
    project
        .write("w", "other")
        .runner("spec.toml --resume")
        .code(2)
        .complains(&["cannot resume: w has changed"]);
    project.write("w", "weights").runner("spec.toml --only b").code(3);
    project.run("--resume", 0);
    assert_eq!(project.read("a").lines().count(), 5);
}

#[test]
fn a_change_to_a_copy_of_the_weights_that_is_not_hashed_is_refused() {
    let model = "files.m = 'm'\noptions = { log = 'a', each_act = ['', 'family hang', ''] }";
    let project = Project::scripted("run = { processes = 2, timed = 1 }", &[("a", model)]);
    for name in ["config.json", "model.safetensors", "onnx/model.onnx"] {
        project.write(&format!("m/{name}"), "{}");
    }
    signal(start_until_hung(&project, ""), Signal::SIGKILL);
    family_is_gone(&project);

    let ran = project.write("m/onnx/model.onnx", "other").runner("spec.toml --resume");

    ran.code(2).complains(&["cannot resume: m/onnx/model.onnx has changed"]);
}

#[test]
fn a_crash_before_the_interruption_is_not_forgotten() {
    let project =
        stopped(Signal::SIGKILL, "options = { log = 'b', each_act = ['SIGSEGV', '', '', '', ''] }");

    failed(&project.run("--resume", 1), "b", &["SIGSEGV"]);
}

#[test]
fn what_a_power_cut_tore_is_measured_again() {
    let project = stopped(Signal::SIGKILL, "");
    let folder = "reports/.runner/spec.0";
    let journal = format!("{folder}/journal.jsonl");
    project.write(&journal, project.read(&journal) + "{\"cell\":\"a/x/thr\0\0\0");
    for blob in project.list(&format!("{folder}/blobs")) {
        project.write(&format!("{folder}/blobs/{blob}"), [0; 16]);
    }

    let report = project.run("--resume", 0);
    assert_eq!(cell(&report, "a")["processes"][0]["samples_ms"], json!([4.0]));
}

#[test]
fn with_nothing_to_resume_it_starts_afresh() {
    let project = Project::scripted("", &[("m", "")]);

    project.runner("spec.toml --resume").code(0).complains(&["with 0 of the processes"]);
}

#[test]
fn work_of_a_module_that_has_changed_is_done_again() {
    let code = "import sys\nsys.path.append('lib')\nimport answer\n\
                def load(cell):\n    open('log', 'a').write('x')\n    \
                if len(open('log').read()) == 2:\n        \
                open('pids', 'w').write(f'{os.getpid()}\\n')\n        time.sleep(300)\n    \
                return lambda: answer.VALUE";
    let project = python_worker("", "random = true", code);
    project.write("lib/answer.py", "VALUE = 1.0");
    signal(start_until_hung(&project, "--processes 2"), Signal::SIGTERM);

    let report = project.write("lib/answer.py", "VALUE = 22.0").run("--processes 2 --resume", 0);
    assert_eq!(cell(&report, "m")["deterministic"], true);
    assert_eq!(project.read("log"), "xxxx");
}

#[test]
fn a_quick_look_with_other_counts_or_keys_spares_the_journal() {
    let project = stopped(Signal::SIGKILL, "");
    let spec = project.read("spec.toml");

    project.run("--processes 1", 0);
    project.write("spec.toml", spec.replace("processes = 4", "processes = 1")).run("", 0);
    // The journal has been set aside, so it is not in the way of a script that always resumes.
    project.runner("spec.toml --resume").code(0).complains(&["with 0 of the processes"]);

    let report = project.write("spec.toml", spec).run("--resume", 0);
    let processes = list(&cell(&report, "a")["processes"]);
    assert_eq!([&processes[0]["samples_ms"][0], &processes[1]["samples_ms"][0]], [1.0, 2.0]);
}

#[test]
fn the_work_of_a_carried_worker_and_of_the_older_revision_is_kept() {
    let project = Project::new(
        "task = 'tokenize'\nrun = { processes = 2, max_processes = 2, timed = 1 }\n\
         inputs.x.corpus = 'text.txt'\n\
         [models.m]\nbackend = 'worker'\nbuiltin = 'tiktoken'\noptions.encoding = 'any'",
    );
    // A stand-in for the package, which hangs in the third process of the run.
    let package = "import os, time
def get_encoding(name):
    with open(os.environ['HERE'] + '/log', 'a') as log:
        if log.tell() == 2:
            print(end='x', file=log, flush=True)
            print(os.getpid(), file=open(os.environ['HERE'] + '/pids', 'w'), flush=True)
            time.sleep(300)
        log.write('x')
    return Encoding()
class Encoding:
    def encode_ordinary_batch(self, documents, num_threads): return [[1] for _ in documents]";
    // The older revision cannot write in the working tree.
    let outside = Project::new("");
    let spec = format!("{}\nenv.HERE = {:?}", project.read("spec.toml"), outside.path(""));
    project.write("spec.toml", spec).write("text.txt", "one").write("tiktoken.py", package);
    project.write("tiktoken-1.dist-info/METADATA", "Name: tiktoken\nVersion: 1");
    let commit = "git init -q && git add . && \
                  git -c user.name=t -c user.email=t@example.invalid commit -qm old";
    Ran::of(project.program("sh").args(["-c", commit])).code(0);
    signal(spawn_until_hung(project.command("spec.toml --base HEAD"), &outside), Signal::SIGTERM);

    project.runner("spec.toml --base HEAD --resume").complains(&["with 2 of the processes"]);
    assert_eq!(outside.read("log"), "xxxxx");
}

#[test]
fn a_refusal_names_the_python_file_beside_a_worker_that_is_new_or_has_changed() {
    let code = "def load(cell):\n    open('pids', 'w').write(f'{os.getpid()}\\n')\n    \
                time.sleep(300)";
    let project = python_worker("", "random = true", code);
    signal(start_until_hung(project.write("helper.py", "A = 1"), ""), Signal::SIGTERM);

    for name in ["new.py", "helper.py"] {
        let refusal = format!("cannot resume: the file {name} has changed");
        project.write(name, "A = 2").runner("spec.toml --resume").code(2).complains(&[&refusal]);
    }
}
