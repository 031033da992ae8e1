//! What all tiers of tests share: a folder with a spec in it. Start at [`Project`].
#![allow(dead_code, reason = "each tier uses a part of it")]

pub mod hung;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const KEPT: &str = env!("CARGO_TARGET_TMPDIR");

/// Starts with Python's own folder. A version manager's shim would take longer than the worker.
static PATH: LazyLock<String> = LazyLock::new(|| {
    let code = "import os, sys; print(os.path.dirname(sys.executable))";
    let folder = Ran::of(Command::new("python3").args(["-c", code])).code(0).stdout;
    format!("{}:{}", folder.trim(), std::env::var("PATH").unwrap())
});

/// Installs Python packages into a folder of their own, unless `stamp` says that they are there.
pub fn install(name: &str, arguments: &[&str], stamp: &str) -> PathBuf {
    let folder = Path::new(KEPT).join(name);
    let lock = File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let version =
        Command::new("python3").arg("-V").output().expect("the tests need python3 with pip").stdout;
    let stamp = [&version, stamp.as_bytes()].concat();
    if fs::read(folder.join("stamp")).ok().as_ref() != Some(&stamp) {
        let _ = fs::remove_dir_all(&folder);
        let pip = Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", "--target"])
            .arg(&folder)
            .args(arguments)
            .envs([("PIP_REQUIRE_VIRTUALENV", "0"), ("PIP_CONSTRAINT", "/dev/null")])
            .output()
            .unwrap();
        assert!(pip.status.success(), "pip failed: {}", String::from_utf8_lossy(&pip.stderr));
        fs::write(folder.join("stamp"), stamp).unwrap();
    }
    folder
}

pub fn root(path: &str) -> PathBuf {
    Path::new(ROOT).join(path)
}

/// Public files that the project does not commit. Without them, says so past the harness's capture.
pub fn public_data(folder: &str) -> Option<PathBuf> {
    let path = root("../shared/data").join(folder);
    if !path.is_dir() {
        not_run(&format!("its checks on ../shared/data/{folder}, which is not there"));
    }
    path.canonicalize().ok()
}

pub fn not_run(reason: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    std::io::stderr().write_all(format!("NOT RUN: {test}: {reason}\n").as_bytes()).unwrap();
}

pub struct Project {
    folder: TempDir,
}

impl Project {
    /// `${ROOT}` in a spec is the repository.
    pub fn new(spec: &str) -> Self {
        let project = Self { folder: TempDir::new().unwrap() };
        project.write("spec.toml", spec);
        project
    }

    /// An `infer` spec whose models are `tests/workers/scripted.py`, each with the given keys.
    pub fn scripted(head: &str, models: &[(&str, &str)]) -> Self {
        let command = r#"["python3", "-S", "${ROOT}/tests/workers/scripted.py"]"#;
        let models = models.iter().map(|(name, keys)| {
            format!("[models.{name}]\nbackend = 'worker'\ncommand = {command}\n{keys}\n")
        });
        Self::new(&format!(
            "task = 'infer'\n{head}\n{}[inputs.x]\nrandom = true\n",
            models.collect::<String>()
        ))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// Written by a shell: a file that this process had open could not be run by another thread.
    pub fn script(&self, name: &str, content: &str) {
        Ran::of(self.program("sh").args([
            "-c",
            "printf %s \"$1\" > \"$0\" && chmod +x \"$0\"",
            name,
            content,
        ]))
        .code(0);
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<String> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env("ROOT", ROOT).stdin(Stdio::null());
        command.env("PATH", &*PATH).env("PYTHONPATH", crate::python_packages());
        command
            .env("RUNNER_CACHE", Path::new(KEPT).join("cache"))
            .env("PYTHONDONTWRITEBYTECODE", "1");
        for inherited in ["RUNNER_ASSETS", "RUNNER_TFLITE_LIBRARY", "ORT_DYLIB_PATH", "PYTHON"] {
            command.env_remove(inherited);
        }
        command
    }

    /// `runner` with arguments split at spaces, in which `${ROOT}` is the repository.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_runner"));
        command.args(arguments.split_whitespace().map(|word| word.replace("${ROOT}", ROOT)));
        command
    }

    pub fn runner(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// Runs `spec.toml`, expects the exit code, and returns the report.
    #[track_caller]
    pub fn run(&self, flags: &str, code: i32) -> Value {
        self.runner(&format!("spec.toml {flags}")).code(code);
        self.report("spec")
    }

    pub fn report(&self, name: &str) -> Value {
        self.valid(&format!("reports/{name}.json"), "report")
    }

    /// Reads a JSON file, which must satisfy the named schema.
    pub fn valid(&self, file: &str, schema: &str) -> Value {
        let value = serde_json::from_str(&self.read(file)).unwrap();
        assert_valid(&value, schema);
        value
    }

    /// Runs Python in the folder, and returns what it printed. The full tier has NumPy as `np`.
    #[track_caller]
    pub fn python(&self, code: &str) -> String {
        let code = format!(
            "import hashlib, json, os, sys\n{}\nROOT = os.environ['ROOT']\n\
             sys.path.append(ROOT + '/tests/reference')\n{code}",
            crate::PYTHON_IMPORTS
        );
        Ran::of(self.program("python3").args(["-c", &code])).code(0).stdout.trim().into()
    }
}

pub fn assert_valid(value: &Value, schema: &str) {
    let schema =
        serde_json::from_slice(&fs::read(root(&format!("schema/{schema}.schema.json"))).unwrap())
            .unwrap();
    jsonschema::validate(&schema, value).unwrap();
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn code(self, code: i32) -> Self {
        assert_eq!(self.status, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        has(&self.stdout, parts);
        self
    }

    #[track_caller]
    pub fn complains(self, parts: &[&str]) -> Self {
        has(&self.stderr, parts);
        self
    }
}

#[track_caller]
pub fn has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// The first cell whose id is `start`, or starts with it and a slash.
#[track_caller]
pub fn cell<'a>(report: &'a Value, start: &str) -> &'a Value {
    let found = list(&report["cells"])
        .iter()
        .find(|cell| format!("{}/", text(&cell["id"])).starts_with(&format!("{start}/")));
    found.unwrap_or_else(|| panic!("no cell {start}"))
}

#[track_caller]
pub fn failed(report: &Value, start: &str, parts: &[&str]) {
    let cell = cell(report, start);
    assert_eq!(cell["status"], "failed", "{start}");
    assert!(cell["latency_ms"].is_null() && cell["output"].is_null());
    has(&text(&cell["reason"]), parts);
}

#[track_caller]
pub fn close(actual: &Value, expected: f64) {
    let actual = actual.as_f64().unwrap_or_else(|| panic!("{actual} is not a number"));
    assert!((actual - expected).abs() <= 1e-7 * expected.abs(), "{actual} is not {expected}");
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Runs `runner` as `"$0"` in a shell script.
pub fn in_shell(project: &Project, script: &str) -> Ran {
    Ran::of(project.program("sh").args(["-c", script, env!("CARGO_BIN_EXE_runner")]))
}

/// Runs `runner` with 4 GB of address space and a minute.
pub fn capped(project: &Project, arguments: &str) -> Ran {
    in_shell(project, &format!("ulimit -v 4000000; exec timeout 60 \"$0\" {arguments}"))
}

/// A project whose one model, `m`, is the given Python.
pub fn python_worker(keys: &str, input: &str, code: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'infer'\n[run]\nprocesses = 1\n[models.m]\nbackend = 'worker'\ncommand = ['python3', 'w.py']\n{keys}\n[inputs.x]\n{input}"
    ));
    project.write(
        "w.py",
        format!("import os, time, runner_worker\n{code}\nrunner_worker.serve(load)"),
    );
    project
}

/// The name and content of every file under `golden/`.
pub fn golden_files(project: &Project) -> Vec<(String, Vec<u8>)> {
    let files = walkdir::WalkDir::new(project.path("golden"))
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .filter(|entry| entry.path().is_file());
    files
        .map(|file| (file.file_name().display().to_string(), std::fs::read(file.path()).unwrap()))
        .collect()
}
