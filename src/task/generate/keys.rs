//! The keys that a spec gives `generate`, and the files that they name.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::accuracy::matching::{Match, Matcher};
use super::accuracy::template::Template;
use crate::input::corpus;
use crate::score::keys::{Function, ScoreKey};
use crate::score::metrics::Definition;
use crate::score::metrics::answers::{ACCURACY, ACCURACY_NORM};
use crate::spec::{Form, Keys, Problem, Sample, Source, Want};
use crate::task::functions;
use crate::value::{Load, Objective};

/// Each call answers every prompt, so for more than this the spec must say how many.
pub const DEFAULT_SAMPLES: usize = 16;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct InputKeys {
    pub prompt: Option<String>,
    /// a text file that holds the prompt
    pub prompt_file: Option<Source>,
    /// a corpus of prompts or chats, all of which each call answers; with a `truth`, a table of questions
    pub prompts: Option<Source>,
    /// a seeded prompt of exactly this many tokens
    #[schemars(range(max = 2_000_000))]
    pub prompt_tokens: Option<NonZeroUsize>,
    /// a corpus on which to measure perplexity
    pub corpus: Option<Source>,
    /// for a server: JSON lines of request bodies, which are sent as they are
    pub requests: Option<Source>,
    /// the column of `prompts` that has each question's right answer
    pub truth: Option<String>,
    /// the column that has each question's list of choices, or a column for each choice
    pub choices: Option<Names>,
    /// how a written answer is held against its truth: "exact", the default, "number", "json" or a `pattern`
    #[serde(rename = "match")]
    pub matching: Option<Match>,
    /// the metrics, by name or as functions of your own; by default `accuracy`, and with `choices` also `accuracy_norm`
    #[schemars(length(min = 1))]
    pub score: Option<Vec<ScoreKey>>,
    /// a column, such as the subject: each figure is also given for each of its values
    pub by: Option<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a column's name, or a list of them")]
pub enum Names {
    One(String),
    Several(#[schemars(length(min = 2), extend("uniqueItems" = true))] Vec<String>),
}

impl InputKeys {
    /// Whether its prompts are questions, all of which are graded.
    pub fn is_exam(&self) -> bool {
        self.truth.is_some() || self.score.is_some()
    }

    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.score.iter().flatten().filter_map(ScoreKey::function)
    }

    /// Those of runner's own that its questions are graded by.
    pub fn metrics(&self) -> Vec<&'static Definition> {
        let mut all = vec![&ACCURACY];
        if self.choices.is_some() {
            all.push(&ACCURACY_NORM);
        }
        if let Some(entries) = &self.score {
            all.retain(|own| entries.iter().any(|entry| entry.name() == own.metric.name));
        }
        all
    }

    /// Whether written answers are held against their truth by `match`.
    pub fn is_matched(&self) -> bool {
        self.choices.is_none() && self.truth.is_some() && !self.metrics().is_empty()
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Settings {
    /// the most tokens to generate; by default 128, unless `max_length` is set
    pub max_new_tokens: Option<NonZeroUsize>,
    /// the most tokens in all, prompt and new
    pub max_length: Option<NonZeroUsize>,
    /// keep only this many of the prompt's first tokens
    pub truncate: Option<NonZeroUsize>,
    /// 0, the default, is greedy; sampling is seeded, so every call repeats
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub temperature: f64,
    /// sample among the likeliest tokens that together reach this probability
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    pub top_p: Option<f64>,
    /// sample among this many of the likeliest tokens
    pub top_k: Option<NonZeroUsize>,
    /// above 1, makes the tokens of the prompt and of the answer so far less likely; by default the model's own
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub repetition_penalty: Option<f64>,
    /// false generates by the spec's settings alone, whatever the model's own files ask for
    pub generation_config: Option<bool>,
    /// go on past the model's end tokens; by default only with `prompt_tokens`
    pub ignore_eos: Option<bool>,
    /// send the prompt as a user's message, through the model's chat template
    #[serde(default)]
    pub chat: bool,
    /// texts that end an answer, and are no part of it
    #[serde(default)]
    #[schemars(inner(length(min = 1)))]
    pub stop: Vec<String>,
    /// in place of `column`: makes a prompt of each row of `prompts`, as "Q: {{ question }}\nA:" does
    #[schemars(length(min = 1))]
    pub template: Option<String>,
    /// so many solved questions go before each
    #[schemars(range(max = 1000))]
    pub shots: Option<usize>,
    /// the table whose first rows those are; by default `prompts`, where they are then not scored
    pub shots_from: Option<Source>,
    /// the column of `prompts` or `corpus` that holds the text or the chats
    pub column: Option<String>,
    /// whether quote marks in CSV enclose fields; by default true
    pub quoting: Option<bool>,
    /// how many of `prompts` are used; by default all, which with no `truth` may be at most 16. Of `requests`, how many answers are compared
    pub samples: Option<NonZeroUsize>,
    /// the tokens in each window of `corpus`; by default 512
    #[schemars(range(min = 4, max = 2_000_000))]
    pub context: Option<usize>,
    /// stop after this many windows of `corpus`
    pub windows: Option<NonZeroUsize>,
    /// for a server: so many callers, each of which waits for its answer; by default 1
    pub concurrency: Option<Callers>,
    /// for a server: so many requests a second, at seeded Poisson times
    pub rate: Option<Rate>,
    /// for a server: what a good request meets
    pub objective: Option<Objective>,
    /// for a server: send the prompts as they are, so that its cache can help
    #[serde(default)]
    pub shared_prefix: bool,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a whole number, or { search = [lowest, highest] }"
)]
pub enum Callers {
    Fixed(#[schemars(range(max = 10_000))] NonZeroUsize),
    Searched {
        /// the lowest and the highest load, between which the highest that meets the `objective` is found
        #[schemars(inner(range(max = 10_000)))]
        search: [NonZeroUsize; 2],
    },
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a number, or { search = [lowest, highest] }"
)]
pub enum Rate {
    Fixed(#[schemars(range(min = 0.001, max = 100_000))] f64),
    Searched {
        /// the lowest and the highest load, between which the highest that meets the `objective` is found
        search: [f64; 2],
    },
}

/// Validates the keys that say how a server is loaded, and refuses those that none can follow.
pub fn check_load(
    input: &InputKeys,
    settings: &Settings,
    is_served: bool,
    keys: &Keys,
) -> Result<(), Problem> {
    if input.requests.is_some() && !is_served {
        let problem = keys.key(&["requests"]).problem("`requests` are for servers");
        return Err(problem.help("give the other models `inputs` of their own"));
    }
    if settings.concurrency.is_some() && settings.rate.is_some() {
        let problem =
            keys.key(&["rate"]).problem("`rate` and `concurrency` are two ways to send requests");
        return Err(problem.help("keep one, or give each to an input of its own"));
    }
    let (load, highest) = settings.load();
    if let Some(highest) = highest.filter(|_| is_served) {
        let key =
            keys.key(&[if settings.rate.is_some() { "rate" } else { "concurrency" }, "search"]);
        if highest <= load.value() {
            return Err(key.problem("`search` must give a lowest load, and then a higher one"));
        }
        if settings.objective.is_none() {
            let problem =
                key.problem("a search needs an `objective`, which says what load is too high");
            return Err(problem.help("add one such as objective = { ttft_ms = 500 }"));
        }
    }
    if !highest.iter().chain([&load.value()]).all(|value| (0.001..=1e5).contains(value)) {
        return Err(keys
            .key(&["rate"])
            .problem("`rate` must be from 0.001 to 100000 requests a second"));
    }
    if let Some(objective) = settings.objective
        && objective.ttft_ms.or(objective.tpot_ms).or(objective.latency_ms).is_none()
    {
        let problem = keys.key(&["objective"]).problem("every request would meet this `objective`");
        return Err(problem.help("give it `ttft_ms`, `tpot_ms` or `latency_ms`"));
    }
    if input.choices.is_some() && is_served {
        let problem = keys.key(&["choices"]).problem(
            "`choices` needs the likelihood of a given text, which a server does not give",
        );
        return Err(problem.help(
            "run the same file on `candle` or builtin = \"llama-cpp\"; or give the server an input of its \
             own, whose `template` lists the choices, with `match` for the letter that it writes",
        ));
    }
    let needing_tokens = [
        ("corpus", input.corpus.is_some(), "name this model's other `inputs`"),
        ("truncate", settings.truncate.is_some(), "shorten the prompt itself"),
        ("max_length", settings.max_length.is_some(), "set `max_new_tokens`"),
    ];
    match needing_tokens.into_iter().find(|&(_, is_set, _)| is_set && is_served) {
        Some((name, _, help)) => {
            let message =
                format!("`{name}` needs the model's tokens, which a server does not give");
            Err(keys.key(&[name]).problem(message).help(help))
        }
        None => Ok(()),
    }
}

fn check_grading(input: &InputKeys, settings: &Settings, keys: &Keys) -> Result<(), Problem> {
    let (has_prompts, has_truth) = (input.prompts.is_some(), input.truth.is_some());
    let entries = input.score.as_deref().unwrap_or_default();
    let names = |name: &str| entries.iter().any(|entry| entry.name() == name);
    for (key, is_set, is_met, need) in [
        ("truth", has_truth, has_prompts, "a table of questions as `prompts`"),
        ("score", input.score.is_some(), has_prompts, "a table of questions as `prompts`"),
        ("choices", input.choices.is_some(), has_truth, "a `truth`"),
        ("by", input.by.is_some(), input.is_exam(), "a `truth`"),
        ("score", names(ACCURACY.metric.name), has_truth, "a `truth`"),
        (
            "score",
            names(ACCURACY_NORM.metric.name),
            input.choices.is_some(),
            "`choices` for `accuracy_norm`",
        ),
        (
            "match",
            input.matching.is_some(),
            input.is_matched(),
            "a `truth`, no `choices`, and `accuracy` among any `score`",
        ),
        (
            "shots_from",
            has_truth && settings.shots_from.is_some(),
            settings.shots.is_some(),
            "`shots`",
        ),
    ] {
        if is_set && !is_met {
            return Err(keys.key(&[key]).problem(format!("`{key}` needs {need}")).at_name());
        }
    }
    functions::check_score(entries, &[ACCURACY.metric, ACCURACY_NORM.metric], keys)?;
    if let Err(cause) = Matcher::new(input.matching.as_ref()) {
        return Err(keys.key(&["match", "pattern"]).problem(format!("`pattern`: {cause}")));
    }
    if let Some(Err(cause)) = settings.template.as_deref().map(Template::new) {
        return Err(keys.key(&["template"]).problem(format!("`template`: {cause}")));
    }
    Ok(())
}

/// Validates the keys, and lists the files that they name.
pub fn wants(input: &InputKeys, settings: &Settings, keys: &Keys) -> Result<Vec<Want>, Problem> {
    keys.one_of(&[
        ("prompt", input.prompt.is_some()),
        ("prompt_file", input.prompt_file.is_some()),
        ("prompts", input.prompts.is_some()),
        ("prompt_tokens", input.prompt_tokens.is_some()),
        ("corpus", input.corpus.is_some()),
        ("requests", input.requests.is_some()),
    ])?;
    if input.prompt.as_deref() == Some("") {
        let problem = keys.key(&["prompt"]).problem("the prompt is empty");
        return Err(problem.help("give the model some text to continue"));
    }
    if settings.temperature < 0.0 {
        return Err(keys.key(&["temperature"]).problem("`temperature` must be at least 0"));
    }
    if settings.top_p.is_some_and(|top_p| top_p <= 0.0 || top_p > 1.0) {
        return Err(keys.key(&["top_p"]).problem("`top_p` must be above 0 and at most 1"));
    }
    if settings.repetition_penalty.is_some_and(|penalty| !(penalty > 0.0 && penalty.is_finite())) {
        let problem =
            keys.key(&["repetition_penalty"]).problem("`repetition_penalty` must be above 0");
        return Err(problem.help("1 is no penalty"));
    }
    check_grading(input, settings, keys)?;
    let is_one_column = !input.is_exam() && settings.template.is_none();
    let first_prompts = is_one_column.then(|| Sample {
        rows: settings.samples.map_or(DEFAULT_SAMPLES + 1, usize::from),
        columns: settings.column.iter().cloned().collect(),
        quoting: settings.quoting.unwrap_or(true),
    });
    let shots_from = if input.truth.is_some() { &settings.shots_from } else { &None };
    let sources = [
        ("prompt_file", &input.prompt_file, Form::File, None),
        ("requests", &input.requests, Form::File, None),
        ("prompts", &input.prompts, Form::Items(corpus::ENDINGS), first_prompts),
        ("shots_from", shots_from, Form::File, None),
        ("corpus", &input.corpus, Form::Items(corpus::ENDINGS), None),
    ];
    let wants = sources.into_iter().filter_map(|(name, source, form, sample)| {
        Some(Want { sample, ..Want::new(keys, &[name], source.clone()?, form) })
    });
    Ok(wants.chain(input.functions().map(|function| functions::want(function, keys))).collect())
}

/// The settings that a cell with these keys does not read.
pub fn idle_settings(input: &InputKeys, settings: &Settings, is_served: bool) -> Vec<&'static str> {
    let makes_requests = input.requests.is_none();
    let has_template = input.prompts.is_some() && settings.template.is_some();
    let is_written_out = makes_requests && input.corpus.is_none() && input.prompt_tokens.is_none();
    let groups: [(bool, &[&str]); 12] = [
        (is_served, &["concurrency", "rate", "objective"]),
        (is_served && makes_requests, &["shared_prefix"]),
        (
            makes_requests,
            &[
                "max_new_tokens",
                "temperature",
                "repetition_penalty",
                "generation_config",
                "ignore_eos",
                "stop",
            ],
        ),
        (makes_requests && settings.temperature > 0.0, &["top_p", "top_k"]),
        (is_written_out, &["chat"]),
        // It keeps a prompt's start, and a question comes last.
        (is_written_out && !input.is_exam(), &["truncate"]),
        (input.corpus.is_some() || input.prompts.is_some(), &["quoting"]),
        (input.corpus.is_some() || (input.prompts.is_some() && !has_template), &["column"]),
        (input.prompts.is_some(), &["template"]),
        (input.truth.is_some(), &["shots", "shots_from"]),
        (input.corpus.is_some(), &["context", "windows"]),
        (input.prompts.is_some() || input.requests.is_some(), &["samples"]),
    ];
    let idle = groups.into_iter().filter(|(are_read, _)| !are_read);
    idle.flat_map(|(_, names)| names).copied().collect()
}

impl Settings {
    /// A server's load; or for a search the lowest, and the highest.
    pub fn load(&self) -> (Load, Option<f64>) {
        match (self.rate, self.concurrency) {
            (Some(Rate::Fixed(rate)), _) => (Load::Rate(rate), None),
            (Some(Rate::Searched { search: [low, high] }), _) => (Load::Rate(low), Some(high)),
            (_, Some(Callers::Fixed(callers))) => (Load::Concurrency(callers.get()), None),
            (_, Some(Callers::Searched { search: [low, high] })) => {
                (Load::Concurrency(low.get()), Some(high.get() as f64))
            }
            (None, None) => (Load::Concurrency(1), None),
        }
    }

    /// How a corpus is read whose text is in `usual_column`, unless the spec names another.
    pub fn corpus_options<'a>(&'a self, usual_column: &'a str) -> corpus::Options<'a> {
        corpus::Options::of(usual_column).with_keys(self.column.as_deref(), self.quoting)
    }
}
