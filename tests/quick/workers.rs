//! The `worker` backend: the protocol, and the Python helper.

use serde_json::json;

use crate::support::{Project, cell, failed, list, python_worker};

#[test]
fn a_worker_that_lies_fails_its_cell_with_the_cause() {
    let lies = [
        ("few", "options.samples = [1]", "1 samples, and 2 were asked"),
        ("many", "options.samples = [1, 1, 1]", "3 samples"),
        ("negative", "options.samples = [1, -1]", "sample 1 is -1 ms"),
        ("zero", "options.samples = [0, 1]", "sample 0 is 0 ms"),
        ("nan", "options.samples = [1, 'nan']", "NaN"),
        ("weightless", "options.rss = 0", "peak_rss_bytes"),
        ("broken", "options.line = '{\"event\": '", "not a JSON event"),
        ("twice", "options.line = '{\"event\": \"loaded\"}'", "`loaded` twice"),
        ("endless", "options = { line = 'x', repeat = 70_000_000 }", "a line of over"),
        ("silent", "options.act = 'silent'", "without an `output`"),
        ("empty", "options.tensors = []", "no output tensor"),
        ("itemless", "options.output = { items = [] }", "outputs for 0 items"),
        ("other", "options.output = { tokens = [1] }", "not of this task's form"),
        ("misshapen", "options.tensors = [{ shape = [3] }]", "shape [3]"),
        ("doubled", "options.tensors = [{}, {}]", "two outputs named `y`"),
    ];
    let project = Project::scripted("[run]\ntimed = 2", &lies.map(|(name, keys, _)| (name, keys)));

    let report = project.run("", 1);
    for (name, _, cause) in lies {
        failed(&report, name, &[cause]);
    }
}

#[test]
fn a_python_exception_shows_its_traceback() {
    let project = python_worker(
        "optional = true",
        "random = true",
        "def load(cell):\n    return lambda: 1 / 0",
    );

    failed(&project.run("", 1), "m", &["Traceback", "w.py\", line 3", "ZeroDivisionError"]);
}

#[test]
fn what_is_unavailable_skips_an_optional_model_and_fails_any_other() {
    let project = python_worker(
        "",
        "random = true",
        "def load(cell):\n    raise runner_worker.Unavailable('no GPU here')",
    );

    failed(&project.run("", 1), "m", &["no GPU here"]);
    assert_eq!(cell(&project.run("--set models.m.optional=true", 1), "m")["status"], "skipped");
    failed(
        &project.run("--set models.m.command=['./absent']", 1),
        "m",
        &["cannot start", "absent"],
    );
}

#[test]
fn only_the_call_is_timed_and_prints_cannot_corrupt_the_protocol() {
    let project = python_worker(
        "options.answer = 42",
        "random = true",
        "print('at import')
class load:
    def __init__(self, cell):
        time.sleep(0.2)
        self.log, self.answer = '', cell.options['answer']
    def reset(self):
        time.sleep(0.2)
        self.log += 'r'
    def call(self):
        os.write(1, b'from a library\\n')
        time.sleep(0.001)
        self.log += 'c'
    def output(self): return {'answer': [self.answer, float('inf')]}
    def metrics(self): return {'joules': 3, 'fps': -1, 'peak_device_bytes': 5}
    def close(self): open('log', 'w').write(self.log)",
    );

    let report = project.run("--warmup 1 --timed 3", 0);
    let cell = cell(&report, "m");
    assert_eq!(project.read("log"), "rcrcrcrc");
    assert!((1.0..200.0).contains(&cell["latency_ms"]["min"].as_f64().unwrap()));
    assert!(
        cell["metrics"]["load_ms"].as_f64().unwrap() >= 200.0
            && cell["metrics"]["fps"].as_f64().unwrap() > 0.0
    );
    assert_eq!(
        [&cell["metrics"]["joules"], &cell["metrics"]["peak_device_bytes"]],
        [&json!(3.0), &json!(5)]
    );
    assert_eq!(
        [&cell["output"]["top"][0]["score"], &cell["output"]["top"][1]["score"]],
        [&json!("Infinity"), &json!(42.0)]
    );
}

#[test]
fn duration_times_for_that_long() {
    let project = python_worker(
        "run.duration = '1s'",
        "random = true",
        "def load(cell):\n    return lambda: time.sleep(0.1) or 1",
    );

    let report = project.run("--warmup 0", 0);
    let samples = list(&cell(&report, "m")["processes"][0]["samples_ms"]);
    let total_ms: f64 = samples.iter().map(|ms| ms.as_f64().unwrap()).sum();
    assert!(total_ms > 700.0, "it stopped early: {samples:?}");
    assert!(samples.len() <= 10, "it went on too long: {samples:?}");
}

#[test]
fn verbose_logs_each_workers_command_request_and_stderr_but_no_secret() {
    let keys = "options.stderr = 'a remark'\nenv.TOKEN = 'hush-hush'";
    let project = Project::scripted("run.processes = 1", &[("m", keys)]);
    let logged =
        ["scripted.py", r#"request: {"protocol":1,"action":"measure""#, "stderr: a remark"];

    for flags in ["--verbose", "--verbose --launcher env"] {
        let ran = project.runner(&format!("spec.toml {flags}")).code(0).complains(&logged);
        assert!(!ran.stderr.contains("hush-hush"));
    }
    assert!(!project.runner("spec.toml").code(0).stderr.contains("a remark"));
}

#[test]
fn peak_memory_counts_a_workers_children() {
    let project = python_worker(
        "",
        "random = true",
        "import subprocess, sys
def load(cell):
    code = 'x = bytearray(b\"x\") * (200 << 20); print(flush=True); input()'
    child = subprocess.Popen([sys.executable, '-c', code], stdin=-1, stdout=-1)
    child.stdout.readline()
    return lambda: child.pid",
    );

    let report = project.run("", 0);
    assert!(
        (200 << 20..300 << 20)
            .contains(&cell(&report, "m")["metrics"]["peak_rss_bytes"].as_u64().unwrap())
    );
}

#[test]
fn nan_in_an_output_fails_its_cell() {
    let project =
        Project::scripted("[run]\nprocesses = 1", &[("m", "options.values = ['NaN', 1]")]);

    failed(&project.run("", 1), "m", &["the output `y` has NaN in 1 of 2 elements"]);
}

#[test]
fn a_penalty_excuses_a_greedy_choice_only_against_the_tokens_that_it_lowers() {
    let model = |name: &str, token: u32| {
        format!(
            "models.{name} = {{ backend = 'worker', command = ['python3', 'w.py'], options.token = {token} }}\n"
        )
    };
    let project = Project::new(&format!(
        "task = 'generate'\ninputs.x.prompt = 'a'\n{}{}parity = [{{ reference = 'a', candidate = 'b' }}]",
        model("a", 0),
        model("b", 1),
    ));
    // The prompt is the likeliest token, 0. So the penalty may give 1, but never 2.
    project.write(
        "w.py",
        "import math, runner_worker
class Model:
    def __init__(self, cell):
        self.token = cell.options['token']
    def call(self):
        return dict(prompt_tokens=[0], generated_tokens=[self.token], penalty=dict(value=9, file='f'))
    def score(self, prompt_tokens, tokens):
        return [[math.log(share) for share in [0.7, 0.25, 0.05]]]
runner_worker.serve(Model)",
    );

    project.runner("spec.toml --verify").code(0);
    let wrong = project.runner("spec.toml --verify --set models.b.options.token=2");
    wrong.code(1).says(&["greedy token 0 is 1.609 nats behind"]);
}

#[test]
fn each_reset_sees_the_prompt_that_is_answered_next() {
    let project = Project::new(
        "task = 'generate'\ninputs.x.prompts = 'p.txt'
models.m = { backend = 'worker', command = ['python3', 'w.py'] }",
    );
    project.write("p.txt", "one\ntwo\n").write(
        "w.py",
        "import runner_worker
class Model:
    def __init__(self, cell):
        self.cell = cell
    def reset(self):
        self.text = self.cell.prompt()
    def call(self):
        return self.text
runner_worker.serve(Model)",
    );

    let report = project.run("--processes 1 --warmup 1 --timed 2", 0);

    let output = &cell(&report, "m")["output"];
    assert_eq!([&output["generated_text"], &output["others"][0]["generated_text"]], ["one", "two"]);
}
