//! Everything that a user reads, word for word, for each task. The workers invent their timings.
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
struct Example {
    task: &'static str,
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
    inputs: "inputs.a.prompt = 'One'\ninputs.b.prompt = 'Two'",
    right: "options.scores = [[-0.1, -2.5], [-2.5, -0.1]]
options.figures.first_token_ms = [0.5, 0.5, 0.5]
options.output = { prompt_tokens = [1], generated_tokens = [0, 1], logprobs = [-0.1, -0.1], \
            margins = [2.4, 0.0005], generated_text = 'a|b' }",
    wrong: "options.scores = [[-0.1, -2.5], [-0.1, -2.5]]
options.output = { prompt_tokens = [1], generated_tokens = [0, 0, 1], generated_text = 'aab' }",
};

const SPEECH: Example = Example {
    task: "speech-tokens",
    inputs: "inputs.a.synthetic_seconds = 0.16",
    right: "options.output.tokens = [1, 2, 3, 4]",
    wrong: "options.output.tokens = [1, 2, 9, 4]",
};

impl Example {
    fn project(&self) -> Project {
        let Self { task, inputs, right, wrong } = self;
        let models = [
            ("old", format!("options.samples = [4, 4, 7]\n{right}")),
            ("new", format!("options.ms = 2.5\noptions.scaling = 1\noptions.cores = 1\n{right}")),
            ("wrong", format!("threads = 1\noptions.versions.engine = '2.1'\n{wrong}")),
            ("absent", "optional = true\nthreads = 1\nfiles.weights = 'absent.bin'".into()),
            ("broken", "threads = 1\noptions = { act = 'exit', stderr = 'no luck' }".into()),
        ];
        let mut spec = format!("task = '{task}'\n{inputs}\n{HEAD}");
        for (name, keys) in models {
            spec += &format!("\n[models.{name}]\nbackend = 'worker'\n{COMMAND}\n{keys}\n");
        }
        let project = Project::new(&spec);
        project.write("labels.txt", "cat\ndog\nfox\n");
        project
    }

    fn assert_snapshots(&self) {
        let project = self.project();
        let snapshot = |name: &str, text: String| {
            insta::assert_snapshot!(format!("{}.{name}", self.task), text);
        };

        snapshot("bless", transcript(&project, "spec.toml --platform p --bless"));
        snapshot("golden", golden(&project));
        project.write("before.json", on_a_fixed_machine(project.report("spec")));

        let slower = "--set models.new.options.ms=4";
        snapshot("terminal", transcript(&project, &format!("spec.toml --platform p {slower}")));
        project.write("after.json", on_a_fixed_machine(project.report("spec")));
        project.runner("render after.json --out all --format md,json,html,csv,junit").code(0);
        // The HTML holds the charts too.
        for file in project.list("all").iter().filter(|file| !file.ends_with(".svg")) {
            snapshot(&file.replace("spec.", "report."), project.read(&format!("all/{file}")));
        }
        snapshot("compare", transcript(&project, "compare before.json after.json"));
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

fn golden(project: &Project) -> String {
    let features = regex::Regex::new(r#""features": \[.*\]"#).unwrap();
    let outputs = project.read("golden/g.json");
    features.replace_all(&outputs, r#""features": […]"#).into_owned()
        + &project.read("golden/g.p.json")
}

#[test]
fn infer() {
    INFER.assert_snapshots();
}

#[test]
fn tokenize() {
    TOKENIZE.assert_snapshots();
}

#[test]
fn generate() {
    GENERATE.assert_snapshots();
}

#[test]
fn speech_tokens() {
    SPEECH.assert_snapshots();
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
