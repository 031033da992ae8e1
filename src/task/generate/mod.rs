//! The task `generate`: one call turns a prompt into text, from tokenising to detokenising.

mod agreement;
mod compare;
mod doubts;
mod explain;
mod keys;
pub mod megatron;
mod output;
mod parity;
mod penalty;
mod perplexity;
mod prompt;
mod questions;
mod sampling;
mod served;
mod tables;
mod tolerance;
mod workload;

use anyhow::Result;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::{
    Case, Digestion, Evaluation, Preparation, Starter, Subject, Task, TaskInfo, Timing, Traceable,
    Whole, Workers,
};
use crate::check::parity::Pair;
use crate::explain::layers::Item;
use crate::report::difference::Facts;
use crate::report::{Finding, Report};
use crate::spec::{Counts, Keys, Problem, Want};
use crate::table::{Table, overall};
use crate::value::{Blobs, Metric, Notice, Remark};
pub use explain::{Stage, Staged};
use output::Generation;
pub use penalty::Penalty;
pub use prompt::{OnePrompt, Prompt};
pub use served::{Alternative, Completion, Request, Server, Step, engine as served_engine};
use tolerance::Tolerance;
pub use workload::{LanguageModel, Prediction, engine};

pub const NAME: &str = "generate";

const TOKENS_PER_S: Metric = Metric::rate("tokens_per_s", "tokens/s");
const TOTAL_TOKENS_PER_S: Metric = Metric::rate("total_tokens_per_s", "tokens/s");
const FIRST_TOKEN: Metric = Metric::time("ttft_ms");
const PREFILL: Metric = Metric::rate("prefill_tokens_per_s", "tokens/s");
const DECODE: Metric = Metric::rate("decode_tokens_per_s", "tokens/s");

pub struct Generate;

impl Task for Generate {
    const INFO: TaskInfo = TaskInfo {
        name: NAME,
        throughput: TOKENS_PER_S,
        other_metrics: &[TOTAL_TOKENS_PER_S, FIRST_TOKEN, PREFILL, DECODE],
        quality_metrics: perplexity::METRICS,
        served_metrics: served::figures::METRICS,
        curves: &[("Prefill", PREFILL), ("Decoding", DECODE)],
        default_counts: Counts::FEW,
        needs_signature: false,
        has_layers: true,
    };

    type InputKeys = keys::InputKeys;
    type Settings = keys::Settings;
    type Tolerance = Tolerance;
    type Payload = Prompt;
    type RawOutput = Generation;
    type Output = Generation;
    type Golden = Whole<Generation>;

    fn wants(case: &Case<Self>, keys: &Keys) -> Result<Vec<Want>, Problem> {
        keys::check_load(case, keys)?;
        keys::wants(&case.input, &case.settings, keys)
    }

    fn prepare(case: &Case<Self>, context: &mut Preparation) -> Result<Prompt> {
        Prompt::new(case, context)
    }

    fn digest(
        prompt: &Prompt,
        mut generation: Generation,
        context: &mut Digestion,
    ) -> Result<Generation> {
        generation.accept(prompt)?;
        context
            .notices
            .extend(doubts::of_answers(prompt, &generation).into_iter().map(Notice::from));
        Ok(generation)
    }

    fn callers(case: &Case<Self>) -> usize {
        case.settings.concurrency.map_or(1, usize::from)
    }

    fn has_truth(case: &Case<Self>) -> bool {
        case.input.corpus.is_some()
    }

    fn evaluate(subjects: &[Subject], workers: &dyn Workers) -> Vec<Result<Evaluation>> {
        perplexity::evaluate(subjects, workers)
    }

    fn rates(generation: &Generation, timing: Timing) -> Vec<(Metric, f64)> {
        if generation.served.is_some() {
            return served::figures::rates(timing);
        }
        let prompts = generation.all().count() as f64;
        let prompt_tokens = generation.given_tokens() as f64;
        let new_tokens = timing.work.unwrap_or(generation.new_tokens() as f64);
        let mut rates = vec![
            (TOKENS_PER_S, new_tokens / timing.call),
            (TOTAL_TOKENS_PER_S, (prompt_tokens + new_tokens) / timing.call),
        ];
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
        reference: &Generation,
        candidate: &Generation,
        tolerances: &[Tolerance],
        _: &Blobs,
    ) -> Finding {
        let tolerance = Tolerance::merged(tolerances);
        if served::compare::applies(reference, candidate) {
            let finding = served::compare::compare(reference, candidate, tolerance.for_golden());
            return naming_penalties(finding, reference, candidate);
        }
        let has_logprobs = reference.all().all(|answer| !answer.logprobs.is_empty());
        if tolerance.written_logprobs().is_some() && !has_logprobs {
            return Finding::fail(
                "the spec bounds the log-probabilities, and the golden has none\n\
                 help: have the worker give `logprobs` and bless again, or remove the tolerance",
            );
        }
        let finding = compare::compare(reference, candidate, tolerance.logprobs());
        naming_penalties(finding, reference, candidate)
    }

    fn parity(pair: &Pair<Generation>, tolerances: &[Tolerance]) -> Finding {
        let tolerance = Tolerance::merged(tolerances);
        let [reference, candidate] = [pair.reference.outputs[0], pair.candidate.outputs[0]];
        let finding = if served::compare::applies(reference, candidate) {
            pair.compare_each(|reference, candidate| {
                served::compare::compare(reference, candidate, tolerance.for_parity())
            })
        } else {
            parity::compare(pair, tolerance)
        };
        naming_penalties(finding, reference, candidate)
    }

    fn worst_items(pair: &Traceable<Generation>, _: &[Tolerance]) -> Result<Vec<Item>> {
        explain::worst_items(pair.outputs)
    }

    fn question_schemas(generator: &mut SchemaGenerator) -> Vec<Schema> {
        vec![questions::Score::json_schema(generator), questions::Tokenize::json_schema(generator)]
    }

    fn tables(report: &Report) -> Vec<Option<Table>> {
        let mut all = served::tables::all(report);
        all.extend([
            tables::generation(report),
            overall::summary(report, tables::add_summary_columns),
            overall::pinned(report),
            tables::texts(report),
        ]);
        all
    }

    fn summarise(generation: &Generation) -> Facts {
        generation.summarise()
    }

    fn idle_settings(case: &Case<Self>) -> Vec<&'static str> {
        keys::idle_settings(case)
    }

    fn describe_work(prompt: &Prompt) -> Facts {
        let tokens = |limit: Option<usize>| limit.map_or("none".into(), |most| most.to_string());
        let prompts = prompt.all();
        let bytes: usize = prompts.iter().map(OnePrompt::bytes).sum();
        let serving = prompt.serving.unwrap_or_default();
        Facts::from([
            ("the prompts' bytes".into(), bytes.to_string()),
            ("the number of prompts".into(), prompts.len().to_string()),
            ("`max_new_tokens`".into(), prompt.max_new_tokens.to_string()),
            ("`max_length`".into(), tokens(prompt.max_length)),
            ("`truncate`".into(), tokens(prompt.truncate)),
            ("`ignore_eos`".into(), prompt.ignore_eos.to_string()),
            ("`chat`".into(), prompt.chat.to_string()),
            ("the load".into(), serving.load.to_string()),
            ("`shared_prefix`".into(), serving.shared_prefix.to_string()),
        ])
    }

    fn work_done(generation: &Generation) -> Option<f64> {
        Some(generation.new_tokens() as f64)
    }

    fn calls_differ(generation: &Generation) -> bool {
        generation.served.is_some()
    }

    fn blessing_warning(generation: &Generation) -> Option<Remark> {
        compare::near_tie(generation)
    }

    fn starter() -> Option<Starter> {
        Some(Starter {
            data_endings: &[crate::input::corpus::ENDINGS],
            takes_prompts: true,
            ..Starter::plain(include_str!("../../../templates/init/generate.toml.j2"))
        })
    }
}

/// A penalty that only one side took from its model's files is the likeliest cause of a fork.
fn naming_penalties(finding: Finding, reference: &Generation, candidate: &Generation) -> Finding {
    let mut answers = reference.all().zip(candidate.all());
    if answers.all(|(one, other)| one.generated_text == other.generated_text) {
        return finding;
    }
    match penalty::describe_difference(reference.penalty.as_ref(), candidate.penalty.as_ref()) {
        // A penalty on one side excuses its forks, so that a pass would say little.
        Some(difference) if finding.passed() => {
            Finding::inconclusive(format!("the texts differ{difference}"))
        }
        Some(difference) => finding.suffixed(&difference),
        None => finding,
    }
}
