//! The task `tokenize`: one call encodes a whole corpus to ids.

mod workload;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, bail};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

use super::{Case, Task, Timing};
use crate::input::corpus::{self, Kind};
use crate::spec::{Form, Keys, Problem, Source, Want};
use crate::value::{
    self, Blobs, Corpus, Output, Payload, RawTokenization, Signature, Tokenization,
};

pub use workload::{Tokenizer, Tokenizing};

#[derive(Deserialize, JsonSchema)]
struct InputKeys {
    /// a file, folder or glob of Parquet, JSON lines, CSV or plain text
    corpus: Source,
}

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// the column that holds the documents; by default "text"
    column: Option<String>,
    /// stop after this many documents
    samples: Option<NonZeroUsize>,
}

pub struct Tokenize;

impl Task for Tokenize {
    fn schemas(&self, generator: &mut SchemaGenerator) -> [Schema; 2] {
        [InputKeys::json_schema(generator), Settings::json_schema(generator)]
    }

    fn metrics(&self) -> &'static [&'static str] {
        &["mb_per_s", "texts_per_s", "tokens_per_s", "bytes_per_token", "first_pass_mb_per_s"]
    }

    fn wants(&self, keys: &Keys) -> Result<Vec<Want>, Problem> {
        let (InputKeys { corpus }, Settings { .. }) = (keys.parse()?, keys.parse()?);
        Ok(vec![Want::new(keys, &["corpus"], corpus, Form::Items(corpus::ENDINGS))])
    }

    fn prepare(
        &self,
        case: &Case,
        _: &Signature,
        folder: &Path,
        warnings: &mut Vec<String>,
    ) -> Result<Payload> {
        let Settings { column, samples } = case.keys.parse()?;
        let (wanted, files) =
            (samples.map_or(usize::MAX, Into::into), &case.sources["corpus"].files);
        let mut corpus = Corpus {
            text: folder.join("text"),
            ends: folder.join("ends"),
            documents: 0,
            bytes: 0,
            skipped: 0,
        };
        let unwritable = || format!("cannot write in {}", folder.display());
        let create = |path| File::create(path).map(BufWriter::new).with_context(unwritable);
        let (mut text, mut ends) = (create(&corpus.text)?, create(&corpus.ends)?);
        for (name, path) in files {
            if corpus.documents == wanted {
                break;
            }
            if Kind::of(path) != Kind::of(&files[0].1) {
                warnings.push(format!(
                    "the corpus mixes formats, as in {} and {name}: use a glob to leave some out",
                    files[0].0
                ));
            }
            corpus::read(path, column.as_deref().unwrap_or("text"), &mut |document| {
                if document.is_empty() {
                    corpus.skipped += 1;
                } else {
                    corpus.documents += 1;
                    corpus.bytes += document.len() as u64;
                    text.write_all(document.as_bytes())
                        .and_then(|()| ends.write_all(&corpus.bytes.to_le_bytes()))
                        .with_context(unwritable)?;
                }
                Ok(if corpus.documents == wanted {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                })
            })?;
        }
        warnings.truncate(1);
        text.flush().and_then(|()| ends.flush()).with_context(unwritable)?;
        if corpus.documents == 0 {
            bail!(
                "{} has no documents ({} null or empty)\nhelp: check the file, and `column`",
                files[0].1.display(),
                corpus.skipped
            );
        }
        if samples.is_some() && corpus.documents < wanted {
            warnings.push(format!(
                "`samples` is {wanted}, but the corpus has only {} documents",
                corpus.documents
            ));
        }
        Ok(Payload::Tokenize(corpus))
    }

    fn digest(
        &self,
        _: &Case,
        payload: &Payload,
        raw: Value,
        blobs: &Blobs,
        _: &mut Vec<String>,
    ) -> Result<Output> {
        let Payload::Tokenize(Corpus { documents, bytes, skipped, .. }) = *payload else {
            bail!("the input is no corpus")
        };
        let RawTokenization { ids, lengths } = super::parse_output(raw)?;
        let lengths =
            fs::read(&lengths).with_context(|| format!("cannot read {}", lengths.display()))?;
        if lengths.len() != 4 * documents {
            bail!(
                "the worker gave ids for {} documents, not {documents}\nhelp: return one list of ids per document",
                lengths.len() / 4
            );
        }
        let tokens: u64 = value::words(&lengths).map(u64::from).sum();
        let size =
            fs::metadata(&ids).with_context(|| format!("cannot read {}", ids.display()))?.len();
        if tokens == 0 || size != 4 * tokens {
            bail!(
                "the worker gave {} ids, and its documents' lengths add up to {tokens}",
                size / 4
            );
        }
        let (sha256, lengths_sha256) = (blobs.put_file(&ids)?, blobs.put(&lengths)?);
        Ok(Output::Tokenize(Tokenization {
            documents,
            bytes,
            tokens,
            skipped,
            sha256,
            lengths_sha256,
        }))
    }

    fn rates(&self, output: &Output, timing: Timing) -> Vec<(&'static str, f64)> {
        let Output::Tokenize(Tokenization { documents, bytes, tokens, .. }) = *output else {
            return Vec::new();
        };
        let megabytes = bytes as f64 / f64::from(1 << 20);
        let mut rates = vec![
            ("mb_per_s", megabytes / timing.call),
            ("texts_per_s", documents as f64 / timing.call),
            ("tokens_per_s", tokens as f64 / timing.call),
            ("bytes_per_token", bytes as f64 / tokens as f64),
        ];
        rates.extend(timing.first_call.map(|first| ("first_pass_mb_per_s", megabytes / first)));
        rates
    }
}
