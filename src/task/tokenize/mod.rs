//! The task `tokenize`: one call encodes a whole corpus to ids.

mod compare;
mod corpus;
mod output;
mod tables;
mod workload;

use std::num::NonZeroUsize;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Case, Digestion, NoKeys, Preparation, SaveTensor, Starter, Task, TaskInfo, Timing, Whole,
};
use crate::input::corpus::ENDINGS;
use crate::report::difference::Facts;
use crate::report::{Finding, Report};
use crate::spec::{Counts, Form, Keys, Problem, Sample, Source, Want};
use crate::table::{Table, overall};
use crate::value::{Better, Blobs, DoubtName, Dtype, Metric, Remark, Tensor};
use corpus::Corpus;
use output::{RawTokenization, Tokenization};
pub use workload::{Tokenizer, engine};

pub const NAME: &str = "tokenize";

const MB_PER_S: Metric = Metric::rate("mb_per_s", "MB/s");
const TEXTS_PER_S: Metric = Metric::rate("texts_per_s", "texts/s");
const TOKENS_PER_S: Metric = Metric::rate("tokens_per_s", "tokens/s");
const BYTES_PER_TOKEN: Metric =
    Metric { range: Metric::POSITIVE, ..Metric::quality("bytes_per_token", "bytes/token") };
const UNKNOWN_SHARE: Metric =
    Metric { better: Better::Lower, ..Metric::quality("unknown_share", "") };
const ROUND_TRIP: Metric = Metric::quality("round_trip", "");
const FIRST_PASS: Metric = Metric::rate("first_pass_mb_per_s", "MB/s");

/// An unknown token drops text. From this share on, a tokenizer looks more compact than it is.
const NOTABLY_UNKNOWN: f64 = 0.01;

#[derive(Deserialize, JsonSchema)]
pub struct InputKeys {
    /// a file, folder or glob of Parquet, JSON, CSV or plain text
    corpus: Source,
    /// a column, such as the language: bytes a token are also given for each of its values
    by: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Settings {
    /// the column that holds the documents; by default "text", or else "messages"
    column: Option<String>,
    /// whether quote marks in CSV enclose fields; by default true
    quoting: Option<bool>,
    /// stop after this many documents
    samples: Option<NonZeroUsize>,
}

pub struct Tokenize;

impl Task for Tokenize {
    const INFO: TaskInfo = TaskInfo {
        name: NAME,
        throughput: MB_PER_S,
        other_metrics: &[
            TEXTS_PER_S,
            TOKENS_PER_S,
            BYTES_PER_TOKEN,
            UNKNOWN_SHARE,
            ROUND_TRIP,
            FIRST_PASS,
        ],
        quality_metrics: &[],
        second_qualities: &[],
        served_metrics: &[],
        curves: &[],
        default_counts: Counts::FEW,
        needs_signature: false,
        has_layers: false,
    };

    type InputKeys = InputKeys;
    type Settings = Settings;
    type Tolerance = NoKeys;
    type Payload = Corpus;
    type RawOutput = RawTokenization;
    type Output = Tokenization;
    type Golden = Whole<Tokenization>;

    fn wants(case: &Case<Self>, keys: &Keys) -> Result<Vec<Want>, Problem> {
        let Case { input, settings, .. } = case;
        let sample = settings.samples.map(|rows| Sample {
            rows: rows.into(),
            columns: vec![settings.column.clone().unwrap_or("text".into())],
            quoting: settings.quoting.unwrap_or(true),
        });
        let corpus = Want::new(keys, &["corpus"], input.corpus.clone(), Form::Items(ENDINGS));
        Ok(vec![Want { sample, ..corpus }])
    }

    fn prepare(case: &Case<Self>, context: &mut Preparation) -> Result<Corpus> {
        Corpus::gather(case.input.by.as_deref(), &case.settings, context)
    }

    fn digest(
        corpus: &Corpus,
        raw: RawTokenization,
        context: &mut Digestion,
    ) -> Result<Tokenization> {
        let output = Tokenization::digest(corpus, context.dataset.get()?, &raw, context.blobs)?;
        if let Some(share) = notable_unknown_share(&output) {
            let percent = format!("{:.1}", 100.0 * share);
            context.notices.push(Remark::UnknownTokens { percent }.into());
        }
        if output.is_constant(corpus, context.blobs)? {
            let message = format!(
                "all {} documents gave the same ids: check the vocabulary, and that the worker \
                 reads its input",
                corpus.documents
            );
            context.notices.push(DoubtName::ConstantOutput.because(message).into());
        }
        Ok(output)
    }

    fn rates(output: &Tokenization, timing: Timing) -> Vec<(Metric, f64)> {
        let megabytes = output.bytes as f64 / f64::from(1 << 20);
        let mut rates = vec![
            (MB_PER_S, megabytes / timing.call),
            (TEXTS_PER_S, output.documents as f64 / timing.call),
            (TOKENS_PER_S, output.tokens as f64 / timing.call),
        ];
        if notable_unknown_share(output).is_none() {
            rates.push((BYTES_PER_TOKEN, output.bytes as f64 / output.tokens as f64));
        }
        rates.extend(output.unknown_share().map(|share| (UNKNOWN_SHARE, share)));
        rates.extend(
            output.round_trips.map(|same| (ROUND_TRIP, same as f64 / output.documents as f64)),
        );
        if let Some(first_call) = timing.first_call {
            rates.push((FIRST_PASS, megabytes / first_call));
        }
        rates
    }

    fn same_output(
        reference: &Tokenization,
        candidate: &Tokenization,
        _: &[NoKeys],
        blobs: &Blobs,
    ) -> Finding {
        compare::compare(reference, candidate, blobs)
    }

    fn tables(report: &Report) -> Vec<Option<Table>> {
        vec![
            tables::by_threads(report),
            tables::rates(report),
            overall::summary(report, |table| table),
            overall::pinned(report),
            tables::outputs(report),
            tables::slices(report),
        ]
    }

    fn summarise(output: &Tokenization) -> Facts {
        let Tokenization { documents, tokens, sha256, lengths_sha256, .. } = output;
        Facts::from([
            ("ids".into(), format!("{tokens} tokens, sha256 {sha256:.12}")),
            ("documents".into(), format!("{documents}, lengths' sha256 {lengths_sha256:.12}")),
        ])
    }

    fn describe_work(corpus: &Corpus, _: &super::Dataset) -> Facts {
        Facts::from([
            ("the corpus's bytes".into(), corpus.bytes.to_string()),
            ("the number of documents".into(), corpus.documents.to_string()),
        ])
    }

    fn bulk(output: &Tokenization) -> Vec<&str> {
        vec![&output.sha256, &output.lengths_sha256]
    }

    fn export_output(output: &Tokenization, blobs: &Blobs, save: SaveTensor) -> Result<()> {
        for (name, sha256) in [("ids", &output.sha256), ("lengths", &output.lengths_sha256)] {
            let bytes = blobs.get(sha256)?;
            save("", name, Tensor::new(Dtype::Uint32, vec![bytes.len() / 4], bytes)?)?;
        }
        Ok(())
    }

    fn starter() -> Option<Starter> {
        let sample = ("corpus.txt", include_str!("../../../templates/init/corpus.txt"));
        let template = include_str!("../../../templates/init/tokenize.toml.j2");
        Some(Starter { sample: Some(sample), data_endings: &[ENDINGS], ..Starter::plain(template) })
    }
}

fn notable_unknown_share(output: &Tokenization) -> Option<f64> {
    output.unknown_share().filter(|&share| share >= NOTABLY_UNKNOWN)
}
