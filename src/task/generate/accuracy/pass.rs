//! Puts every question to each model once, and grades the answers. Start at [`evaluate`].
//!
//! Questions and answers stay on disk, and only each one's mark is kept in memory.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufWriter, Write};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::exam::{Exam, Question};
use super::graded::Graded;
use super::likelihood;
use super::matching::without_reasoning;
use super::written::Writer;
use crate::score::metrics::Definition;
use crate::score::metrics::answers::{ACCURACY, ACCURACY_NORM};
use crate::score::sheet::Classified;
use crate::score::{Sheet, Shown};
use crate::task::functions::Batch;
use crate::task::generate::answers::Answers;
use crate::task::generate::doubts;
use crate::task::generate::questions::Written;
use crate::task::{Evaluation, Subject, Workers};
use crate::text::clipped;
use crate::value::{DoubtName, Notice, Output, Real, best};

/// How many questions' choices are scored at once: by a worker that stays loaded, and by any other.
/// The number is fixed, since an engine's rounding may depend on what it ran before.
const CHOICES_CHUNK: [usize; 2] = [64, 256];
/// Answers are written for about this long at once.
const CHUNK_SECONDS: f64 = 60.0;
const FIRST_CHUNK: usize = 8;
/// The report shows this many characters of a question or an answer.
const SHOWN: usize = 240;

/// What a model made of one question.
#[derive(Serialize, Deserialize)]
enum Response {
    Likelihoods(Vec<Real>),
    Written(Written),
}

pub fn evaluate(subjects: &[Subject], workers: &dyn Workers) -> Vec<Result<Evaluation>> {
    (0..subjects.len()).map(|subject| evaluate_one(subject, subjects, workers)).collect()
}

fn evaluate_one(number: usize, subjects: &[Subject], workers: &dyn Workers) -> Result<Evaluation> {
    let subject = &subjects[number];
    let exam: &Exam = subject.dataset.get()?;
    let is_served = subject.outputs[0].get::<Answers>()?.local().is_none();
    let mut grader = Grader::new(exam, number, subject, workers)?;
    let in_portion = exam.questions()?.enumerate().filter(|(at, _)| subject.portion.has(*at));
    let mut questions = in_portion.map(|(_, question)| question);
    let count = (0..exam.count).filter(|&at| subject.portion.has(at)).count();
    for (done, responses) in subject.diary.read::<(usize, Vec<Response>)>() {
        // A full disk may have left a gap.
        if done != grader.graded.questions {
            break;
        }
        let chunk: Vec<Question> = questions.by_ref().take(responses.len()).try_collect()?;
        grader.add(chunk, responses)?;
    }
    let has_choices = exam.keys.choices.is_some();
    let mut scorer = likelihood::Scorer::new(number, subjects, workers);
    let mut writer = Writer::new(number, workers, is_served);
    let mut size = match has_choices {
        true => CHOICES_CHUNK[usize::from(!workers.keeps_loaded())],
        false => FIRST_CHUNK,
    };
    loop {
        let done = grader.graded.questions;
        workers.show_progress(number * count + done, subjects.len() * count);
        let chunk: Vec<Question> = questions.by_ref().take(size).try_collect()?;
        let Some((first, last)) = chunk.first().zip(chunk.last()) else { break };
        let place = || format!("among the questions from {} to {}", first.name, last.name);
        let responses = if has_choices {
            let scores = scorer.score(exam, &chunk).with_context(place)?;
            scores.into_iter().map(Response::Likelihoods).collect_vec()
        } else {
            let start = Instant::now();
            let answers = writer.answers(exam, &chunk, done);
            let affordable = size as f64 * CHUNK_SECONDS / start.elapsed().as_secs_f64();
            size = (affordable as usize).clamp(FIRST_CHUNK, 1000);
            answers.with_context(place)?.into_iter().map(Response::Written).collect_vec()
        };
        subject.diary.add(&(done, &responses));
        grader.add(chunk, responses)?;
    }
    grader.finish()
}

/// One model's sheet, as it is filled in.
struct Grader<'a> {
    exam: &'a Exam,
    subject: &'a Subject<'a>,
    metrics: Vec<&'static Definition>,
    sheet: Sheet,
    graded: Graded,
    /// How many questions had choices that were all equally likely.
    ties: usize,
    /// Whether each written answer said if it was cut off.
    knows_cuts: bool,
    /// The items that each of the user's functions has yet to score.
    batches: Vec<Batch<'a>>,
    shown: BufWriter<File>,
}

impl<'a> Grader<'a> {
    fn new(
        exam: &'a Exam,
        number: usize,
        subject: &'a Subject,
        workers: &'a dyn Workers,
    ) -> Result<Self> {
        let path = subject.diary.beside("shown")?;
        let shown =
            File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        let batches =
            exam.keys.functions().map(|own| Batch::new(own, subject.sources, (number, workers)));
        Ok(Self {
            exam,
            subject,
            metrics: exam.keys.metrics(),
            sheet: Sheet { shown: Some(path), ..Sheet::default() },
            graded: Graded::default(),
            ties: 0,
            knows_cuts: true,
            batches: batches.collect(),
            shown: BufWriter::new(shown),
        })
    }

    fn add(&mut self, questions: Vec<Question>, responses: Vec<Response>) -> Result<()> {
        for (question, response) in questions.into_iter().zip(responses) {
            let answer = match response {
                Response::Likelihoods(scores) => self.add_choice(&question, &scores)?,
                Response::Written(written) => self.add_text(&question, written)?,
            };
            let truth = question.right_text(self.exam.reading);
            for batch in &mut self.batches {
                batch.add(&question.name, Value::from(answer.as_str()), json!(truth))?;
            }
            let [prompt, truth, answer] = [question.prompt.text(), truth.unwrap_or(""), &answer]
                .map(|text| clipped(text.trim(), SHOWN));
            writeln!(self.shown, "{}", json!(Shown { question: prompt, truth, answer }))?;
            self.sheet.slices.extend(question.slice);
            self.sheet.names.push(question.name);
        }
        Ok(())
    }

    /// Returns the choice that the first metric goes by.
    fn add_choice(&mut self, question: &Question, scores: &[Real]) -> Result<String> {
        let choices = &question.choices.texts;
        let truth = question.right_choice(self.exam.reading).context("its truth is no choice")?;
        let likeliest = best(1, 0..choices.len(), |at| scores[at].0)[0];
        let per_character = |at: usize| scores[at].0 / choices[at].chars().count() as f64;
        let by_length = best(1, 0..choices.len(), per_character)[0];
        self.ties += usize::from(scores.iter().all_equal());
        self.sheet.classes.push(Classified { truth, answers: vec![likeliest] });
        self.sheet.classes_by_length.push(Classified { truth, answers: vec![by_length] });
        self.sheet.class_count = self.sheet.class_count.max(Some(choices.len()));
        self.graded.add(&format!("{likeliest} {by_length}"));
        let has = |wanted: &Definition| self.metrics.iter().any(|own| own.metric == wanted.metric);
        let goes_by_length = has(&ACCURACY_NORM) && !has(&ACCURACY);
        Ok(choices[if goes_by_length { by_length } else { likeliest }].clone())
    }

    /// Each distinct answer is a class, so that guessing is known as it is for a classifier.
    fn add_text(
        &mut self,
        question: &Question,
        Written { text, is_cut }: Written,
    ) -> Result<String> {
        *self.graded.cut_off.get_or_insert(0) += usize::from(is_cut == Some(true));
        self.knows_cuts &= is_cut.is_some();
        let Some(truth) = question.truth.as_ref().filter(|_| self.exam.keys.is_matched()) else {
            self.graded.add(&text);
            return Ok(text);
        };
        let answer = self.exam.matcher.answer(&text);
        *self.graded.unmatched.get_or_insert(0) += usize::from(answer.is_none());
        let class =
            |own: Option<&str>| BuildHasherDefault::<DefaultHasher>::new().hash_one(own) as usize;
        let truth = class(Some(&self.exam.matcher.expected(truth)?));
        self.sheet.classes.push(Classified { truth, answers: vec![class(answer.as_deref())] });
        self.sheet.class_count = Some(usize::MAX);
        // Where nothing matches, the text is held. Its mark keeps it apart from an answer of the same words.
        let unmatched = || format!("\0{}", without_reasoning(&text).unwrap_or_default().trim());
        self.graded.add(&answer.unwrap_or_else(unmatched));
        Ok(text)
    }

    fn finish(mut self) -> Result<Evaluation> {
        if 2 * self.ties > self.graded.questions {
            bail!(
                "it holds all choices equally likely in {} of {} questions, which no model does\n\
                 help: check its weights, and that `score` gives the model's log-probabilities",
                self.ties,
                self.graded.questions
            );
        }
        self.graded.cut_off.take_if(|count| *count == 0 && !self.knows_cuts);
        self.shown.flush()?;
        for batch in self.batches {
            self.sheet.own.push(batch.finish()?);
        }
        let mut notices = self.graded.doubts().into_iter().map(Notice::from).collect_vec();
        let mut scores = self.sheet.score(&self.metrics, &mut notices)?;
        scores.fingerprint = self.exam.fingerprint;
        let timed: Vec<&Answers> = self.subject.outputs.iter().map(Output::get).try_collect()?;
        notices.extend(doubts::of_distinct_outputs(&timed).map(Notice::from));
        if self.metrics.is_empty() && self.graded.is_constant() {
            let message =
                "every question got the same answer: check that the model reads its prompt";
            notices.push(DoubtName::ConstantOutput.because(message).into());
        }
        let outputs = timed.into_iter().map(|own| Output::new(own.with_graded(&self.graded)));
        Ok(Evaluation { outputs: outputs.try_collect()?, scores: Some(scores), notices })
    }
}
