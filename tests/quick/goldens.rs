//! `[golden]` and `--bless`.

use serde_json::{Value, json};

use crate::support::{Project, cell, golden_files, has, list, text};

const GOLDEN: &str =
    "[run]\nprocesses = 2\nmax_processes = 3\ntimed = 2\n[golden]\npath = 'golden/g.json'";

/// Its model mostly waits, as for a device, so that its speed is judged without probes.
fn blessed(head: &str, keys: &str) -> Project {
    let keys = format!("options.busy = 0\n{keys}");
    let project = Project::scripted(&format!("{GOLDEN}\n{head}"), &[("m", &keys)]);
    project.runner("spec.toml --bless --platform p").code(0).says(&["wrote golden/g"]);
    project
}

/// A `generate` spec whose worker answers with the given fields of its output.
pub fn generating(head: &str, output: &str) -> Project {
    let project = Project::scripted(head, &[("m", &format!("options.output = {{ {output} }}"))]);
    project.write(
        "spec.toml",
        project
            .read("spec.toml")
            .replace("'infer'", "'generate'")
            .replace("random = true", "prompt = 'p'"),
    );
    project
}

#[test]
fn throughput_passes_from_nine_tenths_to_just_below_six_fifths() {
    let project = blessed("", "options.ms = 18");
    assert_eq!(list(&project.valid("golden/g.p.json", "golden-platform")["cells"]["m/x/threads=1"]["throughput"]).len(), 3);

    for (ms, code) in [(20.0, 0), (20.01, 1), (15.01, 0), (15.0, 1)] {
        project.run(&format!("--platform p --set models.m.options.ms={ms}"), code);
    }
    has(
        &text(&check(&project.report("spec"), "speed")["message"]),
        &["bless again", "--platform p"],
    );
    project
        .run("--platform p --set models.m.options.ms=30 --set tolerance.throughput.slower=0.4", 0);
    project
        .run("--platform p --set models.m.options.ms=12 --set tolerance.throughput.faster=0.51", 0);
    project.run("--platform p --set models.m.options.ms=99 --verify --strict", 0);
}

#[test]
fn memory_passes_within_five_per_cent_inclusive() {
    let project = blessed("", "options.rss = 1_000_000");

    for (bytes, code) in [(950_000, 0), (949_999, 1), (1_050_000, 0), (1_050_001, 1)] {
        project.run(&format!("--platform p --set models.m.options.rss={bytes}"), code);
    }
    project.run("--platform p --set models.m.options.rss=1100000 --set tolerance.memory=0.1", 0);
}

#[test]
fn blessing_leaves_figures_within_tolerance_alone_and_another_platform_gets_no_verdict() {
    let project = blessed("", "options.ms = 10");
    let first = golden_files(&project);

    project.runner("spec.toml --bless --platform p --set models.m.options.ms=10.5").code(0);
    assert_eq!(golden_files(&project), first);
    project
        .runner("spec.toml --bless --platform p --set models.m.options.ms=20")
        .code(0)
        .says(&["throughput was 100, and is now 50"]);
    let report = project.run("", 3);
    assert_eq!(
        [&check(&report, "outputs")["verdict"], &check(&report, "speed")["verdict"]],
        ["pass", "inconclusive"]
    );
    has(
        &text(&check(&report, "memory")["message"]),
        &[&format!("platform linux-{}", std::env::consts::ARCH)],
    );
    project.run("--strict", 1);
}

#[test]
fn the_goldens_own_spread_counts_and_doubt_ends_inconclusive() {
    let project = blessed("", "options.log = 'log'\noptions.each_ms = [7, 10, 14]");

    let report = project.run("--platform p --set models.m.options.each_ms=[12]", 3);
    assert_eq!(check(&report, "speed")["verdict"], "inconclusive");
    assert_eq!(list(&cell(&report, "m")["processes"]).len(), 3);
}

#[test]
fn only_a_speed_golden_makes_blessing_take_the_most_processes() {
    for (checks, processes) in [("speed", 3), ("outputs", 2)] {
        let head = format!("{GOLDEN}\ncheck = ['{checks}']");
        let project = Project::scripted(&head, &[("m", "")]);

        let report = project.run("--bless", 0);

        assert_eq!(list(&cell(&report, "m")["processes"]).len(), processes);
    }
}

#[test]
fn a_cell_that_failed_or_wavers_is_not_blessed() {
    let models = [
        ("good", ""),
        ("failed", "options.act = 'exit'"),
        ("wavering", "options = { log = 'log', each_values = [[1], [2]] }"),
        ("nan", "options.values = ['NaN']"),
        ("threaded", "options.values = ['{{ threads }}']"),
    ];
    let project = Project::scripted(&format!("{GOLDEN}\n[matrix]\nthreads = [1, 2]"), &models);

    project.runner("spec.toml --bless").code(1).says(&[
        "failed/x/threads=1 failed",
        "wavering/x: not blessed",
        "nan/x/threads=1 failed",
        "threaded/x/threads=2 differs",
    ]);
    assert_eq!(
        project.valid("golden/g.json", "golden")["cells"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["good/x"]
    );
    Project::scripted("", &[("m", "")])
        .runner("spec.toml --bless")
        .code(2)
        .complains(&["[golden]"]);
}

#[test]
fn a_damaged_golden_is_a_clear_error_and_only_bless_replaces_it() {
    let project = blessed("", "");
    for file in ["golden/g.json", "golden/g.p.json"] {
        let whole = project.read(file);
        let damages = [
            (String::new(), "is empty"),
            (whole[..whole.len() / 2].into(), "truncated"),
            (
                whole.replace("  \"task\"", "<<<<<<< HEAD\n  \"task\""),
                ":3: it has an unresolved merge conflict",
            ),
            (whole.replace("\"format\": 1", "\"format\": 2"), "upgrade"),
            (whole.replace("infer", "generate"), "for the task"),
            (whole.replace("cells", "sells"), "`cells`"),
        ];
        for (content, cause) in damages {
            project
                .write(file, &content)
                .runner("spec.toml --platform p")
                .code(2)
                .complains(&[file, cause]);
            assert_eq!(project.read(file), content);
        }
        project.runner("spec.toml --platform p --bless").code(0);
        project
            .write(file, format!("\u{FEFF}{}", whole.replace('\n', "\r\n")))
            .run("--platform p --strict", 0);
    }
}

#[test]
fn blessing_replaces_the_file_whole_so_that_a_kill_leaves_the_old_or_the_new() {
    let project = blessed("", "");
    let old = project.read("golden/g.json");
    std::fs::hard_link(project.path("golden/g.json"), project.path("same-inode")).unwrap();

    project.runner("spec.toml --bless --set models.m.options.values=[5]").code(0);
    assert!(project.read("same-inode") == old && project.read("golden/g.json") != old);

    let new = project.read("golden/g.json");
    for signal in [nix::sys::signal::SIGKILL, nix::sys::signal::SIGINT] {
        let _ = std::fs::remove_file(project.path("log"));
        let hanging = "--bless --set models.m.options.log=log --set models.m.options.each_act=['','family-hang']";
        crate::support::hung::signal(
            crate::support::hung::start_until_hung(&project, hanging),
            signal,
        );
        assert_eq!(project.read("golden/g.json"), new);
    }
}

#[test]
fn a_kill_in_the_middle_of_writing_a_golden_leaves_the_old_one_whole() {
    let project = blessed("", "");
    let mut golden = project.valid("golden/g.json", "golden");
    for other in 0..2000 {
        golden["cells"][format!("other-{other}/x")] = golden["cells"]["m/x"].clone();
    }
    project.write("golden/g.json", golden.to_string());

    // Only the golden is over this size, so the kernel kills runner partway through writing it.
    let bless = "spec.toml --bless --set 'models.m.options.values=[5]'";
    let ran = crate::support::in_shell(&project, &format!("ulimit -f 200; exec \"$0\" {bless}"));

    assert_eq!(ran.status, None, "{}", ran.stderr);
    assert_eq!(project.read("golden/g.json"), golden.to_string());
}

#[test]
fn numbers_come_back_from_a_golden_exactly() {
    let project = blessed(
        "[tolerance]\natol = 0\nrtol = 0",
        "options.values = [0.30000000000000004, '-Infinity', 5e-324]",
    );

    project.run("--platform p", 0);
    project.run("--set models.m.options.values.0=0.3", 1);
    project.run("--set models.m.options.values.1=-1e308", 1);
    project.run("--set models.m.options.tensors=[{},{name='z'}]", 1);
    project.run("--set models.m.options.tensors=[{name='z'}]", 1);
}

#[test]
fn a_failure_names_what_changed_around_the_model() {
    let project = blessed("", "options.versions.engine = '1.0'");
    let mut golden = project.valid("golden/g.json", "golden");
    golden["cells"]["m/x"]["features"] = json!(["mmx"]);

    project.write("golden/g.json", golden.to_string());
    project.runner("spec.toml --set models.m.options.values=[3,4] --set models.m.options.versions.engine='2.0'").code(1).says(&["engine was 1.0 when blessed, and is 2.0", "features were [mmx]"]);
}

#[test]
fn generated_tokens_logprobs_and_text_are_all_gated_and_a_near_tie_is_told() {
    let project = generating(
        GOLDEN,
        "prompt_tokens = [1], generated_tokens = [5, 6, 7], logprobs = [-0.5, -1, -2], margins = [3, 0.0001, 2], generated_text = 'abc'",
    );
    project.runner("spec.toml --bless --verify").code(0).complains(&["token 1 is a near tie"]);
    let with = |change: &str| {
        project.runner(&format!("spec.toml --verify --set models.m.options.output.{change}"))
    };

    with("logprobs=[-0.501,-0.999,-2]").code(0);
    with("logprobs=[-0.5011,-1,-3]")
        .code(1)
        .says(&["at 0: expected -0.5, got -0.5011", "at 2: expected -2, got -3"]);
    with("logprobs=[-0.5011,-1,-2] --set tolerance.logprobs=0.002").code(0);
    with("logprobs=[-0.5,'NaN',-2]").code(1);
    with("logprobs=[]").code(1).says(&["expected a length of 3, got 0"]);
    with("generated_tokens=[5,8,9]").code(1).says(&[
        "fork at token 1",
        "margin of 0.0001: a near tie",
        "at 2: expected 7, got 9",
    ]);
    with("prompt_tokens=[2]").code(1);
    with("generated_text=ab").code(1).says(&["from character 2"]);
}

#[test]
fn a_model_that_gives_only_text_gets_no_golden_speed_and_a_golden_that_opens() {
    let project = generating(GOLDEN, "generated_text = 'abc'");
    project.runner("spec.toml --bless").code(0);

    let report = project.run("", 3);
    assert_eq!(check(&report, "memory")["verdict"], "pass");
    has(&text(&check(&report, "speed")["message"]), &["it has no throughput"]);
}

#[test]
fn a_model_can_have_a_tolerance_of_its_own_or_no_golden() {
    let project = Project::scripted(
        GOLDEN,
        &[("tight", ""), ("loose", "tolerance.atol = 1"), ("free", "golden = false")],
    );
    project.runner("spec.toml --verify --bless").code(0);

    for (model, values, code) in [
        ("tight", "[1,2.5]", 1),
        ("loose", "[1,2.5]", 0),
        ("loose", "[1,9]", 1),
        ("free", "[1,9]", 0),
    ] {
        project
            .runner(&format!(
                "spec.toml --verify --strict --set models.{model}.options.values={values}"
            ))
            .code(code);
    }
}

fn check(report: &Value, kind: &str) -> Value {
    list(&report["checks"]).iter().find(|check| check["kind"] == kind).unwrap().clone()
}
