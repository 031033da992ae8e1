//! Which files a language model consists of, and whether it is worth fetching. Start at [`MODEL`].

use std::path::Path;

use anyhow::{Result, bail};
use regex::Regex;

use crate::files;
use crate::spec::ModelForm;

/// The values of `model_type` that are implemented.
pub const ARCHITECTURES: [&str; 6] =
    ["llama", "mistral", "qwen2", "qwen3", "gemma3", "gemma3_text"];

pub const WHOLE_WEIGHTS: &str = "model.safetensors";
pub const SHARD_INDEX: &str = "model.safetensors.index.json";
pub const ADAPTER_FILES: [&str; 2] = ["adapter_config.json", "adapter_model.safetensors"];

pub const MODEL: ModelForm = ModelForm { pick: folder_files, vet: vet_config, parts: later_parts };

/// The help for a model that this backend cannot run. `path` is as the spec wrote it.
pub fn other_backend_help(path: &str) -> String {
    let builtin = if path.to_lowercase().ends_with(".gguf") { "llama-cpp" } else { "transformers" };
    format!(
        "help: run it in a worker, with these lines in place of its `backend` and `path`:\n\
         backend = \"worker\"\n\
         builtin = \"{builtin}\"\n\
         files.model = {}",
        toml::Value::from(path)
    )
}

fn vet_config(config: &Path, source: &str) -> Result<()> {
    let kind = &files::read_json(config)?["model_type"];
    if !ARCHITECTURES.iter().any(|known| kind == known) {
        bail!("`model_type` = {kind} is not implemented\n{}", other_backend_help(source));
    }
    Ok(())
}

/// The names of the other files of a split GGUF model, which llama.cpp numbers from 1.
pub fn later_parts(first: &Path) -> Result<Vec<String>> {
    let name = first.file_name().unwrap_or_default().to_string_lossy();
    let pattern = Regex::new(r"^(.*)-(\d{5})-of-(\d{5})\.gguf$")?;
    let Some((_, [stem, part, count])) = pattern.captures(&name).map(|found| found.extract())
    else {
        return Ok(Vec::new());
    };
    let named = |part: u32| format!("{stem}-{part:05}-of-{count}.gguf");
    if part != "00001" {
        bail!("{name} is a later part of a split model\nhelp: name the first, {}", named(1));
    }
    Ok((2..=count.parse()?).map(named).collect())
}

/// The config comes first.
fn folder_files(names: &[String]) -> Result<Vec<String>> {
    let mut needed = vec!["config.json".to_owned()];
    needed.extend(weight_files(names));
    let optional = [
        "tokenizer.json",
        "generation_config.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "chat_template.jinja",
    ];
    require(names, &needed, "give a model saved as safetensors, or name one .gguf file")?;
    Ok(needed
        .into_iter()
        .chain(names.iter().filter(|name| optional.contains(&name.as_str())).cloned())
        .collect())
}

/// The files that the weights must be in, as far as the folder's names tell.
fn weight_files(names: &[String]) -> Vec<String> {
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    if has(WHOLE_WEIGHTS) {
        return vec![WHOLE_WEIGHTS.into()];
    }
    let counts_from_zero = names.iter().any(|name| name.starts_with("model-00000-"));
    let count = names.iter().find_map(|name| usual_shard_count(name));
    let mut files: Vec<String> = match count.filter(|_| !counts_from_zero) {
        Some(count) => {
            (1..=count).map(|shard| format!("model-{shard:05}-of-{count:05}.safetensors")).collect()
        }
        // The index may name its shards anything. Mistral ships a second copy of the weights.
        None if has(SHARD_INDEX) => {
            let is_shard = |name: &&String| {
                name.ends_with(".safetensors") && !name.starts_with("consolidated")
            };
            names.iter().filter(is_shard).cloned().collect()
        }
        None => return vec![WHOLE_WEIGHTS.into()],
    };
    files.push(SHARD_INDEX.into());
    files
}

/// The count in a name such as `model-00001-of-00004.safetensors`.
fn usual_shard_count(name: &str) -> Option<u32> {
    let numbers = name.strip_prefix("model-")?.strip_suffix(".safetensors")?;
    let (shard, count) = numbers.split_once("-of-")?;
    count.parse().ok().filter(|_| shard.len() == 5 && count.len() == 5)
}

pub fn adapter_files(names: &[String]) -> Result<Vec<String>> {
    let needed = ADAPTER_FILES.map(String::from);
    require(names, &needed, "give the folder that PEFT's `save_pretrained` wrote")?;
    Ok(needed.into())
}

fn require(names: &[String], needed: &[String], help: &str) -> Result<()> {
    let missing: Vec<&str> =
        needed.iter().filter(|name| !names.contains(name)).map(String::as_str).collect();
    if !missing.is_empty() {
        bail!("it has no {}\nhelp: {help}", missing.join(", and no "));
    }
    Ok(())
}
