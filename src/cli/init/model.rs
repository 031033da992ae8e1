//! What kind of model a file, folder or repository is. Start at [`all`].

use std::path::Path;

use anyhow::Result;

use crate::assets::Store;
use crate::files;
use crate::spec::{Form, Invalid, Source, placeholder};
use crate::value::TaskName;

pub struct Model {
    pub name: String,
    pub task: TaskName,
    /// The lines of its table.
    pub keys: String,
    /// Of its file.
    pub bytes: u64,
}

impl Model {
    /// Its name as a TOML key.
    pub fn key(&self) -> String {
        toml::Table::from_iter([(self.name.clone(), 0.into())])
            .to_string()
            .trim_end_matches(" = 0\n")
            .into()
    }
}

/// A TOML string that a spec takes for just this text, with nothing to expand or fill.
pub fn literal(text: &str) -> String {
    let text = if text.starts_with('~') { format!("./{text}") } else { text.into() };
    toml::Value::from(placeholder::escape(&text.replace("${", "$${"))).to_string()
}

/// At least one, all of one task. With no source: the working folder's, or else two built in.
pub fn all(sources: &[String], store: &mut Store) -> Result<Vec<Model>> {
    let mut here: Vec<String> = std::fs::read_dir(".")?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    here.retain(|name| {
        !name.starts_with('.')
            && [".onnx", ".tflite", ".gguf", "tokenizer.json"]
                .iter()
                .any(|ending| name.ends_with(ending))
    });
    here.sort();
    let mut models: Vec<Model> = Vec::new();
    for source in if sources.is_empty() { &here } else { sources } {
        for mut model in
            recognise(source, store).map_err(|cause| Invalid::new(format!("{cause:#}")))?
        {
            if let Some(other) = models.first().filter(|other| other.task != model.task) {
                let mixed = format!(
                    "{source} is for the task `{}`, and {} for `{}`\nhelp: name the models of one task; a spec has only one",
                    model.task, other.name, other.task
                );
                return Err(Invalid::new(mixed).into());
            }
            let names = [model.name.clone()]
                .into_iter()
                .chain((2..).map(|number| format!("{}-{number}", model.name)));
            model.name = names
                .into_iter()
                .find(|name| models.iter().all(|other| other.name != *name))
                .unwrap_or_default();
            models.push(model);
        }
    }
    if models.is_empty() {
        let built_in = |name: &str| Model {
            name: name.into(),
            task: TaskName::Tokenize,
            keys: format!("backend = \"tiktoken\"\nencoding = \"{name}\"\n"),
            bytes: 0,
        };
        models.extend(["cl100k_base", "o200k_base"].map(built_in));
    }
    Ok(models)
}

fn recognise(source: &str, store: &mut Store) -> Result<Vec<Model>> {
    let source = source.trim_end_matches('/');
    let mut find = |path: &str| {
        store
            .find(&Source::Path(path.replace("${", "$${")), Form::File, Path::new(""))
            .map(|asset| asset.files[0].clone())
    };
    let (path, lower) = (Path::new(source), source.to_lowercase());
    let name = |path: &Path, whole: bool| {
        let name = if whole { path.file_name() } else { path.file_stem() }
            .map(|name| name.to_string_lossy())
            .unwrap_or("model".into());
        name.split('@')
            .find(|part| !part.is_empty())
            .unwrap_or("model")
            .replace(char::is_control, " ")
    };
    let model = |name: String, task, backend: &str, bytes| Model {
        name,
        task,
        keys: format!("backend = \"{backend}\"\npath = {}\n", literal(source)),
        bytes,
    };
    let kinds = [
        (".onnx", TaskName::Infer, "onnx"),
        (".tflite", TaskName::Infer, "tflite"),
        (".gguf", TaskName::Generate, "candle"),
        (".json", TaskName::Tokenize, "tokenizers"),
    ];
    if let Some((_, task, backend)) =
        kinds.into_iter().find(|(ending, ..)| lower.ends_with(ending) && !path.is_dir())
    {
        let folder = path
            .parent()
            .filter(|folder| path.ends_with("tokenizer.json") && folder.file_name().is_some());
        let mut found = model(
            folder.map_or(name(path, false), |folder| name(folder, true)),
            task,
            backend,
            find(source)?.size,
        );
        if backend == "onnx" && found.name.starts_with("speech_tokenizer_v") {
            return Ok(["onnx", "candle"]
                .map(|backend| {
                    model(format!("{}-{backend}", found.name), TaskName::SpeechTokens, backend, 0)
                })
                .into());
        }
        if lower.ends_with("_edgetpu.tflite") {
            found.keys += "delegate = \"libedgetpu.so.1.0\"\nthreads = 1\noptional = true        # skipped where there is no Edge TPU\n";
        }
        return Ok(vec![found]);
    }
    let help = "help: give a .onnx, .tflite, .gguf or tokenizer.json file, or a Hugging Face model's folder or hf:// repository";
    if !source.starts_with("hf://") && !path.is_dir() {
        anyhow::bail!(
            "{source} {}\n{help}",
            if path.exists() { "is of no kind that init knows" } else { "does not exist" }
        );
    }
    let config = find(&format!("{source}/config.json"))
        .and_then(|file| files::read_json(&file.path, |text| text.into()));
    if config.is_ok_and(|config| {
        crate::backend::ARCHITECTURES.iter().any(|known| config["model_type"] == *known)
    }) {
        let plain = model(name(path, true), TaskName::Generate, "candle", 0);
        return Ok(vec![Model {
            keys: plain.keys
                + "# quantize = \"q8_0\"    # 8-bit weights\n# lora = \"adapter\"     # a PEFT adapter's folder\n",
            ..plain
        }]);
    }
    let inner = ["model.onnx", "onnx/model.onnx", "tokenizer.json"]
        .map(|inner| format!("{source}/{inner}"));
    let Some(inner) = inner.iter().find(|inner| find(inner).is_ok()) else {
        let cause = find(&inner[2]).err().map_or(String::new(), |cause| format!(": {cause:#}"));
        anyhow::bail!(
            "{source} has no language model that runner implements, no model.onnx and no tokenizer.json{cause}\n{help}"
        )
    };
    Ok(recognise(inner, store)?
        .into_iter()
        .map(|found| Model { name: name(path, true), ..found })
        .collect())
}
