//! What `tokenize` gives: from a worker's files of ids to their counts and hashes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::corpus::{Corpus, Slicing};
use crate::value::Blobs;

/// A worker's output.
#[derive(Serialize, Deserialize)]
pub struct RawTokenization {
    /// Every document's ids in order, as u32.
    pub ids: PathBuf,
    /// How many ids each document has, as u32.
    pub lengths: PathBuf,
    /// The id that stands for text which the vocabulary lacks.
    #[serde(default)]
    pub unknown_id: Option<u32>,
    /// How many documents decode back to themselves.
    #[serde(default)]
    pub round_trips: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Tokenization {
    pub documents: usize,
    pub bytes: u64,
    pub tokens: u64,
    /// Null and empty documents.
    pub skipped: u64,
    /// How many of the tokens stand for text that the vocabulary lacks, if it has such a token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unknown_tokens: Option<u64>,
    /// Of all ids, in order, as little-endian u32.
    pub sha256: String,
    /// Of each document's number of ids, likewise.
    pub lengths_sha256: String,
    /// How many documents decode back to themselves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round_trips: Option<usize>,
    /// By each value of the column `by`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub slices: BTreeMap<String, Slice>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Slice {
    pub documents: usize,
    pub bytes: u64,
    pub tokens: u64,
    pub unknown_tokens: u64,
}

impl Tokenization {
    /// Checks that a worker's files fit the corpus and each other, and moves them into the blobs.
    pub fn digest(
        corpus: &Corpus,
        slicing: &Slicing,
        raw: &RawTokenization,
        blobs: &Blobs,
    ) -> Result<Self> {
        let Corpus { documents, bytes, skipped, .. } = *corpus;
        let lengths = fs::read(&raw.lengths)
            .with_context(|| format!("cannot read {}", raw.lengths.display()))?;
        if lengths.len() != 4 * documents {
            bail!(
                "the worker gave ids for {} documents, not {documents}\n\
                 help: return one list of ids per document",
                lengths.len() / 4
            );
        }
        let tokens: u64 = words(&lengths).map(u64::from).sum();
        let ids =
            fs::metadata(&raw.ids).with_context(|| format!("cannot read {}", raw.ids.display()))?;
        if tokens == 0 || ids.len() != 4 * tokens {
            let count = ids.len() / 4;
            bail!("the worker gave {count} ids, and its documents' lengths add up to {tokens}");
        }
        let unknown_tokens = raw.unknown_id.map(|id| count_id(&raw.ids, id)).transpose()?;
        let sha256 = blobs.put_file(&raw.ids)?;
        let lengths_sha256 = blobs.put(&lengths)?;
        let (round_trips, slices) = (raw.round_trips, slices(slicing, &lengths, raw)?);
        Ok(Self {
            documents,
            bytes,
            tokens,
            skipped,
            unknown_tokens,
            sha256,
            lengths_sha256,
            round_trips,
            slices,
        })
    }

    /// Whether every document has the same ids, although their texts differ.
    pub fn is_constant(&self, corpus: &Corpus, blobs: &Blobs) -> Result<bool> {
        // The lengths nearly always settle it, and are far smaller than the ids.
        if self.documents < 2 || !words(&blobs.get(&self.lengths_sha256)?).all_equal() {
            return Ok(false);
        }
        let ids = blobs.get(&self.sha256)?;
        if !ids.chunks(ids.len() / self.documents).all_equal() {
            return Ok(false);
        }
        let text = fs::read(&corpus.text)?;
        Ok(!text.chunks(text.len() / self.documents).all_equal())
    }

    /// The share of the tokens that are unknown.
    pub fn unknown_share(&self) -> Option<f64> {
        Some(self.unknown_tokens? as f64 / self.tokens as f64)
    }
}

fn slices(
    slicing: &Slicing,
    lengths: &[u8],
    raw: &RawTokenization,
) -> Result<BTreeMap<String, Slice>> {
    let mut slices = vec![Slice::default(); slicing.names.len()];
    let mut file = BufReader::new(File::open(&raw.ids)?);
    let mut ids = Vec::new();
    for (&(slice, bytes), length) in slicing.documents.iter().zip(words(lengths)) {
        ids.resize(4 * length as usize, 0);
        file.read_exact(&mut ids)?;
        let own = &mut slices[slice];
        own.documents += 1;
        own.bytes += bytes as u64;
        own.tokens += u64::from(length);
        own.unknown_tokens += words(&ids).filter(|&id| Some(id) == raw.unknown_id).count() as u64;
    }
    Ok(slicing.names.iter().cloned().zip(slices).collect())
}

/// Counts one id in a file that may be too large to hold.
fn count_id(path: &Path, id: u32) -> Result<u64> {
    let file = File::open(path)?;
    let mut count = 0;
    let mut block = Vec::new();
    while (&file).take(1 << 20).read_to_end(&mut block)? > 0 {
        count += words(&block).filter(|&own| own == id).count() as u64;
        block.clear();
    }
    Ok(count)
}

/// Reads a file's content as u32.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}
