//! `--base`, `--format comment` and `runner history`, in repositories of the tests' own.

use crate::support::{Project, Ran, cell, close, has, list, not_run, python_worker, text};

/// Its times and its answer are in a file that it is given, and in a module that it imports.
pub const WORKER: &str = "import json, sys, scale
request = json.loads(sys.stdin.readline())
def send(event, **fields): print(json.dumps({'event': event, **fields}))
if request['action'] == 'describe': sys.exit(send('signature', inputs=[]))
ms, answer = map(float, open(request['files']['weights']).read().split())
send('loaded')
send('samples', samples_ms=[ms * scale.FACTOR], load_ms=1, cpu_ms=1, peak_rss_bytes=1)
send('output', output={'items': [[{'name': 'y', 'dtype': 'float64', 'shape': [1], 'values': [answer]}]]})
";

pub const SPEC: &str = "task = 'infer'
run = { processes = 2, timed = 1 }
inputs.x.random = true
[models.m]
backend = 'worker'
command = ['python3', '-S', 'w.py']
files.weights = 'weights'
";

pub fn git(project: &Project, arguments: &str) -> String {
    let mut git = project.program("git");
    git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
    Ran::of(git.args(arguments.split(' '))).code(0).stdout
}

pub fn commit(project: &Project) {
    git(project, "add --all");
    git(project, "commit --quiet --message change");
}

pub fn repository() -> Project {
    let project = Project::new(SPEC);
    project.write("w.py", WORKER).write("scale.py", "FACTOR = 1").write("weights", "10 1");
    git(&project, "init --quiet --initial-branch main");
    commit(&project);
    project
}

#[test]
fn a_slowdown_or_another_answer_fails_wherever_the_change_is() {
    let project = repository();

    for (weights, code) in [("10 1", 0), ("11 1", 0), ("5 1", 0), ("11.2 1", 1), ("10 1.1", 1)] {
        project.write("weights", weights).run("--base main", code);
    }
    project.run("--base main --set tolerance.atol=0.2", 0);
    project.run("--base main --verify", 1);
    project.write("weights", "10 1").write("scale.py", "FACTOR = 2");
    project
        .runner("spec.toml --base main")
        .code(1)
        .says(&["m on 1 thread is 2.00× slower than revision "]);
    let report = project.report("spec");
    close(&cell(&report, "m@base")["latency_ms"]["mean"], 10.0);
    assert_eq!(report["revision"]["clean"], false);
    assert_eq!(report["revision"]["base"], git(&project, "rev-parse main").trim());
    project.run("--base main --set tolerance.throughput.slower=0.5", 0);
}

#[test]
fn the_older_spec_counts_and_the_users_tree_and_index_stay_as_they_were() {
    let project = repository();
    project.write("spec.toml", SPEC.replace("'weights'", "'new'")).write("new", "20 1");
    git(&project, "rm --quiet weights");
    let state = || (git(&project, "ls-files --stage --debug"), git(&project, "for-each-ref"));
    let before = state();

    close(&project.run("--base main", 1)["comparisons"][0]["speedup"], 0.5);
    assert_eq!(state(), before);
    assert!(!project.path("weights").exists());
    assert_eq!(project.list("reports/.runner"), [".gitignore"]);
}

#[test]
fn what_cannot_be_compared_is_named_with_the_way_out() {
    let project = repository();

    project
        .runner("spec.toml --base origin/trunk")
        .code(2)
        .complains(&["git fetch origin trunk:refs/remotes/origin/trunk"]);
    project
        .write("other.toml", SPEC)
        .runner("other.toml --base main")
        .code(2)
        .complains(&["commit"]);
    project.write("spec.toml", SPEC.replace("models.m", "models.renamed"));
    project.runner("spec.toml --base main").code(2).complains(&["none of these cells"]);

    commit(&project);
    git(
        &project,
        &format!("clone --quiet --depth 1 file://{} shallow", project.path("").display()),
    );
    project.runner("shallow/spec.toml --base HEAD~1").code(2).complains(&["git fetch --unshallow"]);
    Project::new(SPEC).runner("spec.toml --base main").code(2).complains(&["no git repository"]);
}

#[test]
fn a_model_that_git_ignores_runs_on_both_sides_and_so_gets_no_verdict() {
    let project = repository();
    git(&project, "rm --quiet --cached weights");
    commit(project.write(".gitignore", "weights"));

    has(&text(&project.run("--base HEAD", 3)["doubts"]), &["same-file", "`weights` is not in git"]);
}

#[test]
fn a_model_in_git_lfs_is_the_real_file() {
    let project = repository();
    if Ran::of(project.program("git").args(["lfs", "version"])).status != Some(0) {
        return not_run("git-lfs is not installed");
    }
    git(&project, "lfs install --local");
    git(&project, "lfs track weights unused");
    commit(project.write("unused", "never read"));
    std::fs::remove_dir_all(project.path(".git/lfs/objects")).unwrap();
    commit(project.write("weights", "30 1"));
    git(&project, "lfs install --local --skip-smudge");
    has(&git(&project, "cat-file blob HEAD:weights"), &["oid sha256:"]);

    close(
        &project.write("weights", "10 1").run("--base HEAD", 0)["comparisons"][0]["speedup"],
        3.0,
    );
}

#[test]
fn a_comment_has_the_verdict_and_what_failed_and_links_to_nothing() {
    let project = repository();

    project.write("weights", "20 1").runner("spec.toml --base main --format comment").code(1);
    let comment = project.read("reports/spec.comment.md");
    has(&comment, &["**fail** base m/x/threads=1", "| m@base |"]);
    assert!(comment.starts_with("### spec: fail\n\n| Model | Verdict | Mean ms |"), "{comment}");
    has(&comment, &["| m | fail | 10.0 → 20.0 | 2.00× slower (2.00–2.00) | 4 B → 4 B |"]);
    assert!(!comment.contains("]("));
    assert_eq!(project.list("reports"), [".runner", "spec.comment.md"]);
}

#[test]
fn history_shows_each_committed_version_of_a_report() {
    let project = repository();
    project.runner("history reports/spec.json").code(2);
    for weights in ["10 1", "5 1", "5 2"] {
        assert_eq!(list(&project.write("weights", weights).run("", 0)["cells"]).len(), 1);
        commit(&project);
    }

    let history = project.runner("history reports/spec.json").code(0).stdout;
    let rows: Vec<&str> = history.lines().filter(|line| line.contains("| unchecked |")).collect();
    assert_eq!(rows.len(), 3);
    has(rows[1], &["| 5.00 | 200 | 2.00× (2.00–2.00) |", "| same |"]);
    has(rows[2], &["the same to within 1 %", "| changed |"]);
}

#[test]
fn the_older_revision_never_passes_on_the_working_trees_modules() {
    let project = python_worker("", "random = true", "");
    let worker = "import os, sys, runner_worker
sys.path.append(os.environ.get('EDITABLE', ''))
import answer
runner_worker.serve(lambda cell: lambda: answer.VALUES)";
    project.write("w.py", worker).write("src/answer.py", "VALUES = [1.0]");
    git(&project, "init --quiet --initial-branch main");
    commit(&project);
    project.write("src/answer.py", "VALUES = [900.0]");

    for variable in ["PYTHONPATH", "EDITABLE"] {
        let mut command = project.command("spec.toml --verify --base main");
        Ran::of(command.env(variable, project.path("src"))).code(1);

        has(&project.read("reports/spec.md"), &["900"]);
    }
}

#[test]
fn weights_outside_the_repository_and_ignored_code_give_no_verdict_either() {
    let elsewhere = Project::new("");
    let weights = elsewhere.write("weights", "10 1").path("weights");
    let project = repository();
    let outside = format!("--base HEAD --set models.m.files.weights={}", weights.display());
    has(&text(&project.run(&outside, 3)["doubts"]), &["same-file", "weights"]);

    git(&project, "rm --quiet --cached scale.py");
    let helped =
        "import runner_worker, scale\nrunner_worker.serve(lambda _: lambda: [scale.FACTOR])";
    commit(project.write(".gitignore", "scale.py").write("w.py", helped));
    let ran = project.runner("spec.toml --base HEAD --verify");
    ran.code(1).says(&["No module named 'scale'", "under `files` in [base]"]);
    let ran = project.runner(r#"spec.toml --base HEAD --verify --set base.files=["scale.py"]"#);
    ran.code(3).complains(&["`scale.py` is not in git"]);
}

#[test]
fn a_change_of_every_thread_count_is_still_held_to_the_older_answers() {
    let flags = "spec.toml --base HEAD --new-rules";
    for threads in ["threads = 2", "[matrix]\nthreads = [3, 2]"] {
        let project = repository();
        project.write("spec.toml", format!("accept = ['oversubscribed']\n{SPEC}{threads}"));

        project.runner(&format!("{flags} --verify")).code(0);
        project.runner(flags).code(3).says(&["unlike-work"]);
        project.runner(&format!("{flags} --set accept=['unlike-work','oversubscribed']")).code(0);

        project.write("weights", "10 2");
        project.runner(flags).code(1).says(&["fail parity m/x/threads=2"]);
        for shard in ["1/2", "2/2"] {
            project.runner(&format!("{flags} --out parts --shard {shard}"));
        }
        let merge = "merge parts/spec.shard-1-of-2.json parts/spec.shard-2-of-2.json";
        project.runner(merge).code(1).says(&["fail parity m/x/threads=2"]);
    }
}

#[test]
fn a_model_with_like_is_still_held_when_the_first_thread_count_goes() {
    let project = repository();
    let second = SPEC[SPEC.find("[models").unwrap()..].replace(".m]", ".n]");
    let spec = |threads: &str| format!("{SPEC}{second}like = 'm'\n[matrix]\nthreads = {threads}");
    commit(project.write("spec.toml", spec("[1, 2]")));
    project.write("spec.toml", spec("[2]")).write("weights", "10 2");

    let ran = project.runner("spec.toml --base HEAD --new-rules --verify");

    ran.code(1).says(&["fail parity m/x/threads=2", "fail parity n/x/threads=2"]);
}

#[test]
fn a_new_thread_count_must_give_the_older_answers_and_a_renamed_model_does_not_pass() {
    let project = repository();
    commit(project.write("w.py", WORKER.replace("[answer]", "[answer * request['threads']]")));

    project.write("spec.toml", format!("{SPEC}[matrix]\nthreads = [1, 2]"));
    project.runner("spec.toml --base HEAD --verify").code(1).says(&["fail parity m/x/threads=2"]);
    for shard in ["1/2", "2/2"] {
        let flags = "--base HEAD --verify --set run.schedule=processes --out parts";
        project.runner(&format!("spec.toml {flags} --shard {shard}"));
    }
    let merged = project.runner("merge parts/spec.shard-1-of-2.json parts/spec.shard-2-of-2.json");
    merged.code(1).says(&["fail parity m/x/threads=2"]);

    let second = &SPEC[SPEC.find("[models").unwrap()..];
    commit(project.write("spec.toml", SPEC.to_owned() + &second.replace(".m]", ".old]")));
    project.write("spec.toml", SPEC.to_owned() + &second.replace(".m]", ".new]"));
    project.runner("spec.toml --base HEAD").code(3).says(&["this revision lacks old/x"]);
    project.run("--base HEAD --new-rules", 0);
}
