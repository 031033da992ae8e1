//! Language models: Llama and the families that are built like it. Start at [`Llm`].

mod chat;
mod config;
mod config_keys;
mod decoding;
mod family;
mod gguf;
mod layer;
mod linear;
mod lora;
mod rope;
mod source;
mod stages;
mod stock;
mod text;
mod tuned;
mod usage;
mod weights;

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use candle_core::Device;

use super::kernels::{parallel, rows};
use super::kind::Kind;
use super::matrix::{Matrix, Place};
use super::model_files::other_backend_help;
use super::{DeviceName, FloatType, Quantize, Variant, WRITTEN_PATH, cuda};
use crate::backend::Loaded;
use crate::input::corpus::Message;
use crate::task::generate::{self, LanguageModel, Penalty, Prediction, Staged, Tree};
use crate::value::{Runtime, Setup};
use config::Config;
use config_keys::NotImplemented;
use decoding::Decoding;
use layer::{Hook, Layer, Operations};
use source::Source;
use stages::Stopwatch;
use stock::Stock;
use tuned::Tuned;
use weights::{Reader, Storage};

/// A long prompt goes through in parts of this many tokens, which bounds its activations.
const PREFILL_TOKENS: usize = 512;

/// Loads the language model that `setup` names, for the task `generate`.
pub fn load(setup: &Setup) -> Result<Loaded> {
    let variant: Variant = setup.options()?;
    let gpu = (variant.device == DeviceName::Cuda).then(cuda::device).transpose()?;
    let file = |name: &str| setup.files.get(name).map(|path| path.as_path());
    match Llm::open(setup.file("path")?, file("tokenizer"), file("lora"), &variant, gpu) {
        Ok((model, runtime)) => Ok((generate::engine(model), runtime)),
        Err(error) if error.is::<NotImplemented>() => {
            let path = setup.options.get(WRITTEN_PATH).and_then(|path| path.as_str());
            Err(anyhow!("{error:#}\n{}", other_backend_help(path.unwrap_or_default())))
        }
        Err(error) => Err(error),
    }
}

struct Llm {
    config: Config,
    text: text::Text,
    decoding: Decoding,
    embedding: Matrix,
    /// The layers, in order: those on our kernels come before those on candle's, and those
    /// on the CPU before those on the GPU.
    tuned: Vec<Layer<Tuned>>,
    stock: Vec<Layer<Stock>>,
    norm: Vec<f32>,
    /// The output matrix, or `None` where the embedding serves as that too.
    head: Option<Matrix>,
    /// The tokens that the layers' caches hold, and how many they have room for.
    seen: Vec<u32>,
    room: usize,
    /// Whether its weights may have fewer than 32 bits.
    is_rounded: bool,
    stopwatch: Stopwatch,
}

impl Llm {
    /// Reads the model, and returns it with what its report should say.
    fn open(
        path: &Path,
        tokenizer: Option<&Path>,
        lora: Option<&Path>,
        variant: &Variant,
        gpu: Option<Device>,
    ) -> Result<(Self, Runtime)> {
        let Source { config, weights, text, decoding, conventions } = if path.is_dir() {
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
        let mut reader = Reader::new(&config, weights, adapter, conventions, storage);

        let layers = config.layers.len();
        let gpu_layers = match gpu {
            Some(_) => variant.gpu_layers.map_or(layers, usize::from).min(layers),
            None => 0,
        };
        let cpu_layers = layers - gpu_layers;
        let place = |layer: usize| match &gpu {
            Some(device) if layer >= cpu_layers => Place::Stock(device.clone()),
            _ => Place::cpu(),
        };
        // The output matrix goes to the GPU when the first layer does.
        let (embedding, head) = reader.embedding_and_head(&place(0))?;
        let mut tuned = Vec::new();
        let mut stock = Vec::new();
        for (index, &plan) in config.layers.iter().enumerate() {
            let weights = reader.layer(index, &place(index))?;
            match place(index) {
                Place::Tuned(isa) => tuned.push(Layer::new(Tuned::new(isa), index, plan, weights)?),
                Place::Stock(device) => {
                    stock.push(Layer::new(Stock::new(device), index, plan, weights)?);
                }
            }
        }
        let norm = reader.norm("model.norm", config.width)?;

        let mut runtime = Runtime::of("candle", super::CANDLE_VERSION);
        reader.finish(&mut runtime)?;
        if gpu.is_some() {
            runtime.notes.push(format!("{gpu_layers} of {layers} layers ran on the GPU"));
        }
        let is_rounded = variant.quantize.is_some() || !matches!(dtype, Some(FloatType::F32));
        let stopwatch = Stopwatch::default();
        Ok((
            Self {
                config,
                text,
                decoding,
                embedding,
                tuned,
                stock,
                norm,
                head,
                seen: Vec::new(),
                room: 0,
                is_rounded,
                stopwatch,
            },
            runtime,
        ))
    }

    fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let vocabulary = self.config.vocabulary;
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
            bail!(
                "the token {token} is outside the model's vocabulary of {vocabulary}\n\
                 help: use the model's own tokenizer"
            );
        }
        Ok(())
    }

    fn embed(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        let mut x = self.embedding.rows(tokens)?;
        for value in &mut x {
            *value *= self.config.embedding_scale;
        }
        Ok(x)
    }

    fn logits(&self, hidden: &[f32]) -> Result<Vec<f32>> {
        let head = self.head.as_ref().unwrap_or(&self.embedding);
        head.apply(&rows::rms_norm(hidden, &self.norm, self.config.epsilon))
    }

    /// Runs more tokens through every layer, and returns the last layer's output for the `last` ones.
    fn hidden(&mut self, tokens: &[u32], last: usize, mut hook: Option<Hook>) -> Result<Vec<f32>> {
        let mut hidden = Vec::new();
        for part in tokens.chunks(PREFILL_TOKENS) {
            hidden.extend(self.run_layers(part, &[], last.max(1), &mut hook)?);
            hidden.drain(..hidden.len().saturating_sub(last * self.config.width));
            self.seen.extend(part);
        }
        Ok(hidden)
    }

    /// The last layer's output for the last `wanted` of tokens that follow those seen, in a line or
    /// along a tree's `paths`.
    fn run_layers(
        &mut self,
        tokens: &[u32],
        paths: &[Vec<usize>],
        wanted: usize,
        hook: &mut Option<Hook>,
    ) -> Result<Vec<f32>> {
        let on_one_device = |one: &Layer<Stock>, other: &Layer<Stock>| {
            one.operations.device.same_device(&other.operations.device)
        };
        let span = layer::Span { start: self.seen.len(), paths, wanted };
        let embedded = self.embed(tokens)?;
        let mut x = layer::run(&mut self.tuned, embedded, span, &self.config, hook)?;
        for layers in self.stock.chunk_by_mut(on_one_device) {
            x = layer::run(layers, x, span, &self.config, hook)?;
        }
        Ok(x)
    }

    /// Runs the latest tokens again, to find the first layer whose output is not finite.
    fn first_broken_layer(&mut self, tokens: &[u32]) -> Result<Option<usize>> {
        let mut broken = None;
        let mut note = |index: usize, output: &[f32]| {
            if output.iter().any(|value| !value.is_finite()) {
                broken.get_or_insert(index);
            }
        };
        self.seen.truncate(self.seen.len() - tokens.len());
        self.hidden(tokens, tokens.len(), Some(&mut note))?;
        Ok(broken)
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
    fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        self.text.encode(prompt)
    }

    fn render_chat(&self, messages: &[Message]) -> Result<String> {
        self.text.render_chat(messages)
    }

    fn encode_rendered(&self, chat: &str) -> Result<Vec<u32>> {
        self.text.encode_rendered(chat)
    }

    fn encode_literally(&mut self, text: &str) -> Result<Vec<u32>> {
        self.text.encode_literally(text)
    }

    fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.text.decode(tokens)
    }

    fn end_tokens(&self) -> &[u32] {
        &self.text.end_tokens
    }

    fn own_penalty(&self) -> Result<Option<Penalty>> {
        self.decoding.penalty()
    }

    fn context(&self) -> usize {
        self.config.context
    }

    fn resume(&mut self, start: &[u32], positions: usize) -> Result<usize> {
        if positions <= self.room {
            let shared = self.seen.iter().zip(start).take_while(|(seen, own)| seen == own).count();
            self.seen.truncate(shared);
            return Ok(shared);
        }
        (self.seen, self.room) = (Vec::with_capacity(positions), positions);
        for layer in &mut self.tuned {
            layer.operations.reserve(&self.config, positions)?;
        }
        for layer in &mut self.stock {
            layer.operations.reserve(&self.config, positions)?;
        }
        Ok(0)
    }

    fn predict_branches(&mut self, tree: &Tree, wanted: &[usize]) -> Result<Vec<f32>> {
        self.check_tokens(&tree.tokens)?;
        let Config { width, vocabulary, .. } = self.config;
        let hidden = self.run_layers(&tree.tokens, &tree.paths, tree.tokens.len(), &mut None)?;
        let rows = wanted.iter().flat_map(|token| &hidden[token * width..][..width]);
        let mut logprobs = self.logits(&rows.copied().collect::<Vec<_>>())?;
        parallel::chunks(&mut logprobs, vocabulary, |_, row| {
            rows::log_softmax(row);
        });
        Ok(logprobs)
    }

    fn predict(&mut self, tokens: &[u32], last: usize) -> Result<Prediction> {
        self.check_tokens(tokens)?;
        let Config { vocabulary, .. } = self.config;
        let mut stopwatch = std::mem::take(&mut self.stopwatch);
        stopwatch.start();
        let is_timed = stopwatch.is_running();
        let mut lap = |layer: usize, _: &[f32]| stopwatch.lap(layer);
        let hidden = self.hidden(tokens, last, is_timed.then_some(&mut lap))?;
        let mut logprobs = self.logits(&hidden)?;
        let mut normaliser = 0.0;
        for row in logprobs.chunks_exact_mut(vocabulary) {
            normaliser = rows::log_softmax(row);
        }
        stopwatch.lap(self.config.layers.len());
        self.stopwatch = stopwatch;
        if !normaliser.is_finite()
            && let Some(layer) = self.first_broken_layer(tokens)?
        {
            bail!(
                "the model's log-probabilities are NaN, from the output of layer {layer} on\n\
                 help: check its weights, and `dtype`"
            );
        }
        Ok(Prediction { logprobs, normaliser })
    }

    fn peak_device_bytes(&self) -> Option<u64> {
        let uses_gpu = self.stock.last().is_some_and(|layer| layer.operations.device.is_cuda());
        if uses_gpu { cuda::peak_bytes() } else { None }
    }

    fn as_stages(&mut self) -> &mut dyn Staged {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::candle::kernels::Isa;
    use crate::files::read_json;

    /// Gemma's window is shorter than the longest branch.
    #[test]
    fn a_tree_gives_what_each_of_its_branches_gives_alone() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/llm");
        let trunk = [5, 9, 2];
        let branches: [Vec<usize>; 3] = [vec![0, 1, 2], vec![0, 3], (4..44).collect()];
        let mut tree = Tree { tokens: (10..54).collect(), paths: vec![Vec::new(); 44] };
        for branch in &branches {
            for (depth, &token) in branch.iter().enumerate() {
                tree.paths[token] = branch[..=depth].into();
            }
        }
        for name in ["llama-q8_0.gguf", "qwen3-f16.gguf", "gemma3-f16.gguf"] {
            for gpu in [None, Some(Device::Cpu)] {
                let allowed = if gpu.is_none() && Isa::best().is_some() { 0.0 } else { 0.05 };
                let (mut model, _) =
                    Llm::open(&fixtures.join(name), None, None, &Variant::default(), gpu).unwrap();
                model.restart(64).unwrap();
                model.predict(&trunk, 1).unwrap();
                for branch in &branches {
                    assert_eq!(model.resume(&trunk, 64).unwrap(), trunk.len());
                    let together = model.predict_branches(&tree, branch).unwrap();
                    let tokens: Vec<u32> = branch.iter().map(|&at| tree.tokens[at]).collect();
                    let alone = model.predict(&tokens, tokens.len()).unwrap().logprobs;

                    assert_eq!(together.len(), alone.len());
                    let mut gaps =
                        together.iter().zip(alone).map(|(one, other)| (one - other).abs());
                    assert!(gaps.all(|gap| gap <= allowed), "{name}");
                }
            }
        }
    }

    /// The CPU stands in for the GPU, so offloaded layers run the code that a GPU would.
    #[test]
    fn any_number_of_offloaded_layers_gives_transformers_log_probabilities() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/llm");
        let mut cases = read_json(&fixtures.join("expected.json")).unwrap();
        cases["gemma3"] = read_json(&fixtures.join("families.json")).unwrap()["gemma3"].take();
        for (name, layers) in
            [("llama", 1), ("llama", 2), ("qwen2", 1), ("qwen2", 9), ("gemma3", 1)]
        {
            let case = &cases[name];
            let variant = Variant { gpu_layers: layers.try_into().ok(), ..Variant::default() };
            let path = fixtures.join(case["model"].as_str().unwrap());
            let tokenizer = fixtures.join("tokenizer/tokenizer.json");
            let (mut model, runtime) =
                Llm::open(&path, Some(&tokenizer), None, &variant, Some(Device::Cpu)).unwrap();
            let ids = |key: &str| serde_json::from_value::<Vec<u32>>(case[key].clone()).unwrap();

            let all = model.config.layers.len();
            let note = format!("{} of {all} layers ran on the GPU", layers.min(all));
            assert!(runtime.notes.contains(&note));
            assert_eq!(model.tuned.len(), Isa::best().map_or(0, |_| all - layers.min(all)));
            model.restart(256).unwrap();
            let mut next = ids("prompt_tokens");
            for (step, token) in ids("generated_tokens").into_iter().enumerate() {
                let candidate =
                    f64::from(model.predict(&next, 1).unwrap().logprobs[token as usize]);
                let reference = case["logprobs"][step].as_f64().unwrap();
                assert!((candidate - reference).abs() < 1e-3);
                next = vec![token];
            }
        }
    }
}
