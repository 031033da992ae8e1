//! Whether two tokenizers gave the same ids for a corpus, and where they first part.

use anyhow::Result;

use super::{Finding, Load};
use crate::value::{Tokenization, words};

pub fn compare(expected: (&Tokenization, Load), actual: (&Tokenization, Load)) -> Finding {
    let (wanted, got) = (expected.0, actual.0);
    let finding = if (wanted.documents, wanted.bytes) != (got.documents, got.bytes) {
        let size =
            |side: &Tokenization| format!("{} documents of {} bytes", side.documents, side.bytes);
        Finding::fail(format!("expected {}, got {}", size(wanted), size(got)))
    } else if (&wanted.sha256, &wanted.lengths_sha256, wanted.tokens)
        == (&got.sha256, &got.lengths_sha256, got.tokens)
    {
        Finding::judged(true, format!("the same {} ids in {} documents", got.tokens, got.documents))
    } else {
        // A golden keeps only the hashes, so it cannot say where.
        let unplaced = || {
            Finding::fail(format!(
                "the ids differ: expected {} tokens, got {}",
                wanted.tokens, got.tokens
            ))
        };
        first_difference(expected, actual).ok().flatten().unwrap_or_else(unplaced)
    };
    finding.values(wanted.sha256.as_str(), got.sha256.as_str())
}

fn first_difference(
    expected: (&Tokenization, Load),
    actual: (&Tokenization, Load),
) -> Result<Option<Finding>> {
    let read = |(side, load): (&Tokenization, Load)| {
        anyhow::Ok((load(&side.sha256)?, load(&side.lengths_sha256)?))
    };
    let (wanted, got) = (read(expected)?, read(actual)?);
    let mut differing = documents(&wanted)
        .zip(documents(&got))
        .enumerate()
        .filter(|(_, (wanted, got))| wanted != got);
    let Some((index, (wanted, got))) = differing.next() else { return Ok(None) };
    let at = words(wanted).zip(words(got)).take_while(|(wanted, got)| wanted == got).count();
    let from = |ids| words(ids).skip(at).take(6).collect::<Vec<_>>();
    let message = format!(
        "{} of {} documents differ; the first is document {index} (counting from 0), from token {at}: expected {:?}, got {:?}",
        1 + differing.count(),
        actual.0.documents,
        from(wanted),
        from(got)
    );
    Ok(Some(Finding::fail(message).detail("document", index).detail("token", at)))
}

fn documents((ids, lengths): &(Vec<u8>, Vec<u8>)) -> impl Iterator<Item = &[u8]> {
    let mut rest = &ids[..];
    words(lengths).map_while(move |length| rest.split_off(..4 * length as usize))
}
