//! `build`, and what the older revision of `--base` can see and touch.

use std::fs;

use crate::base::{SPEC, WORKER, commit, git, repository};
use crate::support::{Project, Ran, cell, close, failed, has, not_run, text};

fn speedup(report: &serde_json::Value) -> &serde_json::Value {
    &report["comparisons"][0]["speedup"]
}

/// Its weights are a copy of the file `source`, which git ignores.
fn built() -> Project {
    let project = repository();
    git(&project, "rm --quiet weights");
    project.write("spec.toml", format!("{SPEC}build = ['sh', 'build.sh']\n"));
    project.write("build.sh", "cp source weights").write("source", "10 1");
    commit(project.write(".gitignore", "weights\nreports\n"));
    project
}

#[test]
fn each_revision_builds_its_own_model() {
    let project = built();
    project.write("source", "20 1");

    close(&cell(&project.run("", 0), "m")["latency_ms"]["mean"], 20.0);
    close(speedup(&project.run("--base HEAD", 1)), 0.5);
    assert_eq!(project.read("weights"), "20 1");
}

#[test]
fn a_build_that_fails_or_hangs_fails_its_model_with_the_end_of_its_output() {
    let project = built();

    project.write("build.sh", "echo out; echo the cause >&2; read answer || exit 4");
    failed(&project.run("", 1), "m", &["exit status: 4", "out", "the cause"]);
    project.write("build.sh", "echo slow; sleep 100");
    let report = project.run("--set models.m.build_timeout=300ms", 1);
    failed(&report, "m", &["timed out after 300ms", "slow", "raise `build_timeout`"]);
    project.write("build.sh", "true").runner("spec.toml").code(1).complains(&["ended well"]);
}

#[test]
fn a_build_runs_once_for_each_value_of_its_axis_and_may_not_replace_anothers_file() {
    let project = repository();
    let build = "build = ['sh', '-c', 'echo {{ ms }} 1 > w{{ ms }}; echo >> log']";
    let matrix = "[matrix]\nms = [2, 4]\nthreads = [1, 2]";
    let spec = format!("{SPEC}{build}\n{matrix}");

    project.write("spec.toml", spec.replace("'weights'", "'w{{ ms }}'"));
    let report = project.run("", 0);
    close(&cell(&report, "m/x/ms=4")["latency_ms"]["mean"], 4.0);
    assert_eq!(project.read("log"), "\n\n");

    project.write("spec.toml", &spec).runner("spec.toml").code(2).complains(&["replace the last"]);
    let spec = spec
        .replace("> w{{ ms }}", "> weights")
        .replace("[matrix]", "env.MS = '{{ ms }}'\n[matrix]");
    failed(&project.write("spec.toml", spec).run("", 1), "m/x/ms=2", &["by a later `build`"]);
}

#[test]
fn every_spelling_of_a_path_into_the_repository_leads_to_the_older_copy() {
    let project = repository();
    let elsewhere = Project::new("");
    std::os::unix::fs::symlink(project.path(""), elsewhere.path("link")).unwrap();
    let by_variable = WORKER.replace("request['files']['weights']", "os.environ['W']");
    commit(project.write("by_variable.py", format!("import os\n{by_variable}")));
    project.write("weights", "20 1");
    let name = project.path("").file_name().unwrap().display().to_string();

    for path in [
        "weights".into(),
        project.path("weights").display().to_string(),
        elsewhere.path("link/weights").display().to_string(),
        format!("../{name}/weights"),
        "${FOLDER}/weights".into(),
    ] {
        for key in ["files.weights", "command.2=by_variable.py --set models.m.env.W"] {
            let mut command =
                project.command(&format!("spec.toml --base HEAD --set models.m.{key}={path}"));
            Ran::of(command.env("FOLDER", project.path(""))).code(1);
            close(speedup(&project.report("spec")), 0.5);
        }
    }
}

#[test]
fn a_program_on_the_path_is_the_older_revisions() {
    let project = repository();
    fs::create_dir(project.path("bin")).unwrap();
    project.script("bin/serve", "#!/bin/sh\nexec python3 -S \"$(dirname \"$0\")/../w.py\"");
    commit(project.write("spec.toml", SPEC.replace("'python3', '-S', 'w.py'", "'serve'")));
    project.write("scale.py", "FACTOR = 2");

    crate::support::in_shell(&project, "PATH=$PWD/bin:$PATH \"$0\" spec.toml --base HEAD").code(1);
    close(speedup(&project.report("spec")), 0.5);
}

#[test]
fn the_older_revision_can_neither_read_nor_write_the_working_tree() {
    let project = built();
    let version = project.python("import ctypes\nprint(ctypes.CDLL(None).syscall(444, 0, 0, 1))");
    if version.parse::<i32>().unwrap() < 2 {
        return not_run("the kernel has no Landlock");
    }
    let root = project.path("").display().to_string();

    for older in [format!("cp source {root}/weights"), format!("cp {root}/source weights")] {
        commit(project.write("build.sh", older));
        project.write("build.sh", "true").write("weights", "7 1");

        failed(&project.run("--base HEAD", 1), "m@base", &["Permission denied", "cannot reach"]);
        assert_eq!(project.read("weights"), "7 1");
    }
}

#[test]
fn a_build_gets_the_data_that_the_spec_lists_and_an_untracked_model_is_a_doubt() {
    let project = built();
    git(&project, "rm --quiet --cached source");
    git(&project, "commit --quiet --message untracked");

    failed(&project.run("--base HEAD", 1), "m@base", &["under `files` in [base]"]);
    project.run(r#"--base HEAD --set base.files=["source"]"#, 0);
    let report = project
        .run(r#"--base HEAD --set models.m.build=["true"] --set models.m.files.weights=source"#, 3);
    has(&text(&report["doubts"]), &["`source` is not in git", "`build`"]);
}

#[test]
fn shared_data_cannot_stand_in_for_the_older_model() {
    let listed = |file: &str| format!("--base HEAD --set base.files=[\"{file}\"]");
    let project = built();
    project.run("", 0);
    has(&text(&project.write("spec.toml", SPEC).run("--base HEAD", 3)["doubts"]), &["`weights`"]);

    let project = built();
    git(&project, "rm --quiet --cached source build.sh");
    commit(
        project
            .write(".gitignore", "source\nbuild.sh\nweights\nreports")
            .write("source.dvc", "md5: 1"),
    );
    let both = listed("source\",\"build.sh");
    has(&text(&project.run(&both, 3)["doubts"]), &["`build.sh` is not in git"]);
    project.write("source.dvc", "md5: 2");
    project.runner(&format!("spec.toml {both}")).code(1).complains(&["source.dvc has changed"]);
}

#[test]
fn a_model_in_a_submodule_is_at_the_commit_that_the_older_revision_names() {
    let project = repository();
    project.write("models/weights", "10 1");
    for step in ["init --quiet", "add --all", "commit --quiet --message first"] {
        git(&project, &format!("-C models {step}"));
    }
    git(&project, "submodule --quiet add ./models models");
    commit(project.write("spec.toml", SPEC.replace("'weights'", "'models/weights'")));
    project.write("models/weights", "5 1");
    git(&project, "-C models commit --quiet --all --message second");

    close(speedup(&project.run("--base HEAD", 0)), 2.0);
}

#[test]
fn it_works_from_a_hook_in_a_linked_worktree() {
    let project = repository();
    git(&project, "worktree add --quiet linked");
    project.write(
        "linked/bench/spec.toml",
        SPEC.replace("'w.py", "'../w.py").replace("'weights", "'../weights"),
    );
    git(&project, "-C linked add --all");
    git(&project, "-C linked commit --quiet --message bench");
    project.write("linked/weights", "20 1");

    let mut hook = project.command("bench/spec.toml --base HEAD");
    hook.current_dir(project.path("linked")).env("GIT_DIR", project.path(".git/worktrees/linked"));
    Ran::of(&mut hook).code(1).says(&["2.00× slower"]);
}
