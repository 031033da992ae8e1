//! Has a model or a server write its answers to some questions. Start at [`Writer::answers`].

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::exam::{Exam, Question};
use super::matching::{REASONING, leaves_reasoning_open};
use crate::task::Workers;
use crate::task::generate::generation::Generation;
use crate::task::generate::prompt::{OnePrompt, Prompt};
use crate::task::generate::questions::{Complete, Render, Written};
use crate::value::{Payload, Table};

pub struct Writer<'a> {
    subject: usize,
    workers: &'a dyn Workers,
    is_served: bool,
    /// The model is asked this once, since a question may have to load it.
    template_opens_reasoning: Option<bool>,
}

impl<'a> Writer<'a> {
    pub fn new(subject: usize, workers: &'a dyn Workers, is_served: bool) -> Self {
        Self { subject, workers, is_served, template_opens_reasoning: None }
    }

    /// `done` questions came before these.
    pub fn answers(
        &mut self,
        exam: &Exam,
        questions: &[Question],
        done: usize,
    ) -> Result<Vec<Written>> {
        let prompts: Vec<OnePrompt> = questions.iter().map(|own| exam.prompt(own)).try_collect()?;
        let mut asked = Prompt { first_item: Some(done), ignore_eos: false, ..exam.timed.clone() };
        asked.set_prompts(prompts.clone());
        let mut answers = match self.is_served {
            true => Complete { asked }.ask(&|action, arguments| self.ask(action, arguments))?,
            false => self.generate(&asked)?,
        };
        for (prompt, answer) in prompts.into_iter().zip(&mut answers) {
            // Without its mark, reasoning that never ended would be graded as the answer.
            if self.opens_reasoning(prompt)? {
                answer.text.insert_str(0, REASONING);
            }
        }
        Ok(answers)
    }

    /// This is an ordinary call, so that any worker can make it.
    fn generate(&self, asked: &Prompt) -> Result<Vec<Written>> {
        let output = self.workers.run(self.subject, Payload::new(asked)?)?;
        let mut generation = Generation::deserialize(output)
            .context("the worker's output is not of this task's form")?;
        generation.accept(asked)?;
        let written = generation.all().map(|answer| {
            let has_tokens = !answer.generated_tokens.is_empty();
            Written {
                text: answer.generated_text.clone(),
                is_cut: answer.cut.or(has_tokens.then(|| answer.fills_its_room(asked))),
            }
        });
        Ok(written.collect())
    }

    fn opens_reasoning(&mut self, prompt: OnePrompt) -> Result<bool> {
        match (prompt, self.template_opens_reasoning) {
            (OnePrompt::Text(text), _) => Ok(leaves_reasoning_open(&text)),
            // A server sends a chat's reasoning apart from its answer.
            (OnePrompt::Chat(_), _) if self.is_served => Ok(false),
            (OnePrompt::Chat(_), Some(known)) => Ok(known),
            (OnePrompt::Chat(messages), None) => {
                let asked = messages.last().map(|last| last.content.trim().to_owned());
                let question = Render { chats: vec![messages] };
                let texts = question.ask(&|action, arguments| self.ask(action, arguments))?;
                // Only what the template puts after the question starts the answer.
                let mut endings =
                    texts.iter().flatten().flat_map(|text| text.rsplit(asked.as_deref()?).next());
                Ok(*self.template_opens_reasoning.insert(endings.any(leaves_reasoning_open)))
            }
        }
    }

    fn ask(&self, action: &str, arguments: Table) -> Result<Value> {
        self.workers.ask(self.subject, action, arguments, "answers")
    }
}
