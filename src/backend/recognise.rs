//! Which backend and task a file, folder or repository is for. Start at [`recognise`].

use std::path::Path;

use anyhow::{Result, bail};

use super::candle::ARCHITECTURES;
use crate::assets::{self, Store, without_query};
use crate::spec::{Form, Source};
use crate::task::{StarterModel, generate, infer, speech, tokenize};
use crate::{console, files, text};

/// The files that are taken for models when none is named.
pub const FILE_ENDINGS: [&str; 4] = [".onnx", ".tflite", ".gguf", "tokenizer.json"];

/// Encoder-decoders of text. Those of speech and pictures have classes of the same name.
const TEXT_TO_TEXT: [&str; 6] = ["t5", "mt5", "umt5", "longt5", "bart", "pegasus"];

const HELP: &str = "help: give a .onnx, .tflite, .gguf or tokenizer.json file, \
                    a Hugging Face model's folder or hf:// repository, or a server's address";

/// Two models that need no file.
pub fn built_in_models() -> Vec<StarterModel> {
    let models = ["cl100k_base", "o200k_base"].map(|encoding| StarterModel {
        name: encoding.into(),
        task: tokenize::NAME,
        backend: "tiktoken",
        encoding: Some(encoding),
        ..StarterModel::default()
    });
    models.into()
}

/// Whether a source is the address of a server, and not of a model's file.
pub fn is_server(source: &str) -> bool {
    let path = without_query(source).to_lowercase();
    let is_file = FILE_ENDINGS.iter().chain(&[".json"]).any(|ending| path.ends_with(ending));
    !is_file && (path.starts_with("http://") || path.starts_with("https://"))
}

/// Each model that a server lists.
pub fn served_models(address: &str, api_key_env: Option<&str>) -> Result<Vec<StarterModel>> {
    let address = address.trim_end_matches('/');
    let has_path = address.matches('/').count() > 2;
    let url = if has_path { address.into() } else { format!("{address}/v1") };
    let names = super::openai::list_models(&url, api_key_env)?;
    if names.is_empty() {
        bail!("the server lists no model\nhelp: load one, and try again");
    }
    console::say(&format!("the server has: {}", text::printable(&names.join(", "))));
    let models = names.into_iter().map(|name| StarterModel {
        name: model_name(Path::new(&name).file_name()),
        task: generate::NAME,
        backend: super::openai::BACKEND.name,
        path: Some(url.clone()),
        served_as: Some(name),
        api_key_env: api_key_env.map(Into::into),
        ..StarterModel::default()
    });
    Ok(models.collect())
}

/// The models to make of one source. That is one, unless two backends should be compared on it.
pub fn recognise(source: &str, store: &mut Store) -> Result<Vec<StarterModel>> {
    let source = source.trim_end_matches('/');
    let path = Path::new(without_query(source));
    let lower_case = without_query(source).to_lowercase();
    let (task, backend) = match lower_case.rsplit_once('.').map(|(_, ending)| ending) {
        _ if path.is_dir() => return recognise_folder(source, store),
        Some("onnx") => (infer::NAME, "onnx"),
        Some("tflite") => (infer::NAME, "tflite"),
        Some("gguf") => (generate::NAME, "candle"),
        Some("json") => (tokenize::NAME, "tokenizers"),
        _ if source.starts_with("hf://") => return recognise_folder(source, store),
        _ if path.exists() => bail!("{source} is of no kind that init knows\n{HELP}"),
        _ => bail!("{source} does not exist\n{HELP}"),
    };
    // Every tokenizer's file has the same name, so its folder's says more.
    let folder = path.parent().filter(|_| path.ends_with("tokenizer.json"));
    let model = StarterModel {
        name: model_name(folder.and_then(Path::file_name).or(path.file_stem())),
        task,
        backend,
        path: Some(source.into()),
        is_for_edge_tpu: lower_case.ends_with("_edgetpu.tflite"),
        bytes: find(source, store)?.size,
        ..StarterModel::default()
    };
    if backend == "onnx" && model.name.starts_with("speech_tokenizer_v") {
        let twins = ["onnx", "candle"].map(|backend| StarterModel {
            name: format!("{}-{backend}", model.name),
            task: speech::NAME,
            backend,
            ..model.clone()
        });
        return Ok(twins.into());
    }
    Ok(vec![model])
}

fn recognise_folder(source: &str, store: &mut Store) -> Result<Vec<StarterModel>> {
    let name = model_name(Path::new(source).file_name());
    let config =
        find(&format!("{source}/config.json"), store).and_then(|file| files::read_json(&file.path));
    let config = config.unwrap_or_default();
    if ARCHITECTURES.iter().any(|known| config["model_type"] == *known) {
        return Ok(vec![StarterModel {
            name,
            task: generate::NAME,
            backend: "candle",
            path: Some(source.into()),
            is_folder: true,
            ..StarterModel::default()
        }]);
    }
    let class = config["architectures"][0].as_str().unwrap_or_default();
    let generates = class.ends_with("ForCausalLM")
        || class.ends_with("LMHeadModel")
        || (class.ends_with("ForConditionalGeneration")
            && TEXT_TO_TEXT.iter().any(|kind| config["model_type"] == *kind));
    let mut last_cause = String::new();
    for inner in ["model.onnx", "onnx/model.onnx", "tokenizer.json"] {
        if inner == "tokenizer.json" && generates {
            console::say(&format!(
                "note: {source} will run on Python's transformers; for its tokenizer alone, name its tokenizer.json"
            ));
            return Ok(vec![StarterModel {
                name,
                task: generate::NAME,
                backend: "worker",
                builtin: Some("transformers"),
                path: Some(source.into()),
                ..StarterModel::default()
            }]);
        }
        let inner = format!("{source}/{inner}");
        match find(&inner, store) {
            Ok(_) => {
                if inner.ends_with("tokenizer.json")
                    && let Some(kind) = config["model_type"].as_str()
                {
                    console::say(&format!(
                        "note: {source} is a language model of the kind `{kind}`, which does not \
                         continue a text, so init passes over it and takes only its tokenizer\n\
                         help: export it to ONNX, or run it through a worker: see docs/workers.md"
                    ));
                }
                let models = recognise(&inner, store)?.into_iter();
                return Ok(models
                    .map(|model| StarterModel { name: name.clone(), ..model })
                    .collect());
            }
            Err(cause) => last_cause = format!("{cause:#}"),
        }
    }
    bail!(
        "{source} has no language model that runner implements, \
         no model.onnx and no tokenizer.json: {last_cause}\n{HELP}"
    )
}

fn find(path: &str, store: &mut Store) -> Result<assets::File> {
    let source = Source::Path(path.replace("${", "$${"));
    Ok(store.find(&source, Form::File, None, Path::new(""))?.files[0].clone())
}

/// A file's or folder's name, without any `@revision`.
fn model_name(file_name: Option<&std::ffi::OsStr>) -> String {
    let file_name = file_name.unwrap_or_default().to_string_lossy();
    let name = file_name.split('@').find(|part| !part.is_empty()).unwrap_or("model");
    name.replace(char::is_control, " ")
}
