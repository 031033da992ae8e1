//! What a backend provides for a language model that it runs itself. Start at [`LanguageModel`].

use std::time::Duration;

use anyhow::Result;

use super::penalty::Penalty;
use crate::input::corpus::Message;

/// What a backend provides for `generate`.
pub trait LanguageModel {
    /// A plain prompt gets the tokenizer's start token.
    fn encode(&self, prompt: &str) -> Result<Vec<u32>>;

    /// Like [`Self::encode`], but what looks like a special token is only text.
    fn encode_literally(&mut self, text: &str) -> Result<Vec<u32>>;

    /// A chat as its template words it, up to where the assistant answers.
    fn render_chat(&self, messages: &[Message]) -> Result<String>;

    /// Tokenises that, which has its own start token.
    fn encode_rendered(&self, chat: &str) -> Result<Vec<u32>>;

    fn decode(&self, tokens: &[u32]) -> Result<String>;

    fn end_tokens(&self) -> &[u32];

    /// The repetition penalty that its own files give. Fails if they ask for more than that.
    fn own_penalty(&self) -> Result<Option<Penalty>>;

    /// The most positions that it was made for.
    fn context(&self) -> usize;

    /// Forgets every token, and makes room for this many.
    fn restart(&mut self, positions: usize) -> Result<()> {
        self.resume(&[], positions).map(drop)
    }

    /// Likewise, but it may keep the tokens that `start` begins with too. Returns how many it kept.
    fn resume(&mut self, start: &[u32], positions: usize) -> Result<usize>;

    /// Takes more tokens, and predicts what follows each of the `last` ones.
    fn predict(&mut self, tokens: &[u32], last: usize) -> Result<Prediction>;

    /// Predicts what follows each `wanted` token of a tree, a row for each. The tree grows from
    /// the tokens so far, and is forgotten afterwards.
    fn predict_branches(&mut self, tree: &Tree, wanted: &[usize]) -> Result<Vec<f32>>;

    fn peak_device_bytes(&self) -> Option<u64>;

    /// For `runner explain`.
    fn as_stages(&mut self) -> &mut dyn Staged;
}

/// Several continuations of one text, which have each token that they share only once.
#[derive(Default)]
pub struct Tree {
    pub tokens: Vec<u32>,
    /// For each token, the places in `tokens` of those that lead to it, and last its own. They rise.
    pub paths: Vec<Vec<usize>>,
}

pub struct Prediction {
    /// A row for each token, as long as the vocabulary.
    pub logprobs: Vec<f32>,
    /// Adding this to the last row gives its logits back.
    pub normaliser: f32,
}

/// One step of a language model's pass: the embedding, a layer, or the output.
pub struct Stage {
    pub name: String,
    pub operator: &'static str,
    pub device: &'static str,
    pub is_quantised: bool,
}

/// What a backend provides whose language models can be opened up.
pub trait Staged {
    fn stages(&self) -> Vec<Stage>;

    /// Runs tokens from the start. `visit` gets each stage's output in turn, and may change it.
    /// The last stage gives the logits of the `last` tokens, less each row's mean.
    fn walk(
        &mut self,
        tokens: &[u32],
        last: usize,
        visit: &mut dyn FnMut(&mut Vec<f32>) -> Result<()>,
    ) -> Result<()>;

    /// The time of each stage since this was last called, which the first time starts the clock.
    /// Looking up the embedding counts towards the first layer, and has no entry.
    fn take_times(&mut self) -> Vec<Duration>;
}
