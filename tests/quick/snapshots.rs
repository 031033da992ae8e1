//! What a user reads, word for word. The workers invent their timings. What programs read is
//! held by assertions, in `formats.rs`.
//!
//! After an intended change, run with `INSTA_UPDATE=always`, and read the diff.

use serde_json::{Value, json};

use crate::support::{Project, Ran, text};

const COMMAND: &str = r#"command = ["python3", "-S", "${ROOT}/tests/workers/scripted.py"]"#;

const HEAD: &str = "
description = 'Invented timings.'
run = { processes = 2, max_processes = 2, timed = 3 }
matrix.threads = [1, 2]
golden.path = 'golden/g.json'

[[parity]]
reference = 'old'
candidate = 'new'

[[parity]]
reference = 'old'
candidate = 'wrong'

[[limit]]
metric = 'speedup'
where = { model = 'new', threads = 1 }
min = 1.5

[[limit]]
metric = 'p95'
where = { model = 'old', threads = 2 }
max = 1
";

/// What one task's spec has of its own.
pub struct Example {
    pub task: &'static str,
    inputs: &'static str,
    /// The options that give the right output, and a wrong one.
    right: &'static str,
    wrong: &'static str,
}

const INFER: Example = Example {
    task: "infer",
    inputs: "infer.labels = 'labels.txt'\ninputs.a.random = true\ninputs.b.random = true",
    right: "options.values = [0.25, 0.5, 0.125]",
    wrong: "options.values = [0.25, 0.125, 0.5]",
};

const TOKENIZE: Example = Example {
    task: "tokenize",
    inputs: "inputs.a.corpus = 'labels.txt'",
    right: "options.ids = [[1], [2, 3], [4]]\noptions.figures.first_call_ms = 9",
    wrong: "options.ids = [[1], [2, 5], [4]]",
};

const GENERATE: Example = Example {
    task: "generate",
    inputs: "inputs.a.prompt = 'One'",
    right: "options.scores = [[-0.1, -2.3522], [-2.3522, -0.1]]
options.figures.first_token_ms = [0.5, 0.5, 0.5]
options.output = { prompt_tokens = [1], generated_tokens = [0, 1], logprobs = [-0.1, -0.1], \
            margins = [2.4, 0.0005], generated_text = 'a|b' }",
    wrong: "options.scores = [[-0.1, -2.3522], [-0.1, -2.3522]]
options.output = { prompt_tokens = [1], generated_tokens = [0, 0, 1], generated_text = 'aab' }",
};

const SPEECH: Example = Example {
    task: "speech-tokens",
    inputs: "inputs.a.synthetic_seconds = 0.16",
    right: "options.output.tokens = [1, 2, 3, 4]",
    wrong: "options.output.tokens = [1, 2, 9, 4]",
};

pub const EXAMPLES: [Example; 4] = [INFER, TOKENIZE, GENERATE, SPEECH];

/// Makes `new` fail its limit, and its golden.
pub const SLOWER: &str = "--set models.new.options.ms=4";

impl Example {
    pub fn project(&self) -> Project {
        let Self { task, inputs, right, wrong } = self;
        let one_cell = "threads = 1\ninputs = ['a']";
        let models = [
            ("old", format!("options.samples = [4, 7, 4]\noptions.busy = 0\n{right}")),
            (
                "new",
                format!(
                    "options.ms = 2.5\noptions.scaling = 1\noptions.cores = 1\noptions.busy = 0\n{right}"
                ),
            ),
            ("wrong", format!("{one_cell}\noptions.versions.engine = '2.1'\n{wrong}")),
            ("absent", format!("{one_cell}\noptional = true\nfiles.weights = 'absent.bin'")),
            ("broken", format!("{one_cell}\noptions = {{ act = 'exit', stderr = 'no luck' }}")),
        ];
        let mut spec = format!("task = '{task}'\n{inputs}\n{HEAD}");
        for (name, keys) in models {
            spec += &format!("\n[models.{name}]\nbackend = 'worker'\n{COMMAND}\n{keys}\n");
        }
        let project = Project::new(&spec);
        project.write("labels.txt", "cat\ndog\nfox\n");
        project
    }
}

/// The exit code and both streams, without the lines that depend on the moment.
fn transcript(project: &Project, arguments: &str) -> String {
    let Ran { status, stdout, stderr } = project.runner(arguments);
    let is_steady = |line: &&str| !line.starts_with('[') && !line.contains("machine was busy");
    let stderr: String = stderr.split_inclusive('\n').filter(is_steady).collect();
    format!("$ runner {arguments}\n{stdout}--- stderr\n{stderr}--- exit {}\n\n", status.unwrap())
}

fn on_a_fixed_machine(mut report: Value) -> String {
    let machine = json!({
        "cpu": "Abacus", "features": ["avx2"], "cores": 4, "governor": null,
        "memory_bytes": 1 << 30, "os": "Linux", "arch": "x86_64", "load": 0.5,
        "versions": report["machine"]["versions"],
    });
    report["machine"] = machine;
    let warnings = report["warnings"].as_array_mut().unwrap();
    warnings.retain(|warning| !text(warning).contains("machine was busy"));
    report.to_string()
}

#[test]
fn the_markdown_report_of_each_task() {
    for example in EXAMPLES {
        let project = example.project();
        let report = project.run(&format!("--no-golden {SLOWER}"), 1);
        project.write("fixed.json", on_a_fixed_machine(report));

        project.runner("render fixed.json --out all --format md").code(0);

        insta::assert_snapshot!(format!("{}.report.md", example.task), project.read("all/spec.md"));
    }
}

#[test]
fn the_golden_outputs_of_each_task() {
    let features = regex::Regex::new(r#""features": \[.*\]"#).unwrap();
    let mut goldens = String::new();

    for example in EXAMPLES {
        let project = example.project();
        let outputs = "--set golden.check=['outputs']";
        let ran =
            project.runner(&format!("spec.toml --bless --only old/a/threads=1 {outputs}")).code(0);
        goldens += &features.replace_all(&project.read("golden/g.json"), r#""features": […]"#);
        goldens.extend(ran.stderr.split_inclusive('\n').filter(|line| line.contains(" tie")));
    }

    insta::assert_snapshot!(goldens);
}

#[test]
fn blessing_gating_and_comparing() {
    let project = INFER.project();
    let run = "spec.toml --platform p --only */a";

    insta::assert_snapshot!("bless", transcript(&project, &format!("{run} --bless")));
    insta::assert_snapshot!("platform_golden", project.read("golden/g.p.json"));
    project.write("before.json", on_a_fixed_machine(project.report("spec")));

    insta::assert_snapshot!("terminal", transcript(&project, &format!("{run} {SLOWER}")));
    project.write("after.json", on_a_fixed_machine(project.report("spec")));

    insta::assert_snapshot!("compare", transcript(&project, "compare before.json after.json"));
}

#[test]
fn help() {
    let project = Project::new("");
    let commands = ["", "init", "doctor", "plan", "check", "render", "compare", "merge"];

    let pages = commands.map(|command| transcript(&project, &format!("{command} --help")));

    insta::assert_snapshot!(pages.concat());
}

#[test]
fn errors_of_each_task() {
    let mistakes = [
        (INFER, ["inputs.a.image=x.png", "infer.std=0", "infer.shpae=[1]", "infer.labels=none"]),
        (TOKENIZE, ["inputs.a={}", "tokenize.samples=0", "infer.std=1", "inputs.a.corpus=none"]),
        (
            GENERATE,
            ["inputs.a={}", "generate.top_p=2", "inputs.a.prompt=", "limit.1.metric=ttft_m"],
        ),
        (SPEECH, ["inputs.a={}", "inputs.a.window=0.05", "inputs.a.overlap=30", "task=speech"]),
    ];
    let mut seen = String::new();

    for (example, settings) in mistakes {
        let project = example.project();
        for setting in settings {
            seen += &transcript(&project, &format!("spec.toml --set {setting}"));
        }
    }

    insta::assert_snapshot!(seen);
}

#[test]
fn errors_of_any_task() {
    let project = INFER.project();
    let spec = project.read("spec.toml");
    project.write("typo.toml", spec.replace("processes = 2, m", "proceses = 2, m"));
    project.write("unclosed.toml", spec.replace("'p95'", "'p95"));
    project.write("names.toml", spec.replace("candidate = 'new'", "candidate = 'nwe'"));
    project.write("latin.toml", b"task = 'infer'\nname = '\xE9'");
    project.write("cut.json", "{\"format\": 1, \"cells\": [");
    project.write("golden/g.json", "<<<<<<< ours");
    let commands = [
        "absent.toml",
        "typo.toml",
        "unclosed.toml",
        "names.toml",
        "latin.toml",
        "spec.toml",
        "spec.toml --only nothing",
        "spec.toml --set tolerance.atol=-1",
        "spec.toml --template absent.j2",
        "plan spec.toml --shard 1/2",
        "render cut.json",
        "merge golden/g.json",
        "check --golden cut.json --current cut.json",
        "init labels.txt",
    ];

    let transcripts = commands.map(|command| transcript(&project, command));

    insta::assert_snapshot!(transcripts.concat());
}

#[test]
fn a_first_spec() {
    let project = Project::new("");
    let models = [
        ("none", ""),
        ("tokenizers", "a/tokenizer.json b/tokenizer.json"),
        ("language", "a.gguf b.gguf"),
        ("speech", "speech_tokenizer_v1.onnx"),
    ];
    let mut specs = String::new();

    for (name, files) in models {
        for file in files.split_whitespace() {
            project.write(file, "");
        }
        project.runner(&format!("init {files} --name {name}")).code(0);
        specs += &format!("=== {name}.toml\n{}", project.read(&format!("{name}.toml")));
    }

    insta::assert_snapshot!(specs);
}
