//! The backend `candle`: the project's own model code, on candle and a few kernels of its own.

#[cfg(feature = "candle")]
mod archive;
#[cfg(feature = "candle")]
#[allow(unsafe_code)]
mod cuda;
#[cfg(feature = "candle")]
#[allow(unsafe_code)]
mod kernels;
#[cfg(feature = "candle")]
mod llm;
#[cfg(feature = "candle")]
mod matrix;
#[cfg(feature = "candle")]
mod s3;

use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Backend, Loader, Needs};
use crate::spec::{Form, Keys, Problem, Source, Want};
use crate::task::{generate, speech};

pub const FOR_GENERATE: Backend = Backend {
    name: "candle",
    tasks: &[generate::NAME],
    schema: LlmKeys::json_schema,
    needs: llm_needs,
    loader: cfg_select! {
        feature = "candle" => Loader::BuiltIn(llm::load),
        _ => Loader::Missing("candle"),
    },
};

pub const FOR_SPEECH: Backend = Backend {
    name: "candle",
    tasks: &[speech::NAME],
    schema: SpeechKeys::json_schema,
    needs: speech_needs,
    loader: cfg_select! {
        feature = "candle" => Loader::BuiltIn(s3::load),
        _ => Loader::Missing("candle"),
    },
};

#[derive(Deserialize, JsonSchema)]
struct SpeechKeys {
    /// the tokenizer's .onnx or .safetensors file
    path: Source,
}

fn speech_needs(keys: &Keys) -> Result<Needs, Problem> {
    let SpeechKeys { path } = keys.parse()?;
    let form = Form::FileWith(super::onnx::proto::external_files);
    Ok(Needs { wants: vec![Want::new(keys, &["path"], path, form)], ..Needs::default() })
}

#[derive(Deserialize, JsonSchema)]
struct LlmKeys {
    /// a Hugging Face folder or repository, or a GGUF file
    path: Source,
    /// a PEFT adapter's folder, merged before quantising
    lora: Option<Source>,
    /// a tokenizer.json to use in place of the model's own
    tokenizer: Option<Source>,
    #[serde(flatten)]
    variant: Variant,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Variant {
    /// how unquantised matrices are stored; by default "f32", or as a GGUF file has them
    dtype: Option<FloatType>,
    /// quantise the matrices while loading
    quantize: Option<Quantize>,
    #[serde(default)]
    device: DeviceName,
    /// how many of the last layers go to the GPU; by default all
    gpu_layers: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(extend("enum" = ["f32", "f16", "bf16", "float32", "float16", "bfloat16"]))]
enum FloatType {
    #[serde(alias = "float32")]
    F32,
    #[serde(alias = "float16")]
    F16,
    #[serde(alias = "bfloat16")]
    Bf16,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Quantize {
    Q8_0,
    Q4_0,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DeviceName {
    #[default]
    Cpu,
    Cuda,
}

fn llm_needs(keys: &Keys) -> Result<Needs, Problem> {
    let LlmKeys { path, lora, tokenizer, variant } = keys.parse()?;
    if variant.gpu_layers.is_some() && variant.device == DeviceName::Cpu {
        return Err(keys
            .key(&["gpu_layers"])
            .problem("`gpu_layers` needs `device = \"cuda\"`")
            .at_name());
    }
    let mut wants = vec![Want::new(keys, &["path"], path, Form::Bundle(model_files))];
    wants
        .extend(lora.map(|source| Want::new(keys, &["lora"], source, Form::Bundle(adapter_files))));
    wants.extend(tokenizer.map(|source| Want::new(keys, &["tokenizer"], source, Form::File)));
    Ok(Needs { wants, options: super::options(&variant), ..Needs::default() })
}

#[cfg(feature = "candle")]
const CANDLE_VERSION: &str = "0.11.1";

/// The values of `model_type` that are implemented.
pub const ARCHITECTURES: [&str; 3] = ["llama", "mistral", "qwen2"];

const WHOLE_WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";
const ADAPTER_FILES: [&str; 2] = ["adapter_config.json", "adapter_model.safetensors"];

fn model_files(names: &[String]) -> Result<Vec<String>> {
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

fn adapter_files(names: &[String]) -> Result<Vec<String>> {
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
