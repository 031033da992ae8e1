//! Has a model or a server write its answers to some questions. Start at [`answers`].

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Deserialize;

use super::exam::{Exam, Question};
use crate::task::Workers;
use crate::task::generate::generation::Generation;
use crate::task::generate::prompt::Prompt;
use crate::task::generate::questions::{Complete, Written};
use crate::value::Payload;

/// `done` questions came before these.
pub fn answers(
    exam: &Exam,
    questions: &[Question],
    done: usize,
    is_served: bool,
    (subject, workers): (usize, &dyn Workers),
) -> Result<Vec<Written>> {
    let mut asked = Prompt { first_item: Some(done), ignore_eos: false, ..exam.timed.clone() };
    asked.set_prompts(questions.iter().map(|own| exam.prompt(own)).try_collect()?);
    if is_served {
        let ask = |action: &str, arguments| workers.ask(subject, action, arguments, "answers");
        return Complete { asked }.ask(&ask);
    }
    // This is an ordinary call, so that any worker can make it.
    let output = workers.run(subject, Payload::new(&asked)?)?;
    let mut generation = Generation::deserialize(output)
        .context("the worker's output is not of this task's form")?;
    generation.accept(&asked)?;
    let written = generation.all().map(|answer| Written {
        text: answer.generated_text.clone(),
        is_cut: answer.cut.unwrap_or_else(|| answer.fills_its_room(&asked)),
    });
    Ok(written.collect())
}
