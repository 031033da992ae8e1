//! The task `generate`: one call turns a prompt into text, from tokenising to detokenising.

mod accuracy;
mod agreement;
mod answers;
mod compare;
mod doubts;
mod explain;
mod generation;
mod keys;
pub mod megatron;
mod metrics;
mod model;
mod parity;
mod penalty;
mod perplexity;
mod prepare;
mod prompt;
mod questions;
mod sampling;
mod scoring;
pub mod served;
mod tables;
mod tokenizers;
mod tolerance;
mod workload;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::{
    Case, Digestion, Evaluation, Preparation, Starter, Subject, Task, TaskInfo, Timing, Traceable,
    Whole, Workers,
};
use crate::check::parity::Pair;
use crate::explain::layers::Item;
use crate::report::difference::Facts;
use crate::report::{Finding, Report};
use crate::score::metrics::answers::{ACCURACY, ACCURACY_NORM};
use crate::spec::{Counts, Keys, Problem, Want};
use crate::table::{Table, overall};
use crate::value::{Blobs, DoubtName, Load, Metric, Notice, Remark};
use accuracy::exam::Exam;
use accuracy::graded;
use answers::{Answers, Asked};
use metrics::{DECODE, FIRST_TOKEN, PREFILL, TOKENS_PER_S, TOTAL_TOKENS_PER_S};
pub use model::{LanguageModel, Prediction, Stage, Staged, Tree};
pub use penalty::Penalty;
use perplexity::pass::{KL_DIVERGENCE, PERPLEXITY, TOP1_AGREEMENT};
pub use prompt::OnePrompt;
use served::requests::Requests;
use tolerance::Tolerance;
pub use workload::engine;

pub const NAME: &str = "generate";

pub struct Generate;

impl Task for Generate {
    const INFO: TaskInfo = TaskInfo {
        name: NAME,
        throughput: TOKENS_PER_S,
        other_metrics: &[
            TOTAL_TOKENS_PER_S,
            FIRST_TOKEN,
            PREFILL,
            DECODE,
            Metric::CHARACTERS_PER_S,
        ],
        quality_metrics: &[
            ACCURACY.metric,
            ACCURACY_NORM.metric,
            PERPLEXITY,
            KL_DIVERGENCE,
            TOP1_AGREEMENT,
        ],
        second_qualities: &[PERPLEXITY, KL_DIVERGENCE],
        served_metrics: served::figures::METRICS,
        curves: &[("Prefill", PREFILL), ("Decoding", DECODE)],
        default_counts: Counts::FEW,
        needs_signature: false,
        has_layers: true,
    };

    type InputKeys = keys::InputKeys;
    type Settings = keys::Settings;
    type Tolerance = Tolerance;
    type Payload = Asked;
    type RawOutput = Answers;
    type Output = Answers;
    type Golden = Whole<Answers>;

    fn wants(case: &Case<Self>, keys: &Keys) -> Result<Vec<Want>, Problem> {
        keys::check_load(&case.input, &case.settings, case.is_served, keys)?;
        keys::wants(&case.input, &case.settings, keys)
    }

    fn prepare(case: &Case<Self>, context: &mut Preparation) -> Result<Asked> {
        let prompt = prepare::prompt(&case.input, &case.settings, context)?;
        if case.is_served {
            return Requests::new(prompt, &case.settings, context).map(Asked::Served);
        }
        Ok(Asked::Local(prompt))
    }

    fn digest(asked: &Asked, mut answers: Answers, context: &mut Digestion) -> Result<Answers> {
        let mut doubts = match (asked, &mut answers) {
            (Asked::Local(prompt), Answers::Local(generation)) => {
                generation.accept(prompt)?;
                doubts::of_answers(prompt, generation)
            }
            (Asked::Served(requests), Answers::Served(replies)) => replies.accept(requests)?,
            _ => bail!("only the backend `openai` gives `served`"),
        };
        // A few questions may rightly have one answer, and the pass sees them all.
        if context.dataset.get::<Exam>().is_ok() {
            doubts.retain(|doubt| doubt.name != DoubtName::ConstantOutput);
        }
        context.notices.extend(doubts.into_iter().map(Notice::from));
        Ok(answers)
    }

    fn callers(case: &Case<Self>) -> Option<usize> {
        match case.settings.load() {
            (_, Some(_)) => None,
            (Load::Concurrency(callers), None) => Some(callers),
            (Load::Rate(_), None) => Some(1),
        }
    }

    fn has_truth(case: &Case<Self>) -> bool {
        case.input.corpus.is_some() || case.input.is_exam()
    }

    fn evaluate(subjects: &[Subject], workers: &dyn Workers) -> Vec<Result<Evaluation>> {
        if subjects.iter().all(|subject| subject.dataset.get::<Exam>().is_ok()) {
            return accuracy::pass::evaluate(subjects, workers);
        }
        perplexity::pass::evaluate(subjects, workers)
    }

    fn rates(answers: &Answers, timing: Timing) -> Vec<(Metric, f64)> {
        let Answers::Local(generation) = answers else { return served::figures::rates(timing) };
        let prompts = generation.all().count() as f64;
        let prompt_tokens = generation.given_tokens() as f64;
        let new_tokens = timing.work.unwrap_or(generation.new_tokens() as f64);
        let mut rates = Vec::new();
        if !generation.is_only_text() {
            rates.push((TOKENS_PER_S, new_tokens / timing.call));
            if prompt_tokens > 0.0 {
                rates.push((TOTAL_TOKENS_PER_S, (prompt_tokens + new_tokens) / timing.call));
            }
        }
        let characters: usize =
            generation.all().map(|own| own.generated_text.chars().count()).sum();
        if characters > 0 {
            rates.push((Metric::CHARACTERS_PER_S, characters as f64 / timing.call));
        }
        let Some(first_token) = timing.first_token else { return rates };
        rates.push((FIRST_TOKEN, first_token * 1e3 / prompts));
        if prompt_tokens > 0.0 {
            rates.push((PREFILL, prompt_tokens / first_token));
        }
        // The first token comes from prefill, so one token alone has no decoding to rate.
        if new_tokens > prompts && timing.call > first_token {
            rates.push((DECODE, (new_tokens - prompts) / (timing.call - first_token)));
        }
        rates
    }

    fn same_output(
        reference: &Answers,
        candidate: &Answers,
        tolerances: &[Tolerance],
        _: &Blobs,
    ) -> Finding {
        let tolerance = Tolerance::merged(tolerances);
        let finding = match (reference, candidate) {
            (Answers::Local(reference), Answers::Local(candidate)) => {
                compare::with_golden(reference, candidate, tolerance)
            }
            _ => compare_transcripts(reference, candidate, tolerance.for_golden()),
        };
        let is_served = reference.local().is_none() || candidate.local().is_none();
        let finding = naming_penalties(finding, reference, candidate);
        graded::add_to(finding, reference.graded(), candidate.graded(), is_served)
    }

    fn parity(pair: &Pair<Answers>, tolerances: &[Tolerance]) -> Finding {
        let tolerance = Tolerance::merged(tolerances);
        let finding = match pair.narrowed(|own| own.local().filter(|own| !own.is_only_text())) {
            Some(local) => parity::scored::compare(&local, tolerance),
            None => pair.compare_each(|reference, candidate| {
                let finding = compare_transcripts(reference, candidate, tolerance.for_parity());
                if finding.passed() {
                    with_equal_texts(finding, reference, candidate)
                } else {
                    finding
                }
            }),
        };
        naming_penalties(finding, pair.reference.outputs[0], pair.candidate.outputs[0])
    }

    fn worst_items(pair: &Traceable<Answers>, _: &[Tolerance]) -> Result<Vec<Item>> {
        let [reference, candidate] =
            pair.outputs.map(|own| own.local().context("a server has no layers"));
        explain::worst_items([reference?, candidate?])
    }

    fn question_schemas(generator: &mut SchemaGenerator) -> Vec<Schema> {
        vec![
            questions::Score::json_schema(generator),
            questions::Tokenize::json_schema(generator),
            questions::Render::json_schema(generator),
        ]
    }

    fn tables(report: &Report) -> Vec<Option<Table>> {
        let mut all = served::tables::all(report);
        all.extend([
            tables::generation(report),
            overall::summary(report, tables::add_summary_columns),
            overall::pinned(report),
            tables::graded(report),
            tables::texts(report),
        ]);
        all
    }

    fn summarise(answers: &Answers) -> Facts {
        match answers {
            Answers::Local(generation) => generation.summarise(),
            Answers::Served(replies) => replies.summarise(),
        }
    }

    fn idle_settings(case: &Case<Self>) -> Vec<&'static str> {
        keys::idle_settings(&case.input, &case.settings, case.is_served)
    }

    fn describe_work(asked: &Asked, _: &super::Dataset) -> Facts {
        let (prompt, load, shares_prefix) = match asked {
            Asked::Local(prompt) => (prompt, Load::Concurrency(1).to_string(), false),
            Asked::Served(requests) => {
                (&requests.prompt, requests.describe_load(), requests.shared_prefix)
            }
        };
        let tokens = |limit: Option<usize>| limit.map_or("none".into(), |most| most.to_string());
        let prompts = prompt.all();
        let bytes: usize = prompts.iter().map(OnePrompt::bytes).sum();
        Facts::from([
            ("the prompts' bytes".into(), bytes.to_string()),
            ("the number of prompts".into(), prompts.len().to_string()),
            ("`max_new_tokens`".into(), prompt.max_new_tokens.to_string()),
            ("`max_length`".into(), tokens(prompt.max_length)),
            ("`truncate`".into(), tokens(prompt.truncate)),
            ("`ignore_eos`".into(), prompt.ignore_eos.to_string()),
            ("`stop`".into(), format!("{:?}", prompt.stops())),
            ("`chat`".into(), prompt.chat.to_string()),
            ("the load".into(), load),
            ("`shared_prefix`".into(), shares_prefix.to_string()),
        ])
    }

    fn work_done(answers: &Answers) -> Option<f64> {
        let tokens: usize = answers.transcripts().iter().map(|own| own.new_tokens).sum();
        (tokens > 0).then_some(tokens as f64)
    }

    fn calls_differ(answers: &Answers) -> bool {
        matches!(answers, Answers::Served(_))
    }

    fn blessing_warning(answers: &Answers) -> Option<Remark> {
        compare::near_tie(answers.local()?)
    }

    fn starter() -> Option<Starter> {
        Some(Starter {
            data_endings: &[crate::input::corpus::ENDINGS],
            takes_prompts: true,
            ..Starter::plain(include_str!("../../../templates/init/generate.toml.j2"))
        })
    }
}

fn compare_transcripts(reference: &Answers, candidate: &Answers, tolerance: Tolerance) -> Finding {
    served::compare::compare(&reference.transcripts(), &candidate.transcripts(), tolerance)
}

/// Where a worker gives only text, no near tie excuses another answer to any question.
fn with_equal_texts(finding: Finding, reference: &Answers, candidate: &Answers) -> Finding {
    let sides = [reference, candidate].map(Answers::local);
    if !sides.iter().flatten().any(|own| own.is_only_text()) {
        return finding;
    }
    // Only servers differ in the spaces that they leave around an answer.
    if let [Some(reference), Some(candidate)] = sides {
        let pairs = reference.all().zip(candidate.all());
        let mut texts = pairs.map(|(one, other)| (&one.generated_text, &other.generated_text));
        if let Some((expected, actual)) = texts.find(|(one, other)| one != other) {
            return compare::text(expected, actual);
        }
    }
    graded::add_to(finding, reference.graded(), candidate.graded(), sides.contains(&None))
}

/// A penalty that only one side took from its model's files is the likeliest cause of a fork.
fn naming_penalties(finding: Finding, reference: &Answers, candidate: &Answers) -> Finding {
    let texts =
        [reference, candidate].map(|side| side.transcripts().into_iter().map(|own| own.text));
    if texts.map(Itertools::collect_vec).iter().all_equal() {
        return finding;
    }
    match penalty::describe_difference(reference.penalty(), candidate.penalty()) {
        // A penalty on one side excuses its forks, so that a pass would say little.
        Some(difference) if finding.passed() => {
            Finding::inconclusive(format!("the texts differ{difference}"))
        }
        Some(difference) => finding.suffixed(&difference),
        None => finding,
    }
}
