//! Finds a worker that can tokenise for a model. Start at [`Tokenizers`].

use anyhow::{Result, anyhow};

use super::answers::Answers;
use super::questions::Tokenize;
use crate::task::{Subject, Workers};

/// The subjects that may tokenise for one: itself, and those that cut the timed prompt alike.
pub struct Tokenizers(Vec<usize>);

impl Tokenizers {
    pub fn of(subject: usize, subjects: &[Subject]) -> Self {
        let prompt = |at: usize| {
            let generation = subjects[at].outputs[0].get::<Answers>().ok()?.local()?;
            Some(&generation.prompt_tokens).filter(|tokens| !tokens.is_empty())
        };
        let others = (0..subjects.len()).filter(|&other| other != subject);
        let alike =
            others.filter(|&other| prompt(other).is_some() && prompt(other) == prompt(subject));
        Self([subject].into_iter().chain(alike).collect())
    }

    /// Asks the first that can tokenise, and forgets those before it.
    pub fn ask(&mut self, question: &Tokenize, workers: &dyn Workers) -> Result<Vec<Vec<u32>>> {
        let mut failure = None;
        while let Some(&subject) = self.0.first() {
            let ask = |action: &str, arguments| workers.ask(subject, action, arguments, "tokens");
            // A worker that was written by hand may fail on an action that it does not know.
            match question.ask(&ask) {
                Ok(Some(tokens)) => return Ok(tokens),
                Ok(None) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
            self.0.remove(0);
        }
        Err(failure.unwrap_or_else(|| {
            anyhow!(
                "its worker cannot tokenise a text, and no other model with its vocabulary can\n\
                 help: give it the method `tokenize`: see docs/workers.md"
            )
        }))
    }
}
