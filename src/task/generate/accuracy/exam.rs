//! An input's questions, checked and kept on disk for the pass. Start at [`Exam::write`].

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Write};
use std::ops::ControlFlow::{Break, Continue};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::choices::{Choices, Reading, Readings};
use super::matching::Matcher;
use super::wording::{Row, Shot, Wording, after_shots, cell_text, each_row};
use crate::files;
use crate::score::sheet::{check_slices, slice_name};
use crate::task::Preparation;
use crate::task::generate::keys::{InputKeys, Settings};
use crate::task::generate::prompt::{OnePrompt, Prompt};
use crate::text::count;
use crate::value::Remark;

/// So many of the first questions are what each timed call answers.
const TIMED_QUESTIONS: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub name: String,
    /// Without the shots.
    pub prompt: OnePrompt,
    /// These have no text unless the input has `choices`.
    pub choices: Choices,
    pub truth: Option<String>,
    pub slice: Option<String>,
}

pub struct Exam {
    pub keys: InputKeys,
    pub count: usize,
    pub matcher: Matcher,
    /// How the truths name their choices.
    pub reading: Reading,
    /// The timed calls' prompts and settings.
    pub timed: Prompt,
    /// Of all that decides a figure, besides the model's answers.
    pub fingerprint: u64,
    shots: Vec<Shot>,
    /// A line of JSON for each question.
    file: PathBuf,
}

impl Exam {
    /// `timed` has the settings, and gets the prompts.
    pub fn write(
        keys: &InputKeys,
        settings: &Settings,
        timed: Prompt,
        context: &mut Preparation,
    ) -> Result<Self> {
        let mut reader = Reader::new(keys, settings)?;
        let shots = reader.shots(context)?;
        let file = context.folder.join("questions.jsonl");
        let cannot_write = || format!("cannot write {}", file.display());
        let mut lines = BufWriter::new(File::create(&file).with_context(cannot_write)?);
        let count = reader.questions(&shots, context, |question| {
            let line = serde_json::to_string(question)?;
            writeln!(lines, "{line}").with_context(cannot_write)
        })?;
        lines.flush().with_context(cannot_write)?;

        let Reader { matcher, readings, mut fingerprint, .. } = reader;
        let reading = if keys.choices.is_some() { readings.settle()? } else { Reading::Text };
        let functions = keys.functions().map(|own| own.file_and_name().1).collect_vec();
        (&keys.matching, functions).hash(&mut fingerprint);
        let solve = |shot: Question| Shot {
            answer: shot.right_text(reading).unwrap_or_default().into(),
            prompt: shot.prompt,
        };
        let mut exam = Self {
            keys: keys.clone(),
            count,
            matcher,
            reading,
            timed,
            fingerprint: fingerprint.finish(),
            shots: shots.into_iter().map(solve).collect(),
            file,
        };
        let first = exam.questions()?.take(TIMED_QUESTIONS).map(|own| exam.prompt(&own?));
        let prompts = first.try_collect()?;
        exam.timed.set_prompts(prompts);
        Ok(exam)
    }

    pub fn questions(&self) -> Result<impl Iterator<Item = Result<Question>> + use<>> {
        files::read_json_lines(&self.file)
    }

    /// All that a model is given for a question.
    pub fn prompt(&self, question: &Question) -> Result<OnePrompt> {
        after_shots(&self.shots, &question.prompt)
    }
}

impl Question {
    pub fn right_choice(&self, reading: Reading) -> Option<usize> {
        reading.find(self.truth.as_ref()?, &self.choices)
    }

    /// The right choice, or else the truth as it is.
    pub fn right_text(&self, reading: Reading) -> Option<&str> {
        let choice = self.right_choice(reading).map(|at| &self.choices.texts[at]);
        choice.or(self.truth.as_ref()).map(String::as_str)
    }
}

/// Makes rows into questions, and fails on one that could not be graded.
struct Reader<'a> {
    keys: &'a InputKeys,
    settings: &'a Settings,
    wording: Wording<'a>,
    matcher: Matcher,
    readings: Readings,
    fingerprint: DefaultHasher,
}

impl<'a> Reader<'a> {
    fn new(keys: &'a InputKeys, settings: &'a Settings) -> Result<Self> {
        let wording = Wording::new(settings)?;
        if let Some(truth) = keys.truth.as_ref().filter(|truth| wording.reads(truth)) {
            bail!(
                "the prompt is made from `{truth}`, which gives the answer away\n\
                 help: leave it out of `template` and `column`; `shots` adds solved questions"
            );
        }
        Ok(Self {
            keys,
            settings,
            wording,
            matcher: Matcher::new(keys.matching.as_ref())?,
            readings: Readings::new(),
            fingerprint: DefaultHasher::new(),
        })
    }

    /// The first rows of `shots_from`, or else of the questions' own file.
    fn shots(&mut self, context: &Preparation) -> Result<Vec<Question>> {
        let mut shots = Vec::new();
        // A question with no truth cannot be shown solved.
        let wanted = if self.keys.truth.is_some() { self.settings.shots.unwrap_or(0) } else { 0 };
        let path = context.sources.file("shots_from").or(context.sources.file("prompts"));
        let Some(path) = path.filter(|_| wanted > 0) else { return Ok(shots) };
        each_row(path, self.settings.quoting, |row| {
            shots.push(self.question(row, format!("{}: row {}", path.display(), row.number))?);
            Ok(if shots.len() < wanted { Continue(()) } else { Break(()) })
        })?;
        ensure!(
            shots.len() == wanted,
            "{} has {}, and `shots` is {wanted}\nhelp: lower it, or name a longer file as `shots_from`",
            path.display(),
            count(shots.len(), "row")
        );
        Ok(shots)
    }

    /// Hands on each question that is to be scored, and returns their number.
    fn questions(
        &mut self,
        shots: &[Question],
        context: &mut Preparation,
        mut sink: impl FnMut(&Question) -> Result<()>,
    ) -> Result<usize> {
        let wanted = self.settings.samples.map_or(usize::MAX, usize::from);
        let source = &context.sources.0["prompts"];
        let (mut found, mut given_away) = (0, 0);
        let mut slices = IndexSet::new();
        for file in &source.files {
            if found == wanted {
                break;
            }
            let prefix = if source.many { format!("{} ", file.name) } else { String::new() };
            each_row(&file.path, self.settings.quoting, |row| {
                let mut question = self.question(row, format!("{prefix}row {}", row.number))?;
                let is_same = |shot: &Question| {
                    shot.prompt == question.prompt && shot.choices.texts == question.choices.texts
                };
                if shots.iter().any(is_same) {
                    given_away += 1;
                    return Ok(Continue(()));
                }
                if let Some(column) = &self.keys.by {
                    question.slice = Some(slice_name(&cell_text(row.get(column)?)));
                }
                slices.extend(question.slice.clone());
                (&question.truth, &question.choices, &question.slice).hash(&mut self.fingerprint);
                sink(&question)?;
                found += 1;
                Ok(if found < wanted { Continue(()) } else { Break(()) })
            })?;
        }
        check_slices(slices.iter())?;
        if found == 0 {
            bail!("{} has no question to score\nhelp: add some", source.files[0].path.display());
        }
        if given_away > 0 {
            context.notices.push(Remark::QuestionsAreShots { count: given_away }.into());
        }
        if self.settings.samples.is_some() && found < wanted {
            context.notices.push(Remark::FewPrompts { wanted, found }.into());
        }
        Ok(found)
    }

    fn question(&mut self, row: &Row, name: String) -> Result<Question> {
        let prompt = self.wording.prompt(row)?;
        let mut question =
            Question { name, prompt, choices: Choices::default(), truth: None, slice: None };
        let Some(column) = &self.keys.truth else { return Ok(question) };
        ensure!(
            !self.wording.is_unclear(row),
            "it has both `text` and `question`\nhelp: set `column`, or write a `template` that has both"
        );
        let cell = row.get(column)?;
        let truth = cell_text(cell);
        if truth.trim().is_empty() {
            bail!("its `{column}` is empty\nhelp: fill it in, or remove the row");
        }
        if let Some(columns) = &self.keys.choices {
            question.choices = Choices::of_row(row, columns)?;
            self.readings.add(&question.name, &truth, &question.choices)?;
        } else if self.keys.is_matched() {
            // It could be one answer in JSON, or several that are each right.
            if (cell.is_array() || cell.is_object()) && !matches!(self.matcher, Matcher::Json) {
                bail!(
                    "its `{column}` is a list or a table, and no text\n\
                     help: set match = \"json\", or give `score` a function, which gets it as JSON"
                );
            }
            let has_lost_digits =
                cell.is_f64() && cell.as_f64().is_some_and(|own| own.abs() > 1e15);
            let has_no_spelling = cell.is_f64() || cell.is_boolean();
            if has_lost_digits || (has_no_spelling && matches!(self.matcher, Matcher::Exact)) {
                bail!(
                    "its `{column}` is read as {truth}, which may not be how it was written\n\
                     help: save it as a text; for decimals, set match = \"number\""
                );
            }
            self.matcher.expected(&truth)?;
        }
        Ok(Question { truth: Some(truth), ..question })
    }
}
