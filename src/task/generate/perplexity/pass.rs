//! Perplexity over a corpus, and each model's divergence from the baseline. Start at [`evaluate`].
//!
//! Whole distributions are large. So the models score a few windows at a time, the baseline first,
//! and only each window's means are kept.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::corpus::{Corpus, Windows};
use crate::score::{Portion, Scores, Tally, weighted_sum};
use crate::stats::mean;
use crate::task::generate::agreement::{Agreement, read_scores, scores_of};
use crate::task::generate::answers::Answers;
use crate::task::generate::doubts;
use crate::task::generate::questions::{Score, Sequence, TextKind, Tokenize};
use crate::task::generate::tokenizers::Tokenizers;
use crate::task::{Evaluation, Subject, Workers};
use crate::text::short;
use crate::value::{
    Better, DoubtName, Metric, MetricKind, Notice, Output, RawTensor, Remark, Tensor,
};

pub const PERPLEXITY: Metric = Metric {
    better: Better::Lower,
    range: [1.0, f64::INFINITY],
    ..Metric::quality("perplexity", "Perplexity")
};
pub const KL_DIVERGENCE: Metric = Metric {
    better: Better::Lower,
    kind: MetricKind::Agreement,
    range: Metric::POSITIVE,
    ..Metric::quality("kl_divergence", "KL divergence")
};
pub const TOP1_AGREEMENT: Metric =
    Metric { kind: MetricKind::Agreement, ..Metric::quality("top1_agreement", "top-1 agreement") };

/// One question holds as many windows as take about this much disk, or this much time.
const CHUNK_BYTES: f64 = (512 << 20) as f64;
const CHUNK_SECONDS: f64 = 60.0;

/// The perplexity is e to this at most, so that it and its variance stay within a float.
const GREATEST_LOSS: f64 = 300.0;

/// Gives a result for each subject, or nothing for an input that is no corpus.
pub fn evaluate(subjects: &[Subject], workers: &dyn Workers) -> Vec<Result<Evaluation>> {
    let corpora = subjects.iter().map(|subject| subject.dataset.get::<Corpus>().ok());
    let Some(corpora) = corpora.collect::<Option<Vec<_>>>() else { return Vec::new() };
    // A model's divergence needs the baseline's whole distributions, so all resume or none.
    let kept = subjects.iter().map(|subject| subject.diary.read().last().map(Ok));
    let scored =
        kept.collect::<Option<_>>().unwrap_or_else(|| score_all(corpora, subjects, workers));
    scored.into_iter().zip(subjects).map(|(scored, subject)| scored?.evaluate(subject)).collect()
}

fn score_all(
    corpora: Vec<&Corpus>,
    subjects: &[Subject],
    workers: &dyn Workers,
) -> Vec<Result<Scored>> {
    let start = |(number, corpus)| Pass::new(number, corpus, subjects);
    let mut passes = corpora.into_iter().enumerate().map(start).collect_vec();
    let order = (0..subjects.len()).sorted_by_key(|&at| subjects[at].baseline).collect_vec();
    let mut count = 1;
    loop {
        let mut chunks = subjects.iter().map(|_| None).collect_vec();
        for &at in &order {
            let Ok(pass) = &mut passes[at] else { continue };
            let baseline = subjects[at].baseline.and_then(|baseline| chunks[baseline].as_ref());
            match pass.advance(count, baseline, workers) {
                Ok(chunk) => chunks[at] = chunk,
                Err(error) => passes[at] = Err(error),
            }
        }
        let Some(affordable) = chunks.iter().flatten().map(Chunk::affordable_count).min() else {
            break;
        };
        count = affordable;
        if let Some(pass) = passes.iter().flatten().next() {
            workers.show_progress(pass.cut, pass.windows.expected_count());
        }
    }
    let scored = passes.into_iter().zip(subjects).map(|(pass, subject)| {
        let scored = pass?.into_scored();
        subject.diary.add(&scored);
        Ok(scored)
    });
    scored.collect()
}

/// Some windows, and one model's scores of them.
struct Chunk {
    sequences: Vec<Sequence>,
    scores: Vec<RawTensor>,
    seconds: f64,
}

impl Chunk {
    /// How many windows the next chunk may have.
    fn affordable_count(&self) -> usize {
        let bytes = self.scores[0].shape.iter().product::<usize>() * size_of::<f32>();
        let by_time = CHUNK_SECONDS / self.seconds * self.scores.len() as f64;
        (by_time.min(CHUNK_BYTES / bytes as f64) as usize).clamp(1, 1000)
    }
}

/// One model on its way through the corpus.
struct Pass<'a> {
    /// Its place among the subjects.
    number: usize,
    is_baseline: bool,
    windows: Windows<'a>,
    portion: Portion,
    /// How many windows have been cut, and the number of each that it has scored.
    cut: usize,
    numbers: Vec<usize>,
    tokenizers: Tokenizers,
    /// Of every token that it was given.
    fingerprint: DefaultHasher,
    /// For each window, the mean of its tokens' negative log-probabilities.
    losses: Vec<f64>,
    /// How many tokens it has scored.
    tokens: usize,
    /// How many it chooses from, if it gives whole distributions.
    vocabulary: Option<usize>,
    /// For each window, the mean divergence and agreement; or why they cannot be had.
    agreements: Result<Vec<[f64; 2]>, String>,
}

impl<'a> Pass<'a> {
    fn new(number: usize, corpus: &'a Corpus, subjects: &[Subject]) -> Result<Self> {
        Ok(Self {
            number,
            is_baseline: subjects.iter().any(|subject| subject.baseline == Some(number)),
            windows: corpus.windows()?,
            portion: subjects[number].portion,
            cut: 0,
            numbers: Vec::new(),
            tokenizers: Tokenizers::of(number, subjects),
            fingerprint: DefaultHasher::new(),
            losses: Vec::new(),
            tokens: 0,
            vocabulary: None,
            agreements: Ok(Vec::new()),
        })
    }

    /// Scores up to `count` more windows. Gives `None` once there are no more.
    fn advance(
        &mut self,
        count: usize,
        baseline: Option<&Chunk>,
        workers: &dyn Workers,
    ) -> Result<Option<Chunk>> {
        let mut tokenizer =
            |texts| self.tokenizers.ask(&Tokenize { texts, kind: TextKind::Literal }, workers);
        let mut windows = Vec::new();
        while windows.len() < count {
            let Some(window) = self.windows.next(1, &mut tokenizer)?.pop() else { break };
            self.cut += 1;
            if self.portion.has(self.cut - 1) {
                windows.push(window);
                self.numbers.push(self.cut);
            }
        }
        if windows.is_empty() {
            return Ok(None);
        }
        windows.iter().for_each(|window| window.hash(&mut self.fingerprint));
        let chunk = self.score(windows.into_iter().map(second_half).collect(), workers)?;
        for (index, (sequence, scores)) in chunk.sequences.iter().zip(&chunk.scores).enumerate() {
            let scores = read_scores(scores)?;
            let loss = -mean(&scores_of(&scores, &sequence.tokens)?);
            if loss > GREATEST_LOSS {
                bail!(
                    "its mean log-probability in window {} is {}, which gives no usable perplexity\n\
                     help: it all but rules out tokens of the text; check its tokenizer, and any mask",
                    self.numbers[self.losses.len()],
                    short(-loss)
                );
            }
            self.tokens += sequence.tokens.len();
            self.vocabulary = scores.shape().get(1).copied();
            self.losses.push(loss);
            if let Ok(agreements) = &mut self.agreements {
                match agreement(baseline, index, sequence, &scores) {
                    Ok(means) => agreements.push(means),
                    Err(cause) => self.agreements = Err(format!("{cause:#}")),
                }
            }
        }
        Ok(Some(chunk))
    }

    fn score(&self, sequences: Vec<Sequence>, workers: &dyn Workers) -> Result<Chunk> {
        let start = Instant::now();
        let asked = Cell::new(0);
        // A baseline's files must outlast the other models' turns.
        let owner = if self.is_baseline { self.number.to_string() } else { "other".into() };
        let ask = |action: &str, arguments| {
            let folder = format!("scores-{owner}-{}", asked.replace(asked.get() + 1));
            workers.ask(self.number, action, arguments, &folder)
        };
        let scores = Score::ask(&sequences, &ask)?.context(
            "its worker cannot score tokens, which perplexity needs\n\
             help: give it the method `score`: see docs/workers.md",
        )?;
        Ok(Chunk { sequences, scores, seconds: start.elapsed().as_secs_f64() })
    }

    fn into_scored(self) -> Scored {
        let Self { numbers, losses, tokens, vocabulary, agreements, .. } = self;
        let (fingerprint, shortfall) = (self.fingerprint.finish(), self.windows.shortfall());
        Scored { fingerprint, numbers, losses, tokens, vocabulary, agreements, shortfall }
    }
}

/// What is left of a [`Pass`] at its end.
#[derive(Serialize, Deserialize)]
struct Scored {
    fingerprint: u64,
    numbers: Vec<usize>,
    losses: Vec<f64>,
    tokens: usize,
    vocabulary: Option<usize>,
    agreements: Result<Vec<[f64; 2]>, String>,
    shortfall: Option<Remark>,
}

impl Scored {
    fn evaluate<'a>(&'a self, subject: &Subject) -> Result<Evaluation> {
        if self.losses.iter().all(|&loss| loss <= 0.0) {
            bail!(
                "it gives every token of the text a probability of 1, which no model does\n\
                 help: check that `score` gives the model's log-probabilities"
            );
        }
        let count = self.losses.len();
        let merits = self.losses.iter().map(|loss| -loss).collect_vec();
        let perplexity = Tally::whole(merits.clone(), move |times| {
            (weighted_sum(&self.losses, times) / count as f64).exp()
        });
        // A perplexity moves in proportion to itself, and the other metrics on a scale of 1.
        let by_tokens = |tally: Tally<'a>| {
            let scale = tally.value().max(1.0);
            tally.with_trials(self.tokens, scale)
        };
        let mut metrics = vec![(PERPLEXITY, by_tokens(perplexity))];
        let mut notices = Vec::from_iter(self.shortfall.clone().map(Notice::from));
        let outputs: Vec<&Answers> = subject.outputs.iter().map(Output::get).try_collect()?;
        notices.extend(doubts::of_distinct_outputs(&outputs).map(Notice::from));
        // Guessing gives the size of the vocabulary.
        if self.vocabulary.is_some_and(|size| mean(&self.losses).exp() >= 0.9 * size as f64) {
            let message = "its perplexity is no better than guessing gives: \
                           check its weights and its tokenizer";
            notices.push(DoubtName::Guessing.because(message).into());
        }
        match &self.agreements {
            _ if subject.baseline.is_none() => {}
            Ok(agreements) => {
                for (which, metric) in [KL_DIVERGENCE, TOP1_AGREEMENT].into_iter().enumerate() {
                    let values = agreements.iter().map(|own| own[which]).collect();
                    metrics.push((metric, by_tokens(Tally::mean(values, merits.clone()))));
                }
            }
            Err(cause) => notices.push(Remark::NoDivergence { cause: cause.clone() }.into()),
        }
        let windows = self.numbers.iter().map(|number| format!("window {number}")).collect();
        let mut scores = Scores::new(windows, metrics);
        scores.fingerprint = self.fingerprint;
        Ok(Evaluation { outputs: subject.outputs.into(), scores: Some(scores), notices })
    }
}

/// Only the second half of a window is scored, so that every token has some text before it.
fn second_half(mut window: Vec<u32>) -> Sequence {
    let tokens = window.split_off(window.len() / 2 + 1);
    Sequence { prompt_tokens: window, tokens }
}

/// One window's mean divergence from the baseline, and how often the two rank one token first.
fn agreement(
    baseline: Option<&Chunk>,
    index: usize,
    sequence: &Sequence,
    scores: &Tensor,
) -> Result<[f64; 2]> {
    let baseline = baseline.context("the baseline did not score the same windows")?;
    if baseline.sequences.get(index) != Some(sequence) {
        bail!("their tokens differ, so their perplexities cannot be compared either");
    }
    let mut agreement = Agreement::default();
    agreement.add(&baseline.scores[index].read()?, scores, &sequence.tokens)?;
    if agreement.divergences.is_empty() {
        bail!("that needs whole distributions from both");
    }
    let divergence = mean(&agreement.divergences);
    if divergence.is_infinite() {
        bail!("it rules out a token that the baseline does not");
    }
    Ok([divergence, mean(&agreement.top1)])
}
