//! Whether two tokenizers gave the same ids for a corpus, and where they first part.

use itertools::Itertools;

use super::output::{Tokenization, words};
use crate::report::Finding;
use crate::value::Blobs;

pub fn compare(reference: &Tokenization, candidate: &Tokenization, blobs: &Blobs) -> Finding {
    let has_same_corpus =
        reference.documents == candidate.documents && reference.bytes == candidate.bytes;
    let has_same_ids = reference.tokens == candidate.tokens
        && reference.sha256 == candidate.sha256
        && reference.lengths_sha256 == candidate.lengths_sha256;
    let finding = if !has_same_corpus {
        Finding::fail(format!("expected {}, got {}", size(reference), size(candidate)))
    } else if has_same_ids {
        let Tokenization { tokens, documents, .. } = candidate;
        Finding::pass(format!("the same {tokens} ids in {documents} documents"))
    } else if let Some(finding) = first_difference(reference, candidate, blobs) {
        finding
    } else {
        // A golden keeps only the hashes, so it cannot say where.
        Finding::fail(format!(
            "the ids differ: expected {} tokens, got {}",
            reference.tokens, candidate.tokens
        ))
    };
    finding.values(reference.sha256.as_str(), candidate.sha256.as_str())
}

fn size(output: &Tokenization) -> String {
    format!("{} documents of {} bytes", output.documents, output.bytes)
}

fn first_difference(
    reference: &Tokenization,
    candidate: &Tokenization,
    blobs: &Blobs,
) -> Option<Finding> {
    let documents = candidate.documents;
    let reference = Ids::read(reference, blobs)?;
    let candidate = Ids::read(candidate, blobs)?;
    let pairs = reference.documents().zip(candidate.documents()).enumerate();
    let mut differing = pairs.filter(|(_, (reference, candidate))| reference != candidate);
    let (index, (reference, candidate)) = differing.next()?;
    let at = words(reference).zip(words(candidate)).take_while(|(one, other)| one == other).count();
    let [reference, candidate] =
        [reference, candidate].map(|ids| words(ids).skip(at).take(6).collect_vec());
    let message = format!(
        "{} of {documents} documents differ; the first is document {index} (counting from 0), \
         from token {at}: expected {reference:?}, got {candidate:?}",
        1 + differing.count(),
    );
    Some(Finding::fail(message).detail("document", index).detail("token", at))
}

/// An output's two files.
struct Ids {
    ids: Vec<u8>,
    lengths: Vec<u8>,
}

impl Ids {
    fn read(output: &Tokenization, blobs: &Blobs) -> Option<Self> {
        let ids = blobs.get(&output.sha256).ok()?;
        let lengths = blobs.get(&output.lengths_sha256).ok()?;
        Some(Self { ids, lengths })
    }

    fn documents(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.ids[..];
        words(&self.lengths).map_while(move |length| rest.split_off(..4 * length as usize))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn equal_ids_of_another_corpus_fail() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(folder.path().into()).unwrap();
        let output = |documents: usize, bytes: u64| -> Tokenization {
            let fields = json!({
                "documents": documents, "bytes": bytes, "tokens": 1, "skipped": 0,
                "sha256": "", "lengths_sha256": "",
            });
            serde_json::from_value(fields).unwrap()
        };

        assert!(compare(&output(2, 9), &output(2, 9), &blobs).passed());
        assert!(!compare(&output(2, 9), &output(3, 9), &blobs).passed());
        compare(&output(2, 9), &output(2, 8), &blobs)
            .assert_is(false, "expected 2 documents of 9 bytes, got 2 documents of 8 bytes");
    }
}
