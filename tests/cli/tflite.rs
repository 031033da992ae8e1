//! The `tflite` backend, on LiteRT itself and a delegate built from `tests/fixtures/delegate.c`.

use serde_json::{Value, json};

use crate::support::{Project, Ran, cell, failed, has, list, public_data, root, text};

const FIXTURES: &str = "${ROOT}/tests/fixtures/tflite";

fn project(model: &str, keys: &str, input: &str) -> Project {
    Project::new(&format!(
        "task = 'infer'\n[run]\nprocesses = 1\nwarmup = 2\ntimed = 3\n[models.m]\nbackend = 'tflite'\npath = '{model}'\n{keys}\n[inputs.x]\n{input}"
    ))
}

pub fn build_delegate(project: &Project, name: &str) {
    Ran::of(
        project
            .program("cc")
            .args(["-shared", "-fPIC", "-O1", "-o", name])
            .arg(root("tests/fixtures/delegate.c"))
            .arg("-lm"),
    )
    .code(0);
}

fn hashes(cell: &Value) -> String {
    list(&cell["output"]["tensors"])
        .iter()
        .map(|tensor| text(&tensor["sha256"]))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Saves a random input as `x.npy`, and returns the hashes of Python's outputs for it.
fn reference(project: &Project, model: &str) -> String {
    project.python(&format!(
        "from ai_edge_litert.interpreter import Interpreter
model = Interpreter(os.path.expandvars('{model}'))
model.allocate_tensors()
(given,) = model.get_input_details()
np.save('x.npy', (np.random.default_rng(0).random(given['shape']) * 127).astype(given['dtype']))
model.set_tensor(given['index'], np.load('x.npy'))
model.invoke()
print(*(hashlib.sha256(model.get_tensor(out['index'])).hexdigest() for out in model.get_output_details()))"
    ))
}

fn equals_python(model: &str) {
    let project = project(model, "", "npy = 'x.npy'");
    let expected = reference(&project, model);

    for cell in list(&project.run("--threads 1,2,3", 0)["cells"]) {
        assert_eq!(hashes(cell), expected, "{model}");
        assert_eq!(cell["processes"][0]["threads"], cell["axes"]["threads"], "{model}");
    }
}

#[test]
fn the_coral_spec_names_the_triangle_and_skips_the_edge_tpu_with_its_reason() {
    let project = Project::new("");
    project
        .write("assets/shapes.tflite", std::fs::read(root("specs/assets/shapes.tflite")).unwrap());
    for file in ["coral.toml", "assets/shapes.txt", "assets/triangle.png"] {
        project.write(file, std::fs::read(root("specs").join(file)).unwrap());
    }

    project
        .runner("coral.toml --processes 2 --set golden.path=${ROOT}/golden/coral.json")
        .code(0)
        .says(&["pass: 4 cells ok, 1 skipped; 4 checks passed", "edgetpu_compiler"]);
    let report = project.report("coral");
    for threads in [1, 2, 4, 8] {
        let cell = cell(&report, &format!("cpu/triangle/threads={threads}"));
        assert_eq!(cell["output"]["top"][0]["label"], "triangle");
        assert_eq!(list(&cell["processes"][1]["samples_ms"]).len(), 100);
    }
    has(
        &project.read("reports/coral.md"),
        &["**skipped:** edgetpu/triangle/threads=1", "ai-edge-litert 2.4.1"],
    );
}

#[test]
fn outputs_equal_pythons_and_n_threads_asked_is_n_threads_running() {
    for model in [
        "${ROOT}/specs/assets/shapes.tflite",
        &format!("{FIXTURES}/float.tflite"),
        &format!("{FIXTURES}/int8.tflite"),
    ] {
        equals_python(model);
    }
}

#[test]
fn corals_bird_model_names_the_scarlet_macaw_and_equals_python() {
    let Some(data) = public_data("coral") else { return };
    let project = Project::new("");

    Ran::of(
        project
            .command("${ROOT}/specs/coral-birds.toml --verify --threads 1 --only cpu")
            .env("RUNNER_ASSETS", data.join("..")),
    )
    .code(0);
    has(
        &text(&cell(&project.report("coral-birds"), "cpu")["output"]["top"][0]["label"]),
        &["Scarlet Macaw"],
    );
    for model in ["mobilenet_v2_1.0_224_inat_bird_quant", "movenet_single_pose_lightning_ptq"] {
        equals_python(&format!("{}/{model}.tflite", data.display()));
    }
}

#[test]
fn several_inputs_and_outputs_go_by_their_signature_names() {
    let project =
        project(&format!("{FIXTURES}/two.tflite"), "", "npy = { a = 'a.npy', b = 'b.npy' }");
    let expected = project.python("a, b = np.float32([[[1, 2, 3, 4]], [[9, 7, 5, 3]]])\nnp.save('a.npy', a)\nnp.save('b.npy', b)\nprint(*(hashlib.sha256(x).hexdigest() for x in (a + b, a - b)))");

    let report = project.run("", 0);
    assert_eq!(hashes(cell(&report, "m")), expected);
    assert_eq!(cell(&report, "m")["output"]["tensors"][1]["name"], "difference");
    failed(&project.run("--set inputs.x.npy=a.npy", 1), "m", &["2 inputs"]);
    failed(&project.run("--set inputs.x.npy.c=a.npy", 1), "m", &["`c`, which is no input"]);
}

#[test]
fn an_open_dimension_takes_its_size_from_an_axis() {
    for (model, shape, expected) in
        [("dynamic", "['{{ batch }}', 4]", [5, 4]), ("flatten", "['{{ batch }}', 2, 2]", [5, 4])]
    {
        let project = project(
            &format!("{FIXTURES}/{model}.tflite"),
            "",
            &format!("random = true\nshape = {shape}\n[matrix]\nbatch = [5]"),
        );

        assert_eq!(
            cell(&project.run("", 0), "m")["output"]["tensors"][0]["shape"],
            json!(expected)
        );
    }
}

#[test]
fn a_model_with_state_answers_the_same_after_one_call_and_a_hundred() {
    let project = project(&format!("{FIXTURES}/stateful.tflite"), "", "random = true");

    let once = hashes(cell(&project.run("--warmup 0 --timed 1", 0), "m"));
    assert_eq!(hashes(cell(&project.run("--timed 100", 0), "m")), once);
    has(&project.read("reports/spec.md"), &["keeps state"]);
}

#[test]
fn a_delegate_gets_its_options_does_its_share_and_is_credited_with_it() {
    let project = project(
        &format!("{FIXTURES}/float.tflite"),
        "delegate = 'libtest.so'\ndelegate_options = { log = 'log', level = 3 }",
        "random = true",
    );
    build_delegate(&project, "libtest.so");

    let report = project.run("", 0);
    assert_eq!(
        cell(&report, "m")["coverage"],
        json!({ "accelerator": "libtest.so", "nodes": 1, "total_nodes": 3 })
    );
    assert_eq!(project.read("log").matches("invoke").count(), 2 + 3);
    has(&project.read("log"), &["option level=3"]);
    has(&project.read("reports/spec.md"), &["libtest.so took 1 of the graph's 3 nodes"]);
}

#[test]
fn a_delegate_that_does_no_work_never_gives_a_figure() {
    let project = project(
        &format!("{FIXTURES}/float.tflite"),
        "delegate = 'libedgetpu.so.1.0'\noptional = true",
        "random = true",
    );
    build_delegate(&project, "libedgetpu.so.1.0");
    let with = |mode: &str| project.run(&format!("--set models.m.delegate_options.mode={mode}"), 1);

    failed(&with("nothing"), "m", &["took none of the 3 nodes"]);
    failed(&with("crash"), "m", &["SIGSEGV", "feranick/libedgetpu"]);
    for (report, cause) in [
        (with("no-device"), "found no device"),
        (project.run("--set models.m.delegate=libabsent.so", 1), "cannot open the delegate"),
    ] {
        assert_eq!(cell(&report, "m")["status"], "skipped");
        has(&text(&cell(&report, "m")["reason"]), &[cause]);
    }
}

#[test]
fn an_edge_tpu_model_runs_on_a_delegate_that_takes_it_and_says_so_without_one() {
    let project = project(&format!("{FIXTURES}/edgetpu.tflite"), "", "random = true");
    build_delegate(&project, "libtest.so");

    failed(&project.run("", 1), "m", &["compiled for the Edge TPU", "delegate"]);
    let report = project.run(
        "--set models.m.delegate=./libtest.so --set models.m.delegate_options.mode=edgetpu",
        0,
    );
    assert_eq!(cell(&report, "m")["output"]["top"][0]["index"], 3);
}

#[test]
fn a_model_or_library_that_cannot_be_used_is_a_clear_error() {
    let project = project("m.tflite", "", "random = true");
    let whole = std::fs::read(root("specs/assets/shapes.tflite")).unwrap();
    for length in [0, 6, 100, whole.len() / 2, whole.len() - 100] {
        failed(
            &project.write("m.tflite", &whole[..length]).run("", 1),
            "m",
            &["m.tflite", "truncated"],
        );
    }
    for (model, cause) in [
        ("custom", "no-such-op"),
        ("complex", "complex numbers"),
        ("rnn", "cannot load"),
        ("where", "known only during a call"),
    ] {
        let model = std::fs::read(root(&format!("tests/fixtures/tflite/{model}.tflite"))).unwrap();
        failed(&project.write("m.tflite", model).run("", 1), "m", &[cause]);
    }
    project.write(
        "future.c",
        "int LiteRtGetRuntimeAbiVersion(const char **v) { *v = \"9.0.0\"; return 0; }",
    );
    Ran::of(project.program("cc").args(["-shared", "-fPIC", "-o", "future.so", "future.c"]))
        .code(0);
    failed(&project.run("--set models.m.library=future.so", 1), "m", &["ABI 9.0.0"]);
}
