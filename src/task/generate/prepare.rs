//! Turns each kind of input into what a worker is given. Start at [`prompt`].

use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::accuracy::exam::Exam;
use super::accuracy::wording::{Wording, each_row};
use super::keys::{DEFAULT_SAMPLES, InputKeys, Settings};
use super::perplexity::corpus::Corpus;
use super::prompt::{COMMON_WORDS, OnePrompt, Prompt};
use crate::files;
use crate::input::corpus;
use crate::task::{Dataset, Preparation};
use crate::value::Remark;

const DEFAULT_NEW_TOKENS: usize = 128;
/// Choices are scored with no token written, so those of their timed calls only give a speed.
const NEW_TOKENS_AFTER_CHOICES: usize = 16;

pub fn prompt(input: &InputKeys, settings: &Settings, context: &mut Preparation) -> Result<Prompt> {
    let mut prompt = with_settings(settings);
    if let Some(text) = &input.prompt {
        prompt.prompt = text.clone();
    } else if let Some(path) = context.sources.file("prompt_file") {
        prompt.prompt = read_prompt(path)?;
    } else if let Some(tokens) = input.prompt_tokens.map(usize::from) {
        prompt = start_of(seeded_words(tokens, context.seed), tokens, prompt);
        prompt.prompt_tokens = Some(tokens);
        prompt.ignore_eos = settings.ignore_eos.unwrap_or(true);
    } else if input.corpus.is_some() {
        let corpus = Corpus::write(settings, context)?;
        prompt = start_of(corpus.beginning()?, corpus.context / 2, prompt);
        prompt.context = Some(corpus.context);
        context.extent.items = corpus.likely_windows();
        context.dataset = Dataset::new(corpus);
    } else if input.is_exam() {
        if input.choices.is_some() && settings.max_new_tokens.is_none() {
            prompt.max_new_tokens = NEW_TOKENS_AFTER_CHOICES;
        }
        let exam = Exam::write(input, settings, Prompt { truncate: None, ..prompt }, context)?;
        prompt = exam.timed.clone();
        context.extent.items = exam.count;
        context.dataset = Dataset::new(exam);
    } else if input.prompts.is_some() {
        prompt.set_prompts(read_prompts(settings, context)?);
    }
    Ok(prompt)
}

fn with_settings(settings: &Settings) -> Prompt {
    let max_new_tokens = settings.max_new_tokens.or(settings.max_length);
    Prompt {
        prompt: String::new(),
        prompts: Vec::new(),
        max_new_tokens: max_new_tokens.map_or(DEFAULT_NEW_TOKENS, usize::from),
        max_length: settings.max_length.map(usize::from),
        truncate: settings.truncate.map(usize::from),
        temperature: settings.temperature,
        top_p: settings.top_p.unwrap_or(1.0),
        top_k: settings.top_k.map(usize::from),
        repetition_penalty: match settings.generation_config {
            // A worker would otherwise apply its model's own.
            Some(false) => settings.repetition_penalty.or(Some(1.0)),
            _ => settings.repetition_penalty,
        },
        generation_config: settings.generation_config,
        ignore_eos: settings.ignore_eos.unwrap_or(false),
        chat: settings.chat,
        stop: settings.stop.clone(),
        first_item: None,
        context: None,
        prompt_tokens: None,
    }
}

/// A prompt of so many of a text's first tokens.
fn start_of(text: String, tokens: usize, settings: Prompt) -> Prompt {
    Prompt { prompt: text, truncate: Some(tokens), chat: false, ..settings }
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
        if settings.template.is_some() {
            let wording = Wording::new(settings)?;
            each_row(path, settings.quoting, |row| {
                prompts.push(wording.prompt(row)?);
                Ok(if prompts.len() > wanted { Break(()) } else { Continue(()) })
            })?;
            continue;
        }
        let usual =
            if settings.column.is_none() { corpus::first_column(path, &["prompt"])? } else { None };
        let options = settings.corpus_options(usual.unwrap_or("text"));
        for entry in corpus::read_entries(path, options, room)? {
            prompts.push(
                OnePrompt::of_entry(entry, settings.chat)
                    .with_context(|| path.display().to_string())?,
            );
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
