//! The backend `worker`: any program that speaks the protocol.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Backend, Loader, Needs};
use crate::spec::{Form, Keys, Problem, Source, Table, Text};

/// The interpreter of a worker that names none, before its variable is expanded.
pub const USUAL_PYTHON: &str = "${PYTHON:-python3}";

/// The Python side of the protocol.
const HELPER: &str = include_str!("runner_worker.py");

/// The workers that the binary carries, by the names that `builtin` takes.
const CARRIED: [(&str, &str); 9] = [
    ("litert", include_str!("../../specs/workers/litert_worker.py")),
    ("llama-cpp", include_str!("../../specs/workers/llama_cpp_worker.py")),
    ("onnxruntime", include_str!("../../specs/workers/onnxruntime_worker.py")),
    ("s3tokenizer", include_str!("../../specs/workers/s3tokenizer_worker.py")),
    ("sarf", include_str!("../../specs/workers/sarf_worker.py")),
    ("tiktoken", include_str!("../../specs/workers/tiktoken_worker.py")),
    ("tokenizers", include_str!("../../specs/workers/tokenizers_worker.py")),
    ("torch", include_str!("../../specs/workers/torch_worker.py")),
    ("transformers", include_str!("../../specs/workers/transformers_worker.py")),
];

/// The modules that go at the front of each worker's `PYTHONPATH`, each with its source.
pub fn python_modules() -> impl Iterator<Item = (String, &'static str)> {
    let carried = CARRIED.into_iter().map(|(name, source)| (module_name(name), source));
    carried.chain([
        ("runner_worker".into(), HELPER),
        ("runner_function".into(), include_str!("runner_function.py")),
        ("runner_score".into(), include_str!("runner_score.py")),
    ])
}

fn module_name(builtin: &str) -> String {
    format!("runner_{}_worker", builtin.replace('-', "_"))
}

pub const BACKEND: Backend = Backend {
    name: "worker",
    tasks: &[],
    schema: WorkerKeys::json_schema,
    needs,
    loader: Loader::External,
};

#[derive(Deserialize, JsonSchema)]
struct WorkerKeys {
    /// the program and its arguments, run with no shell in the spec's folder
    #[schemars(length(min = 1))]
    command: Option<Vec<Text>>,
    /// in place of `command`: a worker that runner carries, such as "transformers"
    builtin: Option<String>,
    /// in place of `command`: a plain Python function, as "module:name" or "file.py:name"
    function: Option<String>,
    /// the interpreter for `builtin` or `function`; by default $PYTHON, or else python3
    python: Option<String>,
    /// anything, passed on as it is
    #[serde(default)]
    options: Table,
    /// files or folders that the worker needs, by name
    #[serde(default)]
    files: IndexMap<String, Source>,
    /// another model, whose input tensors this one gets
    like: Option<String>,
}

fn needs(keys: &Keys) -> Result<Needs, Problem> {
    let WorkerKeys { command, builtin, function, python, options, files, like } = keys.parse()?;
    // A user's own worker may well prepare its inputs itself.
    let model = builtin.is_some().then_some("model");
    let run_module = |words: Vec<String>| {
        [vec![python.clone().unwrap_or(USUAL_PYTHON.into()), "-m".into()], words].concat()
    };
    let command = match (command, builtin, function) {
        (Some(_), None, None) if python.is_some() => {
            let problem = keys.key(&["python"]).problem("`python` needs `builtin` or `function`");
            return Err(problem.at_name().help("a `command` starts with its own interpreter"));
        }
        (Some(command), None, None) => command.into_iter().map(|word| word.0).collect(),
        (None, Some(name), None) => run_module(vec![carried_module(&name, keys)?]),
        (None, None, Some(function)) => run_module(function_words(&function, keys)?),
        _ => {
            let problem = keys
                .key(&["backend"])
                .problem("a worker needs one of `command`, `builtin` and `function`");
            return Err(problem.help(
                "`command` runs your program, `builtin` one that runner carries, \
                 and `function` a Python function of yours",
            ));
        }
    };
    Ok(Needs {
        wants: super::named_files(keys, files, Form::Bundle(without_other_formats)),
        model,
        command,
        crash_help: super::tflite::crash_help(options.get("delegate")),
        options,
        like,
        ..Needs::default()
    })
}

fn carried_module(name: &str, keys: &Keys) -> Result<String, Problem> {
    let names = CARRIED.map(|(name, _)| name);
    if !names.contains(&name) {
        let problem = keys.key(&["builtin"]).problem(format!("runner carries no worker `{name}`"));
        return Err(problem.suggest(name, names));
    }
    Ok(module_name(name))
}

/// The file is a word of its own, so that `--base`, `--resume` and `merge` watch it as they do a script.
fn function_words(function: &str, keys: &Keys) -> Result<Vec<String>, Problem> {
    let is_dotted_name = |text: &str| {
        let is_name = |part: &str| part.chars().all(|own| own.is_alphanumeric() || own == '_');
        text.split('.').all(|part| !part.is_empty() && is_name(part))
    };
    let words = match function.rsplit_once(':').filter(|(_, name)| is_dotted_name(name)) {
        Some((file, name)) if file.ends_with(".py") => vec![name.into(), file.into()],
        Some((module, name)) if is_dotted_name(module) => {
            vec![name.into(), module.replace('.', "/") + ".py", module.into()]
        }
        _ => {
            let problem =
                keys.key(&["function"]).problem(format!("`{function}` names no function"));
            return Err(problem.help("write \"module:name\", or \"file.py:name\""));
        }
    };
    Ok([vec!["runner_function".into()], words].concat())
}

/// A model repository often holds its weights several times over. Where it has safetensors at
/// its top, the other formats are neither downloaded nor hashed.
fn without_other_formats(names: &[String]) -> anyhow::Result<Vec<String>> {
    let has = |wanted: fn(&str) -> bool| names.iter().any(|name| wanted(name));
    let model = has(|name| name == "config.json")
        && has(|name| name.ends_with(".safetensors") && !name.contains('/'));
    let copies = [
        "onnx/",
        "openvino/",
        "coreml/",
        "original/",
        "runs/",
        "pytorch_model",
        "tf_model",
        "flax_model",
        "rust_model",
    ];
    Ok(names
        .iter()
        .filter(|name| !model || !copies.iter().any(|copy| name.starts_with(copy)))
        .cloned()
        .collect())
}
