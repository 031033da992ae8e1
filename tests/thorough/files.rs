//! No file of the user's is lost, and no secret or path of theirs is written down.

use crate::support::{Project, Ran, golden_files, has, list};

fn blessed_pair(head: &str) -> Project {
    let head = format!("run.processes = 1\ngolden.check = ['outputs']\n{head}");
    Project::scripted(&head, &[("a", ""), ("b", "")])
}

#[test]
fn a_report_never_replaces_a_file_of_another_kind() {
    let project = blessed_pair("");
    project.run("--bless", 0);
    let golden = golden_files(&project);

    project.runner("spec.toml --out golden").code(2).complains(&["is not a report"]);
    assert_eq!(golden_files(&project), golden);
    project.write("docs/spec.md", "# Notes").runner("spec.toml --out docs").code(2);
    assert_eq!(project.read("docs/spec.md"), "# Notes");
}

#[test]
fn blessing_never_replaces_a_file_of_another_kind() {
    let project = blessed_pair("");
    for content in [r#"{"0": {"generated_text": "a"}}"#, r#"{"format": 99, "task": "infer"}"#] {
        project.write("golden/spec.json", content).runner("spec.toml --bless").code(2);

        assert_eq!(project.read("golden/spec.json"), content);
    }
}

#[test]
fn blessing_a_part_never_replaces_a_damaged_whole() {
    let project = blessed_pair("");
    project.run("--bless", 0);
    let conflicted = format!("<<<<<<< HEAD\n{}", project.read("golden/spec.json"));

    project.write("golden/spec.json", &conflicted).runner("spec.toml --bless --only a").code(2);
    assert_eq!(project.read("golden/spec.json"), conflicted);
}

#[test]
fn two_blessings_at_once_keep_both_cells() {
    let project = blessed_pair("");
    let runs = ["a", "b"].map(|model| {
        let mut command = project.command(&format!("spec.toml --bless --only {model}"));
        std::thread::spawn(move || Ran::of(&mut command).code(0))
    });
    for run in runs {
        run.join().unwrap();
    }

    has(&project.read("golden/spec.json"), &["\"a/x\"", "\"b/x\""]);
}

#[test]
fn nothing_is_blessed_whose_parity_failed_or_whose_output_varies() {
    let project = blessed_pair("[[parity]]\nreference = 'a'\ncandidate = 'b'");
    project.run("--bless --set models.b.options.values=[9,9]", 1);
    assert!(!project.read("golden/spec.json").contains("b/x"));

    let varying = "options = { log = 'log', each_values = [[1], [2]] }";
    let project = Project::scripted("[golden]", &[("m", varying)]);
    project.run("--bless --verify", 1);
    assert!(golden_files(&project).is_empty());
}

#[test]
fn what_a_killed_run_had_staged_is_removed() {
    let project = Project::scripted("run.processes = 1", &[("m", "")]);

    project.write("reports/.runner-staged-a1B2c3", "half").run("", 0);
    assert!(!project.path("reports/.runner-staged-a1B2c3").exists());
}

#[test]
fn secrets_and_paths_stay_out_of_every_file() {
    let options = "api_key = 'sk-FAKE-1234', address = 'https://me:hunter22@127.0.0.1/v1', \
                   flags = ['--token=tok-FAKE-99', '-I/home/someone/include'], \
                   versions = { lib = '/home/Some User/lib/x.so' }";
    let failing =
        "options = { stderr = 'sk-FAKE-1234 $FROM_OUTSIDE /home/someone/w.py', act = 'exit' }";
    let project = Project::scripted(
        "run.processes = 1\nmatrix.weights = ['/home/someone/w.bin']\n[golden]",
        &[
            ("a", &format!("options = {{ {options}, w = '{{{{ weights }}}}' }}")),
            ("b", &format!("env.FROM_OUTSIDE = 'outside-FAKE'\n{failing}")),
        ],
    );

    project.run("--bless --format md,json,html,csv,junit,comment", 1);
    let files = ["reports", "golden"].into_iter().flat_map(|folder| {
        project.list(folder).into_iter().map(move |name| format!("{folder}/{name}"))
    });
    for file in files.filter(|file| project.path(file).is_file()) {
        for secret in ["FAKE", "hunter22", "someone", "Some User"] {
            assert!(!project.read(&file).contains(secret), "{secret} is in {file}");
        }
    }
}

#[test]
fn two_files_of_one_name_stay_two() {
    let project = Project::scripted(
        "run.processes = 1",
        &[("a", "files.w = '@/fp32/w'"), ("b", "files.w = '@/int8/w'")],
    );
    let folder = project.path("").display().to_string();
    project.write("spec.toml", project.read("spec.toml").replace("@/", &folder));

    let report = project.write("fp32/w", "1").write("int8/w", "2").run("", 0);
    let paths: Vec<_> = list(&report["assets"]).iter().map(|asset| &asset["path"]).collect();
    assert_eq!(paths, ["…/w", "…2/w"]);
}

#[test]
fn a_git_lfs_pointer_is_named_for_what_it_is() {
    let project = Project::scripted("", &[("m", "files.w = 'w.onnx'")]);
    project.write("w.onnx", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");

    project.runner("spec.toml").code(1).complains(&["w.onnx is a Git LFS pointer", "git lfs pull"]);
}

#[test]
fn what_only_resembles_a_report_a_golden_or_a_staged_file_is_kept() {
    let project = blessed_pair("");
    let rows = "{\"id\": 1}\n{\"id\": 2}\n";
    project.write("golden/spec.json", rows).runner("spec.toml --bless").code(2);
    assert_eq!(project.read("golden/spec.json"), rows);

    let notes = "## Verdict on int8";
    project.write("reports/spec.comment.md", notes).write("reports/.runner-backup", notes);
    project.run("--no-golden", 0);
    for name in ["reports/spec.comment.md", "reports/.runner-backup"] {
        assert_eq!(project.read(name), notes);
    }

    let spec = project.read("spec.toml");
    project
        .write("toml.j2", "x")
        .runner("spec.toml --no-golden --out . --template toml.j2")
        .code(2);
    assert_eq!(project.read("spec.toml"), spec);
}

#[test]
fn verifying_never_replaces_the_timings_of_a_part() {
    for (flags, stem) in [("--shard 1/1", "spec.shard-1-of-1"), ("--only a", "spec")] {
        let project = Project::scripted("run.processes = 1", &[("a", ""), ("b", "")]);
        project.runner(&format!("spec.toml {flags}")).code(0);
        project.runner(&format!("spec.toml {flags} --verify")).code(0);

        assert_eq!(project.report(stem)["verify"], false);
        assert_eq!(project.report(&format!("{stem}.verify"))["verify"], true);
    }
}

#[test]
fn rendering_an_older_report_never_replaces_the_newer() {
    let project = Project::scripted("run.processes = 1", &[("a", "")]);
    project.run("", 0);
    project.write("before.json", project.read("reports/spec.json"));
    let newer = project.run("--set models.a.options.ms=7", 0);

    project.runner("render before.json --format html").code(2).complains(&["another run"]);
    assert_eq!(project.report("spec"), newer);
}

#[test]
fn no_green_junit_file_outlives_a_run_that_fails_or_cannot_start() {
    for (first, then) in [
        ("--verify", "--verify --set models.a.options.act=exit"),
        ("--format json", "--verify --set models.a.options.act=exit"),
        ("", "--base nowhere"),
        ("", "--set run.timed=-1"),
    ] {
        let project = Project::scripted("run.processes = 1", &[("a", "")]);
        project.runner(&format!("spec.toml --format junit {first}")).code(0);
        let green = project.read("reports/spec.junit.xml");

        assert_ne!(project.runner(&format!("spec.toml --format junit {then}")).status, Some(0));
        let left = std::fs::read_to_string(project.path("reports/spec.junit.xml")).ok();
        assert_ne!(left, Some(green), "{then}");
    }
}

#[test]
fn secrets_stay_out_of_ids_and_are_never_cut_in_two() {
    let axes = "run.processes = 1\nmatrix.key = ['FAKE-one', 'FAKE-two']\n\
                matrix.address = ['http://me:FAKE-three@127.0.0.1/v1?sign=FAKE-four']";
    let options = "options = { a = '{{ key }}', b = '{{ address }}', accessToken = 'FAKE-five', \
                   password = '$FAKE-six', line_of_shell = ['x --api-key FAKE-seven'] }";
    let long = format!("options = {{ api_key = '{0}', line = 'key {0}' }}", "FAKE".repeat(60));
    let project = Project::scripted(axes, &[("a", options), ("b", &long)]);
    let spec = project.read("spec.toml").replace("[inputs.x]", "[inputs.prompt]");
    let labels = project.write("FAKE/labels.txt", "a\nb").path("FAKE/labels.txt");
    project.write("spec.toml", format!("{spec}labels = {labels:?}"));

    assert_eq!(list(&project.run("", 1)["cells"]).len(), 3);
    for name in project.list("reports").iter().filter(|name| name.starts_with("spec")) {
        assert!(!project.read(&format!("reports/{name}")).contains("FAKE"), "{name}");
    }
}
