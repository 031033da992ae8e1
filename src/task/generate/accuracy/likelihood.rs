//! How likely a model holds each choice to be, as lm-evaluation-harness has it. Start at [`Scorer`].

use std::cell::Cell;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::exam::{Exam, Question};
use crate::task::generate::agreement::{read_scores, scores_of};
use crate::task::generate::prompt::OnePrompt;
use crate::task::generate::questions::{Render, Score, Sequence, TextKind, Tokenize};
use crate::task::generate::tokenizers::Tokenizers;
use crate::task::{Subject, Workers};
use crate::value::Real;

pub struct Scorer<'a> {
    subject: usize,
    tokenizers: Tokenizers,
    workers: &'a dyn Workers,
}

impl<'a> Scorer<'a> {
    pub fn new(subject: usize, subjects: &[Subject], workers: &'a dyn Workers) -> Self {
        Self { subject, tokenizers: Tokenizers::of(subject, subjects), workers }
    }

    /// For each question, the sum of the log-probabilities of each choice's tokens.
    pub fn score(&mut self, exam: &Exam, questions: &[Question]) -> Result<Vec<Vec<Real>>> {
        let sequences = self.sequences(exam, questions)?;
        let asked = Cell::new(0);
        let ask = |action: &str, arguments| {
            let folder = format!("choices-{}", asked.replace(asked.get() + 1));
            self.workers.ask(self.subject, action, arguments, &folder)
        };
        let scores = Score::ask_for_given_tokens(&sequences, &ask)?.context(
            "its worker cannot score tokens, which `choices` needs\n\
             help: give it the method `score`: see docs/workers.md",
        )?;
        let mut sums = sequences.iter().zip(&scores).map(|(sequence, scores)| {
            anyhow::Ok(Real(scores_of(&read_scores(scores)?, &sequence.tokens)?.iter().sum()))
        });
        questions.iter().map(|own| sums.by_ref().take(own.choices.texts.len()).collect()).collect()
    }

    /// A prompt is tokenised together with each choice, and cut at its own count of tokens.
    fn sequences(&mut self, exam: &Exam, questions: &[Question]) -> Result<Vec<Sequence>> {
        let prompts: Vec<OnePrompt> = questions.iter().map(|own| exam.prompt(own)).try_collect()?;
        let (prompts, kind) = self.as_texts(prompts)?;
        let space = if kind == TextKind::Chat { "" } else { " " };
        // What two unlike texts both end with is what the tokenizer puts after any, as T5's does.
        let mut texts = vec!["a".to_owned(), "b".to_owned()];
        for (prompt, question) in prompts.iter().zip(questions) {
            texts.push(prompt.trim_end().into());
            texts.extend(question.choices.texts.iter().map(|own| format!("{prompt}{space}{own}")));
        }
        let tokens = self.tokenizers.ask(&Tokenize { texts, kind }, self.workers)?;
        let ends = tokens[0].iter().rev().zip(tokens[1].iter().rev());
        let closing = ends.take_while(|(one, other)| one == other).count();

        let mut tokens = tokens.into_iter().skip(2);
        let mut sequences = Vec::new();
        for question in questions {
            let prompt_tokens = tokens.next().unwrap_or_default();
            for (choice, whole) in question.choices.texts.iter().zip(&mut tokens) {
                let [start, end] =
                    [&prompt_tokens, &whole].map(|own| own.len().saturating_sub(closing));
                if start == 0 || start >= end {
                    bail!(
                        "in {}, the prompt or the choice {choice:?} has no token of its own\n\
                         help: end `template` with a word or a mark, such as \"Answer:\"",
                        question.name
                    );
                }
                let tokens = whole[start..end].into();
                sequences.push(Sequence { prompt_tokens: prompt_tokens.clone(), tokens });
            }
        }
        Ok(sequences)
    }

    /// Chats go through the model's own template.
    fn as_texts(&self, prompts: Vec<OnePrompt>) -> Result<(Vec<String>, TextKind)> {
        let (texts, chats): (Vec<_>, Vec<_>) = prompts.into_iter().partition_map(|own| match own {
            OnePrompt::Text(text) => itertools::Either::Left(text),
            OnePrompt::Chat(messages) => itertools::Either::Right(messages),
        });
        if chats.is_empty() {
            return Ok((texts, TextKind::Prompt));
        }
        if !texts.is_empty() {
            bail!("some prompts are chats, and others plain texts\nhelp: set `chat = true`");
        }
        let ask =
            |action: &str, arguments| self.workers.ask(self.subject, action, arguments, "chats");
        let rendered = Render { chats }.ask(&ask)?.context(
            "its worker cannot put a chat into words, which `choices` needs for one\n\
             help: set `chat = false`, or give it the method `render`: see docs/workers.md",
        )?;
        Ok((rendered, TextKind::Chat))
    }
}
