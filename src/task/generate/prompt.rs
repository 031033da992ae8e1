//! What a worker is given for each kind of input. Start at [`Prompt`].

use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Generate;
use super::keys::Settings;
use super::perplexity::Corpus;
use crate::files;
use crate::input::corpus::{self, Entry, Message};
use crate::task::{Case, Dataset, Preparation};
use crate::value::{Load, Objective, Remark};

const DEFAULT_NEW_TOKENS: usize = 128;
/// Each call answers every prompt, so for more than this the spec must say how many.
pub const DEFAULT_SAMPLES: usize = 16;

/// Each of these is one token in the usual vocabularies, and at least one in any.
pub const COMMON_WORDS: &str = "the of and to in is that for it as with was on be by at this not are \
    from or have an they which one you all their there been if more when will would who so no time \
    people way water day world work number light house city small large between through under";

/// A prompt and the task's settings, with their defaults filled in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Prompt {
    /// Of several, this is the first.
    pub prompt: String,
    /// For a corpus of prompts: all of them, in the order in which a call answers them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<OnePrompt>,
    pub max_new_tokens: usize,
    pub max_length: Option<usize>,
    pub truncate: Option<usize>,
    pub temperature: f64,
    pub top_p: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_k: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repetition_penalty: Option<f64>,
    /// If it is false, no setting is taken from the model's own files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation_config: Option<bool>,
    pub ignore_eos: bool,
    pub chat: bool,
    /// For perplexity: the most tokens that `score` will be given at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<usize>,
    /// The number of tokens that the prompt must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<usize>,
    /// For a server: how requests are sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serving: Option<Serving>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Serving {
    pub load: Load,
    pub objective: Option<Objective>,
    pub shared_prefix: bool,
}

impl Default for Serving {
    fn default() -> Self {
        Self { load: Load::Concurrency(1), objective: None, shared_prefix: false }
    }
}

impl Serving {
    fn new(settings: &Settings) -> Self {
        let callers = Load::Concurrency(settings.concurrency.map_or(1, usize::from));
        Self {
            load: settings.rate.map_or(callers, Load::Rate),
            objective: settings.objective,
            shared_prefix: settings.shared_prefix,
        }
    }
}

/// A plain text, or a chat that ends where the assistant should answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OnePrompt {
    Text(String),
    Chat(Vec<Message>),
}

impl OnePrompt {
    fn of_text(text: String, is_chat: bool) -> Self {
        if is_chat { Self::Chat(vec![Message::of_user(&text)]) } else { Self::Text(text) }
    }

    /// The size of the text, or of all the chat's messages.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Chat(messages) => messages.iter().map(|message| message.content.len()).sum(),
        }
    }

    /// The text, or the chat's last message.
    fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Chat(messages) => messages.last().map_or("", |message| &message.content),
        }
    }
}

impl Prompt {
    pub fn new(case: &Case<Generate>, context: &mut Preparation) -> Result<Self> {
        let Case { input, settings, is_served } = case;
        let mut prompt = Self::with_settings(settings);
        prompt.serving = is_served.then(|| Serving::new(settings));
        if let Some(text) = &input.prompt {
            prompt.prompt = text.clone();
        } else if let Some(path) = context.sources.file("prompt_file") {
            prompt.prompt = read_prompt(path)?;
        } else if let Some(tokens) = input.prompt_tokens.map(usize::from) {
            prompt.take_start_of(seeded_words(tokens, context.seed), tokens);
            prompt.prompt_tokens = Some(tokens);
            prompt.ignore_eos = settings.ignore_eos.unwrap_or(true);
        } else if input.corpus.is_some() {
            let corpus = Corpus::write(settings, context)?;
            prompt.take_start_of(corpus.beginning()?, corpus.context / 2);
            prompt.context = Some(corpus.context);
            context.dataset = Dataset::new(corpus);
        } else {
            prompt.prompts = read_prompts(settings, context)?;
            prompt.prompt = prompt.prompts[0].text().into();
        }
        Ok(prompt)
    }

    fn with_settings(settings: &Settings) -> Self {
        let max_new_tokens = settings.max_new_tokens.or(settings.max_length);
        Self {
            prompt: String::new(),
            prompts: Vec::new(),
            max_new_tokens: max_new_tokens.map_or(DEFAULT_NEW_TOKENS, usize::from),
            max_length: settings.max_length.map(usize::from),
            truncate: settings.truncate.map(usize::from),
            temperature: settings.temperature,
            top_p: settings.top_p.unwrap_or(1.0),
            top_k: settings.top_k.map(usize::from),
            repetition_penalty: match settings.generation_config {
                // A server would otherwise apply its model's own.
                Some(false) => settings.repetition_penalty.or(Some(1.0)),
                _ => settings.repetition_penalty,
            },
            generation_config: settings.generation_config,
            ignore_eos: settings.ignore_eos.unwrap_or(false),
            chat: settings.chat,
            context: None,
            prompt_tokens: None,
            serving: None,
        }
    }

    /// Makes the prompt so many of a text's first tokens.
    fn take_start_of(&mut self, text: String, tokens: usize) {
        self.prompt = text;
        self.truncate = Some(tokens);
        self.chat = false;
    }

    /// Each prompt that a call answers.
    pub fn all(&self) -> Vec<OnePrompt> {
        if self.prompts.is_empty() {
            return vec![OnePrompt::of_text(self.prompt.clone(), self.chat)];
        }
        self.prompts.clone()
    }
}

/// A file's line ends, and the last one that editors add, would change the tokens.
fn read_prompt(path: &Path) -> Result<String> {
    let text = files::read_text(path, 16 << 20)?.replace("\r\n", "\n").replace('\r', "\n");
    let prompt = text.trim_end_matches('\n');
    if prompt.is_empty() {
        bail!("{} is empty\nhelp: give the model some text to continue", path.display());
    }
    Ok(prompt.into())
}

fn seeded_words(count: usize, seed: u64) -> String {
    let words = COMMON_WORDS.split(' ').collect_vec();
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| words[rng.random_range(0..words.len())]).join(" ")
}

/// There is at least one.
fn read_prompts(settings: &Settings, context: &mut Preparation) -> Result<Vec<OnePrompt>> {
    let wanted = settings.samples.map_or(DEFAULT_SAMPLES, usize::from);
    let files = &context.sources.0["prompts"].files;
    let mut prompts = Vec::new();
    for path in files.iter().map(|file| &file.path) {
        // One more shows whether any were left out.
        let room = wanted.saturating_add(1) - prompts.len();
        if room == 0 {
            break;
        }
        let usual =
            if settings.column.is_none() { corpus::first_column(path, &["prompt"])? } else { None };
        let options = settings.corpus_options(usual.unwrap_or("text"));
        for entry in corpus::read_entries(path, options, room)? {
            prompts
                .push(to_prompt(entry, settings.chat).with_context(|| path.display().to_string())?);
        }
    }
    let found = prompts.len();
    match settings.samples {
        _ if found == 0 => {
            bail!("{} has no prompt\nhelp: check the file, and `column`", files[0].path.display())
        }
        None if found > wanted => {
            bail!(
                "{}: there are more than {wanted} prompts, and each call would answer them all\n\
                 help: set `samples` to how many of them to time and check",
                files[0].path.display()
            );
        }
        Some(_) if found < wanted => {
            context.notices.push(Remark::FewPrompts { wanted, found }.into());
        }
        _ => {}
    }
    prompts.truncate(wanted);
    Ok(prompts)
}

/// A data set's chats end with an answer, which is here the model's to give.
fn to_prompt(entry: Entry, is_chat: bool) -> Result<OnePrompt> {
    match entry {
        Entry::Text(text) => Ok(OnePrompt::of_text(text, is_chat)),
        Entry::Chat(mut messages) => {
            let last = messages.iter().rposition(|message| message.role == "user");
            messages.truncate(1 + last.context("a chat has no message whose role is `user`")?);
            Ok(OnePrompt::Chat(messages))
        }
    }
}
