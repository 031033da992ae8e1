//! Reading a spec, and expanding its matrix.

use serde_json::{Value, json};

use crate::support::{Project, Ran, list, root, text};

const MINIMAL: &str = "task = 'infer'\n[models.cpu]\nbackend = 'tflite'\npath = 'm.tflite'\n[inputs.x]\nrandom = true\n";

const MATRIX: &str = r#"
task = "infer"
[matrix]
batch = [1, 8]
threads = [1, 2]
exclude = [{ model = "cpu", threads = 2, batch = 8 }]
[models.tpu]
backend = "tflite"
path = "tpu.tflite"
threads = 4
inputs = ["fixed"]
[models.cpu]
backend = "tflite"
path = "cpu.tflite"
[inputs.sized]
random = true
shape = ["{{ batch }}", 3]
[inputs.fixed]
random = true
"#;

fn ids(project: &Project, flags: &str) -> Vec<String> {
    project
        .runner(&format!("plan spec.toml {flags}"))
        .code(0)
        .stdout
        .lines()
        .map(Into::into)
        .collect()
}

#[test]
fn the_matrix_expands_in_written_order_over_the_axes_that_each_pair_uses() {
    let project = Project::new(MATRIX);

    assert_eq!(
        ids(&project, ""),
        [
            "tpu/fixed/threads=4",
            "cpu/sized/batch=1/threads=1",
            "cpu/sized/batch=1/threads=2",
            "cpu/sized/batch=8/threads=1",
            "cpu/fixed/threads=1",
            "cpu/fixed/threads=2"
        ]
    );
    let cells: Value =
        serde_json::from_str(&project.runner("plan spec.toml --json").code(0).stdout).unwrap();
    assert_eq!(
        cells[3],
        json!({ "id": "cpu/sized/batch=8/threads=1", "model": "cpu", "input": "sized", "axes": { "batch": 8, "threads": 1 } })
    );
}

#[test]
fn flags_change_and_narrow_the_matrix() {
    let project = Project::new(MATRIX);

    assert_eq!(
        ids(&project, "--threads 3 --set matrix.batch=[5] --only cpu/sized"),
        ["cpu/sized/batch=5/threads=3"]
    );
    assert_eq!(
        ids(&project, "--only */threads=2 --only tpu"),
        ["tpu/fixed/threads=4", "cpu/sized/batch=1/threads=2", "cpu/fixed/threads=2"]
    );
    project.runner("spec.toml --only nothing").code(2).complains(&["no cell"]);
    project
        .runner("plan spec.toml --timed 0")
        .code(2)
        .complains(&["--timed 0: `run.timed` must be at least 1"]);
    project
        .runner("plan spec.toml --set run.warmpu=1")
        .code(2)
        .complains(&["--set run.warmpu=1", "`warmup`"]);
    project.runner("plan spec.toml --set task.x=1").code(2).complains(&["`task` has no `x`"]);
}

#[test]
fn powers_of_two_stop_at_the_usable_cores() {
    let project = Project::new(&format!("{MINIMAL}[matrix]\nthreads = 'powers-of-two'"));
    let cores = std::thread::available_parallelism().unwrap().get();
    let expected =
        [1, 2, 4, 8, 16, 32, 64, 128, 256, 512].into_iter().filter(|&count| count <= cores);

    assert_eq!(
        ids(&project, ""),
        expected.map(|count| format!("cpu/x/threads={count}")).collect::<Vec<_>>()
    );
}

#[test]
fn every_fault_is_shown_in_one_go_with_its_place_and_text() {
    let project = Project::new(&format!(
        "baseline = 'gpu'\n{MINIMAL}[run]\nwarmpu = 3\ntimed = 0\nprocesses = 'five'\n[matrix]\nbatch = [1]\n"
    ));

    let ran = project.runner("spec.toml").code(2).complains(&[
        "spec.toml:1:12: `baseline` names the model `gpu`",
        "spec.toml:9:1: unknown key `warmpu`",
        "did you mean `warmup`?",
        "spec.toml:10:9: `run.timed` must be at least 1",
        "  10 | timed = 0\n     |         ^",
        "spec.toml:11:13: `run.processes` must be a whole number",
        "spec.toml:13:1: nothing uses the axis `batch`",
    ]);
    assert_eq!(ran.stdout, "");
    assert_eq!(project.list(""), ["spec.toml"]);
}

#[test]
fn each_kind_of_fault_names_its_cause() {
    let faults = [
        ("", "the spec needs `task`"),
        ("task = 'infer'\ntask = 'infer'", "spec.toml:2:1: duplicate key"),
        ("format = 2", "upgrade"),
        (&format!("{MINIMAL}image = 'a.png'"), "exactly one of `image`"),
        (&format!("{MINIMAL}std = 0"), "spec.toml:7:7: `std` must not be 0"),
        (&format!("{MINIMAL}mean = nan"), "not a number out of range"),
        (
            &format!(
                "{MINIMAL}[models.w]\nbackend = 'worker'\nfunction = 'm:f'\noptions.clip = inf"
            ),
            "spec.toml:10:16: `models.w.options.clip` is a number out of range",
        ),
        (&format!("{MINIMAL}shape = ['{{{{ n }}}}']"), "no axis `n`"),
        (
            &format!("{MINIMAL}shape = ['{{{{ n }}}}']\n[matrix]\nn = ['big']"),
            "spec.toml:7:9: `inputs.x.shape`",
        ),
        (&format!("{MINIMAL}[run]\ntimed = 1\nduration = '1s'"), "both `timed` and `duration`"),
        (&format!("{MINIMAL}[run]\ntimeout = '3 parsecs'"), "spec.toml:8:11"),
        (&format!("{MINIMAL}[run]\nmemory_limit = '4'"), "a size with its unit"),
        (&format!("{MINIMAL}[matrix]\nthreads = [1, 1]"), "a value twice"),
        (&format!("{MINIMAL}[matrix]\nthread = [1]"), "did you mean `threads`?"),
        (&format!("{MINIMAL}[matrix]\nexclude = [{{ model = 'cpv' }}]"), "did you mean `cpu`?"),
        (&MINIMAL.replace("path", "inputs = ['y']\npath"), "the input `y`"),
        (&MINIMAL.replace("path", "delegate_options = { a = 1 }\npath"), "needs a `delegate`"),
    ];
    for (spec, cause) in faults {
        Project::new(spec).runner("plan spec.toml").code(2).complains(&[cause]);
    }
    Project::new("").runner("absent.toml").code(2).complains(&["cannot read absent.toml"]);
}

#[test]
fn a_spec_saved_by_windows_reads_the_same() {
    let project = Project::new(MATRIX);
    let clean = ids(&project, "");
    let windows = format!("\u{FEFF}{}", MATRIX.replace('\n', "\r\n"));

    assert_eq!(ids(project.write("spec.toml", &windows), ""), clean);
    assert_eq!(
        ids(
            project.write(
                "spec.toml",
                windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()
            ),
            ""
        ),
        clean
    );
    project
        .write("spec.toml", windows.replace("batch = [1, 8]", "batch = []"))
        .runner("plan spec.toml")
        .complains(&["spec.toml:4:9:"]);
    project
        .write("spec.toml", b"task = 'infer'\n# caf\xe9\n")
        .runner("plan spec.toml")
        .code(2)
        .complains(&["spec.toml:2", "UTF-8"]);
}

#[test]
fn every_shipped_spec_plans_without_touching_the_cache() {
    let project = Project::new("");
    let specs: Vec<_> =
        glob::glob(root("specs/**/*.toml").to_str().unwrap()).unwrap().flatten().collect();

    assert!(specs.len() >= 3);
    for spec in specs {
        let ran = Ran::of(
            project.command("plan --json").arg(&spec).env("RUNNER_CACHE", project.path("cache")),
        )
        .code(0);
        assert!(
            list(&serde_json::from_str(&ran.stdout).unwrap())
                .iter()
                .all(|cell| text(&cell["id"]).contains("threads="))
        );
    }
    assert_eq!(project.list(""), ["spec.toml"]);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation; the full tests run it")]
fn a_spec_right_on_its_limits_is_planned() {
    let axis = |count: usize| format!("{:?}", (1..=count).collect::<Vec<_>>());
    let plan =
        |head: &str, keys: &str| Project::scripted(head, &[("m", keys)]).runner("plan spec.toml");

    plan(
        &format!("matrix = {{ a = {}, b = {} }}", axis(1000), axis(100)),
        "hint = '{{ a }} {{ b }}'",
    )
    .code(0)
    .complains(&["100000 cells"]);
    plan(
        &format!("matrix.a = ['{}']", "x".repeat(100_000)),
        &format!("hint = '{{{{ a }}}}{}'", "y".repeat(9999)),
    )
    .code(0);
    plan("matrix.a = [4096]", "threads = '{{ a }}'").code(0);
    plan("matrix.a = [4097]", "threads = '{{ a }}'").code(2).complains(&["at most 4096"]);
}

#[test]
fn a_matrix_whose_cells_share_an_id_or_fill_the_memory_is_refused() {
    let doubled = Project::scripted("matrix.n = [1, '1']", &[("m", "options.n = '{{ n }}'")]);
    let axis = format!("matrix.threads = {:?}", Vec::from_iter(1..300));
    let large =
        Project::scripted(&axis, &[("m", &format!("options.x = '{}'", "x".repeat(1 << 20)))]);

    doubled.runner("plan spec.toml").code(2).complains(&["m/x/n=1"]);
    large.runner("plan spec.toml").code(2).complains(&["expands to more than 256 MiB"]);
}
