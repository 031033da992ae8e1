//! Language models of the Llama family and Qwen2. Start at [`Llm`].

mod chat;
mod config;
mod gguf;
mod lora;
mod rope;
mod source;
mod stock;
mod text;
mod tuned;
mod weights;

use std::path::Path;

use anyhow::{Result, bail};
use candle_core::quantized::GgmlDType as Kind;
use candle_core::{Device, Tensor};

use super::kernels::{Isa, rows};
use super::matrix::{Matrix, Place, floats};
use super::{DeviceName, FloatType, Quantize, Variant, cuda};
use crate::backend::Loaded;
use crate::task::generate::{self, LanguageModel};
use crate::value::{Runtime, Setup};
use config::Config;
use source::Source;
use weights::{Reader, Storage};

/// A long prompt goes through in parts of this many tokens, which bounds its activations.
const PREFILL_TOKENS: usize = 512;

/// Loads the language model that `setup` names, for the task `generate`.
pub fn load(setup: &Setup) -> Result<Loaded> {
    let variant: Variant = setup.options()?;
    let gpu = (variant.device == DeviceName::Cuda).then(cuda::device).transpose()?;
    let file = |name: &str| setup.files.get(name).map(|path| path.as_path());
    let (model, notes) =
        Llm::open(setup.file("path")?, file("tokenizer"), file("lora"), &variant, gpu)?;
    Ok((generate::engine(model), Runtime { notes, ..Runtime::of("candle", super::CANDLE_VERSION) }))
}

/// The tokens that one pass through the layers adds.
struct Step {
    /// The position of the first token.
    start: usize,
    tokens: usize,
    cos: Vec<f32>,
    sin: Vec<f32>,
}

struct Llm {
    config: Config,
    text: text::Text,
    embedding: Matrix,
    /// The layers, in order: those on our kernels come before those on candle's, and those
    /// on the CPU before those on the GPU.
    tuned: Vec<tuned::Layer>,
    stock: Vec<stock::Layer>,
    norm: Vec<f32>,
    /// The output matrix, or `None` where the embedding serves as that too.
    head: Option<Matrix>,
    /// The position of the next token.
    position: usize,
}

impl Llm {
    /// Reads the model, and returns it with the notes for its report.
    fn open(
        path: &Path,
        tokenizer: Option<&Path>,
        lora: Option<&Path>,
        variant: &Variant,
        gpu: Option<Device>,
    ) -> Result<(Self, Vec<String>)> {
        let Source { config, weights, text, interleaved, mut notes } = if path.is_dir() {
            source::read_folder(path, tokenizer)?
        } else {
            gguf::read(path, tokenizer)?
        };
        // A GGUF file keeps its own types unless `dtype` is set.
        let dtype = variant.dtype.or(path.is_dir().then_some(FloatType::F32));
        let storage = Storage {
            dtype: dtype.map(float_kind),
            quantize: variant.quantize.map(quantised_kind),
        };
        let adapter = lora.map(lora::Adapter::open).transpose()?;
        let mut reader = Reader::new(&config, weights, adapter, interleaved, storage);

        let gpu_layers = match gpu {
            Some(_) => variant.gpu_layers.map_or(config.layers, usize::from).min(config.layers),
            None => 0,
        };
        let cpu_layers = config.layers - gpu_layers;
        let place = |layer: usize| match &gpu {
            Some(device) if layer >= cpu_layers => Place::Stock(device.clone()),
            _ => Place::cpu(),
        };
        // The output matrix goes to the GPU when the first layer does.
        let (embedding, head) = reader.embedding_and_head(&place(0))?;
        let mut tuned = Vec::new();
        let mut stock = Vec::new();
        for index in 0..config.layers {
            let weights = reader.layer(index, &place(index))?;
            match place(index) {
                Place::Tuned(isa) => tuned.push(tuned::Layer::new(isa, weights)),
                Place::Stock(device) => stock.push(stock::Layer::new(&device, weights)?),
            }
        }
        let norm = reader.norm("model.norm")?;

        notes.extend(reader.finish()?);
        if cpu_layers > 0 {
            notes.push(format!("the CPU's work ran on {}", Isa::describe(Isa::best())));
        }
        if gpu.is_some() {
            notes.push(format!("{gpu_layers} of {} layers ran on the GPU", config.layers));
        }
        Ok((Self { config, text, embedding, tuned, stock, norm, head, position: 0 }, notes))
    }

    /// Runs the tokens through every layer, and returns the last layer's output for each.
    fn hidden(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let (cos, sin) = self.config.rope.angles(self.position..self.position + tokens.len());
        let step = Step { start: self.position, tokens: tokens.len(), cos, sin };
        self.position += tokens.len();
        let mut x = self.embedding.rows(tokens)?;
        for layer in &mut self.tuned {
            layer.forward(&mut x, &step, &self.config)?;
        }
        for layers in self.stock.chunk_by(|a, b| a.device().same_device(b.device())) {
            let device = layers[0].device();
            let positions = stock::Positions::new(&step, &self.config, device)?;
            let mut on_device = Tensor::from_vec(x, (tokens.len(), self.config.width), device)?;
            for layer in layers {
                on_device = layer.forward(&on_device, &positions, &self.config)?;
            }
            // Copying the result back waits for the device.
            x = floats(&on_device)?;
        }
        Ok(x)
    }
}

fn float_kind(dtype: FloatType) -> Kind {
    match dtype {
        FloatType::F32 => Kind::F32,
        FloatType::F16 => Kind::F16,
        FloatType::Bf16 => Kind::BF16,
    }
}

fn quantised_kind(quantize: Quantize) -> Kind {
    match quantize {
        Quantize::Q8_0 => Kind::Q8_0,
        Quantize::Q4_0 => Kind::Q4_0,
    }
}

impl LanguageModel for Llm {
    fn encode(&self, prompt: &str, chat: bool) -> Result<Vec<u32>> {
        self.text.encode(prompt, chat)
    }

    fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.text.decode(tokens)
    }

    fn end_tokens(&self) -> &[u32] {
        &self.text.end_tokens
    }

    fn context(&self) -> usize {
        self.config.context
    }

    fn restart(&mut self, positions: usize) -> Result<()> {
        self.position = 0;
        for layer in &mut self.tuned {
            layer.reserve(&self.config, positions);
        }
        for layer in &mut self.stock {
            layer.reserve(&self.config, positions)?;
        }
        Ok(())
    }

    fn predict(&mut self, tokens: &[u32], last: usize) -> Result<Vec<f32>> {
        let Config { vocabulary, width, epsilon, .. } = self.config;
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
            bail!(
                "the token {token} is outside the model's vocabulary of {vocabulary}\n\
                 help: use the model's own tokenizer"
            );
        }
        let mut hidden = Vec::new();
        for part in tokens.chunks(PREFILL_TOKENS) {
            hidden.extend(self.hidden(part)?);
            hidden.drain(..hidden.len().saturating_sub(last * width));
        }
        let head = self.head.as_ref().unwrap_or(&self.embedding);
        let mut logits = head.apply(&rows::rms_norm(&hidden, &self.norm, epsilon))?;
        for row in logits.chunks_exact_mut(vocabulary) {
            rows::log_softmax(row);
        }
        Ok(logits)
    }

    fn peak_device_bytes(&self) -> Option<u64> {
        let uses_gpu = self.stock.last().is_some_and(|layer| layer.device().is_cuda());
        if uses_gpu { cuda::peak_bytes() } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The CPU stands in for the GPU, so offloaded layers run the code that a GPU would.
    #[test]
    fn any_number_of_offloaded_layers_gives_transformers_log_probabilities() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/llm");
        let cases = source::read_json(&fixtures.join("expected.json")).unwrap();
        for (name, layers) in [("llama", 1), ("llama", 2), ("qwen2", 1), ("qwen2", 9)] {
            let case = &cases[name];
            let variant = Variant { gpu_layers: layers.try_into().ok(), ..Variant::default() };
            let path = fixtures.join(case["model"].as_str().unwrap());
            let tokenizer = fixtures.join("tokenizer/tokenizer.json");
            let (mut model, notes) =
                Llm::open(&path, Some(&tokenizer), None, &variant, Some(Device::Cpu)).unwrap();
            let ids = |key: &str| serde_json::from_value::<Vec<u32>>(case[key].clone()).unwrap();

            assert!(notes.contains(&format!("{} of 2 layers ran on the GPU", layers.min(2))));
            assert_eq!(model.tuned.len(), Isa::best().map_or(0, |_| 2 - layers.min(2)));
            model.restart(256).unwrap();
            let mut next = ids("prompt_tokens");
            for (step, token) in ids("generated_tokens").into_iter().enumerate() {
                let candidate = f64::from(model.predict(&next, 1).unwrap()[token as usize]);
                let reference = case["logprobs"][step].as_f64().unwrap();
                assert!((candidate - reference).abs() < 1e-3);
                next = vec![token];
            }
        }
    }
}
