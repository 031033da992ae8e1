//! `init`, `doctor`, help and completions.

use std::fs;

use crate::support::{Project, Ran, has, list, root};

const QUICK: &str = "--processes 2 --timed 2 --warmup 0 --threads 1";

fn with(files: &[(&str, &str)]) -> Project {
    let project = Project::new("");
    for (name, source) in files {
        project.write(name, fs::read(root(source)).unwrap());
    }
    project
}

#[test]
fn minilms_two_files_give_a_report_with_charts_and_parity_with_no_editing() {
    let (project, folder) =
        (with(&[]), "hf://Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9/onnx");

    project.runner(&format!("init {folder}/model.onnx {folder}/model_quantized.onnx")).code(0);
    project.runner(&format!("runner.toml {QUICK}")).code(0).says(&["pass parity model_quantized"]);
    has(&project.read("reports/runner.throughput.svg"), &["model_quantized"]);
}

#[test]
fn only_models_of_one_signature_are_paired_whatever_their_files_are_called() {
    let odd = "it's \"${HOME}\" {{ x }}.onnx";
    let project = with(&[
        ("a.onnx", "specs/assets/tiny.onnx"),
        (odd, "specs/assets/tiny.onnx"),
        ("a.tflite", "specs/assets/shapes.tflite"),
    ]);

    project.runner("init").code(0);
    project.runner(&format!("runner.toml {QUICK}")).code(0);
    let report = project.report("runner");
    assert_eq!([list(&report["cells"]).len(), list(&report["checks"]).len()], [3, 1]);
    assert_eq!(report["checks"][0]["reference"], "a/random/threads=1");
}

#[test]
fn each_kind_of_model_gives_a_spec_of_its_task_that_runs() {
    let gguf = fs::read_dir(root("tests/fixtures/llm"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.extension().is_some_and(|ending| ending == "gguf"))
        .unwrap();
    let kinds = [
        ("", "tokenize"),
        (
            "${ROOT}/tests/fixtures/llm/tokenizer/tokenizer.json ${ROOT}/tests/fixtures/llm/tokenizer",
            "tokenize",
        ),
        (gguf.to_str().unwrap(), "generate"),
        (
            "hf://HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac",
            "generate",
        ),
        ("${ROOT}/specs/assets/s3/speech_tokenizer_v1.onnx", "speech-tokens"),
    ];
    for (models, task) in kinds {
        let project = with(&[]);

        project.runner(&format!("init {models} --name first")).code(0);
        project.runner("first.toml --verify --threads 1").code(0);
        assert_eq!(project.report("first")["task"], task);
    }
}

#[test]
fn init_never_overwrites_and_writes_nothing_for_what_it_cannot_run() {
    let project = with(&[
        ("a.onnx", "specs/assets/tiny.onnx"),
        ("b.gguf", "LICENSE"),
        ("c.onnx", "LICENSE"),
        ("d.txt", "LICENSE"),
    ]);

    project
        .write("spec.toml", "mine")
        .runner("init a.onnx --name spec")
        .code(2)
        .complains(&["never overwrites"]);
    project.runner("init a.onnx b.gguf").code(2).complains(&["one task"]);
    project.runner("init absent.onnx").code(2).complains(&["absent.onnx does not exist"]);
    project.runner("init d.txt").code(2).complains(&["d.txt", ".tflite"]);
    project.runner("init c.onnx").code(1).complains(&["c.onnx"]);
    assert!(project.read("spec.toml") == "mine" && !project.path("runner.toml").exists());
}

#[test]
fn doctor_tries_each_runtime_and_downloads_nothing() {
    let project =
        with(&[("a.onnx", "specs/assets/tiny.onnx"), ("a.tflite", "specs/assets/tiny.tflite")]);
    project.runner("init").code(0);

    project.runner("doctor").code(0).says(&[
        "LiteRT: usable",
        "ONNX Runtime: usable (onnxruntime 1.",
        "Edge TPU:",
        "disturb timings",
    ]);
    let bare = Ran::of(project.command("doctor").envs([
        ("RUNNER_CACHE", "empty"),
        ("ORT_DYLIB_PATH", "a.onnx"),
        ("PATH", ""),
    ]));
    assert_eq!(
        bare.code(0).says(&["LiteRT: not fetched yet", "ONNX Runtime: not usable"]).stderr,
        ""
    );
    assert!(project.list("empty").is_empty());
}

#[test]
fn help_has_examples_and_obeys_no_color_and_bash_takes_the_completions() {
    let project = with(&[]);
    let has_colour = |variable: &str| {
        Ran::of(project.command("--help").env("CLICOLOR_FORCE", "1").env(variable, "1"))
            .code(0)
            .says(&["Examples:"])
            .stdout
            .contains('\x1b')
    };

    assert_eq!(["OTHER", "NO_COLOR"].map(has_colour), [true, false]);
    project.write("completions", project.runner("completions bash").code(0).stdout);
    let complete = ". completions; COMP_WORDS=(runner --res); COMP_CWORD=1; _runner runner --res runner; echo $COMPREPLY";
    Ran::of(project.program("bash").args(["-c", complete])).code(0).says(&["--resume"]);
}
