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
mod kind;
#[cfg(feature = "candle")]
mod llm;
#[cfg(feature = "candle")]
mod matrix;
mod model_files;
#[cfg(feature = "candle")]
mod s3;

use std::num::NonZeroUsize;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Backend, Needs, built_in};
use crate::spec::{Form, Keys, Problem, Source, Want};
use crate::task::{generate, speech};
pub use model_files::ARCHITECTURES;

pub const FOR_GENERATE: Backend = Backend {
    name: "candle",
    tasks: &[generate::NAME],
    schema: LlmKeys::json_schema,
    needs: llm_needs,
    loader: built_in!("candle", llm::load),
};

pub const FOR_SPEECH: Backend = Backend {
    name: "candle",
    tasks: &[speech::NAME],
    schema: SpeechKeys::json_schema,
    needs: speech_needs,
    loader: built_in!("candle", s3::load),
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

/// The option that tells a worker how the spec wrote `path`, for its messages.
const WRITTEN_PATH: &str = "written_path";

fn llm_needs(keys: &Keys) -> Result<Needs, Problem> {
    let LlmKeys { path, lora, tokenizer, variant } = keys.parse()?;
    if variant.gpu_layers.is_some() && variant.device == DeviceName::Cpu {
        return Err(keys
            .key(&["gpu_layers"])
            .problem("`gpu_layers` needs `device = \"cuda\"`")
            .at_name());
    }
    let mut options = super::options(&variant);
    options.insert(WRITTEN_PATH.into(), path.written().into());
    let mut wants = vec![Want::new(keys, &["path"], path, Form::Model(&model_files::MODEL))];
    wants.extend(lora.map(|source| {
        Want::new(keys, &["lora"], source, Form::Bundle(model_files::adapter_files))
    }));
    wants.extend(tokenizer.map(|source| Want::new(keys, &["tokenizer"], source, Form::File)));
    Ok(Needs { wants, options, ..Needs::default() })
}

#[cfg(feature = "candle")]
const CANDLE_VERSION: &str = "0.11.1";
