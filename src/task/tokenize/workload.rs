//! The worker's side of `tokenize`: a corpus cut into chunks, which the cell's threads take in turn.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde_json::Value;

use super::corpus::Corpus;
use super::output::RawTokenization;
use crate::task::{Engine, Work, Workload};
use crate::value::{Payload, Setup};

/// Small enough that threads end together, and large enough that taking one costs nothing.
const CHUNK_BYTES: usize = 32 << 10;

/// What a backend provides for `tokenize`.
pub trait Tokenizer: Sync {
    /// Empties every cache of words, so that the next call meets the corpus anew. Not timed.
    fn forget(&mut self) -> Result<()>;

    /// Appends a document's ids, with special tokens as plain text and nothing added, cut or
    /// padded. No two callers have the same `thread` at once.
    fn encode(&self, thread: usize, document: &str, ids: &mut Vec<u32>) -> Result<()>;

    /// The text of some ids, with any special tokens.
    fn decode(&self, ids: &[u32]) -> Result<String>;

    /// The id that stands for text which the vocabulary lacks, if there is one.
    fn unknown_id(&self) -> Option<u32> {
        None
    }
}

/// Makes a tokenizer ready for `runner worker`.
pub fn engine(tokenizer: impl Tokenizer + 'static) -> Box<dyn Engine> {
    Box::new(Box::new(tokenizer) as Box<dyn Tokenizer>)
}

impl Engine for Box<dyn Tokenizer> {
    fn into_work(self: Box<Self>, data: &Payload, setup: &Setup) -> Result<Work> {
        Ok(Work::Calls(Box::new(TokenizeWorkload::new(*self, &data.parse()?, setup.threads)?)))
    }
}

struct TokenizeWorkload {
    tokenizer: Box<dyn Tokenizer>,
    pool: ThreadPool,
    text: String,
    /// Where each document starts, and lastly where the text ends.
    starts: Vec<usize>,
    /// Runs of documents. A long one comes early, so that no thread is left with it at the end.
    chunks: Vec<Range<usize>>,
    encoded: Vec<Encoded>,
}

struct Encoded {
    first_document: usize,
    ids: Vec<u32>,
    lengths: Vec<u32>,
}

impl TokenizeWorkload {
    fn new(tokenizer: Box<dyn Tokenizer>, corpus: &Corpus, threads: usize) -> Result<Self> {
        let text = fs::read_to_string(&corpus.text).context("cannot read the corpus")?;
        let ends = fs::read(&corpus.ends).context("cannot read the corpus")?;
        let starts: Vec<usize> = [0]
            .into_iter()
            .chain(ends.as_chunks().0.iter().map(|&end| u64::from_le_bytes(end) as usize))
            .collect();
        let size = CHUNK_BYTES.min(text.len() / (8 * threads)).max(1);
        let mut chunks = Vec::new();
        let mut first = 0;
        for end in 1..starts.len() {
            if starts[end] - starts[first] >= size || end + 1 == starts.len() {
                chunks.push(first..end);
                first = end;
            }
        }
        chunks.sort_by_key(|chunk| {
            std::cmp::Reverse((starts[chunk.end] - starts[chunk.start]) / (2 * size))
        });
        // The caller is one of the pool, so that the process has exactly the cell's threads.
        let pool = ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build()?;
        Ok(Self { tokenizer, pool, text, starts, chunks, encoded: Vec::new() })
    }

    /// How many documents decode back to themselves.
    fn round_trips(&self) -> usize {
        let of_chunk = |Encoded { first_document, ids, lengths }: &Encoded| {
            let mut rest = &ids[..];
            let same = (*first_document..).zip(lengths).filter(|&(index, &length)| {
                let own = rest.split_off(..length as usize).unwrap_or_default();
                let decoded = catch_unwind(AssertUnwindSafe(|| self.tokenizer.decode(own)));
                matches!(decoded, Ok(Ok(text)) if text == self.text[self.starts[index]..self.starts[index + 1]])
            });
            same.count()
        };
        self.pool.install(|| self.encoded.par_iter().map(of_chunk).sum())
    }

    /// Takes the `next` chunk until none is left, or `span` has passed.
    fn encode_chunks(
        &self,
        thread: usize,
        next: &AtomicUsize,
        span: Duration,
    ) -> Result<Vec<Encoded>> {
        let start = Instant::now();
        let mut done = Vec::new();
        let mut ids = Vec::new();
        while let Some(chunk) = self.chunks.get(next.fetch_add(1, Relaxed)) {
            let mut lengths = Vec::with_capacity(chunk.len());
            ids.clear();
            for index in chunk.clone() {
                let before = ids.len();
                self.encode_document(thread, index, &mut ids)?;
                lengths.push((ids.len() - before) as u32);
            }
            // A copy has no spare capacity, so the ids take four bytes each and no more.
            done.push(Encoded { first_document: chunk.start, ids: ids.clone(), lengths });
            if start.elapsed() >= span {
                break;
            }
        }
        Ok(done)
    }

    fn encode_document(&self, thread: usize, index: usize, ids: &mut Vec<u32>) -> Result<()> {
        let document = &self.text[self.starts[index]..self.starts[index + 1]];
        let outcome =
            catch_unwind(AssertUnwindSafe(|| self.tokenizer.encode(thread, document, ids)));
        outcome.unwrap_or_else(|_| Err(anyhow!("the tokenizer panicked"))).with_context(|| {
            format!(
                "cannot encode document {index} (counting from 0), of {} bytes, which starts {:?}",
                document.len(),
                &document[..document.floor_char_boundary(40)]
            )
        })
    }
}

impl Workload for TokenizeWorkload {
    fn reset(&mut self, _: usize) -> Result<()> {
        self.encoded.clear();
        self.tokenizer.forget()
    }

    fn call(&mut self) -> Result<()> {
        self.call_for(Duration::MAX).map(|_| ())
    }

    fn call_for(&mut self, span: Duration) -> Result<f64> {
        // At each pause, several threads would wait for the last of them.
        let span = if self.pool.current_num_threads() == 1 { span } else { Duration::MAX };
        let next = AtomicUsize::new(self.encoded.len());
        for share in self.pool.broadcast(|thread| self.encode_chunks(thread.index(), &next, span)) {
            self.encoded.extend(share?);
        }
        let left = self.chunks.len() - self.encoded.len();
        Ok(1.0 - left as f64 / self.chunks.len().max(1) as f64)
    }

    fn output(&mut self, folder: &Path) -> Result<Value> {
        let mut output = self.keep_output(folder)?;
        output["round_trips"] = serde_json::to_value(self.round_trips())?;
        Ok(output)
    }

    fn complete_output(&self, mut kept: Value, last: &Value) -> Result<Value> {
        kept["round_trips"] = last["round_trips"].clone();
        Ok(kept)
    }

    fn keep_output(&mut self, folder: &Path) -> Result<Value> {
        self.encoded.sort_by_key(|chunk| chunk.first_document);
        let raw = RawTokenization {
            ids: folder.join("ids"),
            lengths: folder.join("lengths"),
            unknown_id: self.tokenizer.unknown_id(),
            round_trips: None,
        };
        write_words(&raw.ids, self.encoded.iter().flat_map(|chunk| &chunk.ids))?;
        write_words(&raw.lengths, self.encoded.iter().flat_map(|chunk| &chunk.lengths))?;
        Ok(serde_json::to_value(raw)?)
    }
}

fn write_words<'a>(path: &Path, mut words: impl Iterator<Item = &'a u32>) -> Result<()> {
    let written = File::create(path).map(BufWriter::new).and_then(|mut file| {
        words.try_for_each(|word| file.write_all(&word.to_le_bytes()))?;
        file.flush()
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives, for each document, how many it has met since it last forgot.
    struct Remembering(AtomicUsize);

    impl Tokenizer for Remembering {
        fn forget(&mut self) -> Result<()> {
            self.0.store(0, Relaxed);
            Ok(())
        }

        fn encode(&self, _: usize, _: &str, ids: &mut Vec<u32>) -> Result<()> {
            ids.push(self.0.fetch_add(1, Relaxed) as u32);
            Ok(())
        }

        fn decode(&self, _: &[u32]) -> Result<String> {
            Ok(String::new())
        }
    }

    #[test]
    fn every_call_meets_a_tokenizer_that_has_forgotten_the_corpus() {
        let folder = tempfile::tempdir().unwrap();
        let [text, ends] = ["text", "ends"].map(|name| folder.path().join(name));
        fs::write(&text, "ab")
            .and_then(|()| fs::write(&ends, [1_u64, 2].map(u64::to_le_bytes).concat()))
            .unwrap();
        let corpus = Corpus { text, ends, documents: 2, bytes: 2, skipped: 0 };
        let mut workload =
            TokenizeWorkload::new(Box::new(Remembering(AtomicUsize::new(9))), &corpus, 1).unwrap();

        for call in 0..2 {
            workload.reset(call).and_then(|()| workload.call()).unwrap();
            assert!(workload.encoded.iter().flat_map(|chunk| &chunk.ids).eq(&[0, 1]));
        }
    }
}
