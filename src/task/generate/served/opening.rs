//! The words that make each request's prompt its own from the start. Start at [`Openings`].

use std::hash::{BuildHasher, RandomState};

use itertools::Itertools;

use crate::task::generate::prompt::{COMMON_WORDS, OnePrompt};

/// Each is one token, so that every opening is the same amount of work.
const WORDS: usize = 6;

pub struct Openings {
    words: Vec<&'static str>,
    start: u64,
}

impl Openings {
    /// A server that outlives the process must get no seed: it would remember the last run's prompts.
    pub fn new(seed: Option<u64>) -> Self {
        let start = seed.unwrap_or_else(|| RandomState::new().hash_one(0));
        Self { words: COMMON_WORDS.split(' ').collect(), start }
    }

    /// The number in words, with the digit that changes fastest first.
    fn opening(&self, number: usize) -> String {
        let base = self.words.len() as u64;
        let value = self.start.wrapping_add(number as u64);
        (0..WORDS as u32)
            .map(|place| self.words[(value / base.pow(place) % base) as usize])
            .join(" ")
    }

    /// Where the prompt `keeps_length`, the opening takes the place of its first words.
    pub fn put_before(&self, prompt: &OnePrompt, number: usize, keeps_length: bool) -> OnePrompt {
        let opening = self.opening(number);
        match prompt {
            OnePrompt::Text(text) if keeps_length => {
                let words = opening.split(' ').chain(text.split(' ').skip(WORDS));
                OnePrompt::Text(words.take(text.split(' ').count()).join(" "))
            }
            OnePrompt::Text(text) => OnePrompt::Text(format!("{opening}\n\n{text}")),
            OnePrompt::Chat(messages) => {
                let mut messages = messages.clone();
                if let Some(first) = messages.first_mut() {
                    first.content = format!("{opening}\n\n{}", first.content);
                }
                OnePrompt::Chat(messages)
            }
        }
    }
}
