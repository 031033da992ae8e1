//! Whether two speech tokenizers agree, position by position.

use itertools::Itertools;

use super::{Tokens, Variant};
use crate::report::Finding;
use crate::text::short;

/// The miss rate must be below `allowed`, or 0.
pub fn compare(reference: &Tokens, candidate: &Tokens, allowed: f64) -> Finding {
    let lengths = [reference.tokens.len(), candidate.tokens.len()];
    let shared = lengths[0].min(lengths[1]);
    let misses = (0..shared).filter(|&at| reference.tokens[at] != candidate.tokens[at]);
    let misses = misses.collect_vec();
    let rate = misses.len() as f64 / shared.max(1) as f64;
    let is_close = misses.is_empty() || rate < allowed;
    let lengths_fit = lengths_fit(reference, candidate);

    let mut message = format!("miss rate {} % ({} of {shared})", short(100.0 * rate), misses.len());
    if !is_close && allowed > 0.0 {
        message += &format!(", and it must be below {} %", short(100.0 * allowed));
    } else if !is_close {
        message += ", and it must be 0";
    }
    if let Some(&at) = misses.first() {
        message += &format!(
            "; first at token {at}: expected {}, got {}",
            reference.tokens[at], candidate.tokens[at]
        );
    }
    message += &format!("; lengths {} and {}", lengths[0], lengths[1]);
    if shared == 0 {
        message += ", so there was nothing to compare";
    } else if !lengths_fit {
        message += ", which their `tail` settings do not explain";
    } else if lengths[0] != lengths[1] {
        message += ", as their `tail` settings explain";
    }
    Finding::judged(shared > 0 && is_close && lengths_fit, message)
        .values(allowed, rate)
        .detail("lengths", lengths)
        .detail("first_difference", misses.first().copied())
}

/// Whether both have as many tokens, or else each as many as its `tail` keeps of one recording.
fn lengths_fit(reference: &Tokens, candidate: &Tokens) -> bool {
    let are_equal = reference.tokens.len() == candidate.tokens.len()
        && reference.kept_frames == candidate.kept_frames;
    let follow_tails = Variant::ALL.iter().any(|variant| {
        let sides = [reference, candidate];
        sides.iter().all(|side| variant.tokens_for(side.kept_frames) == side.tokens.len())
    });
    are_equal || (reference.frames == candidate.frames && follow_tails)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Task;
    use crate::task::speech::SpeechTokens;
    use crate::value::Blobs;

    #[test]
    fn a_miss_rate_must_be_below_its_bound_and_lengths_need_a_reason() {
        let side = |tokens: &[u32], frames, kept_frames| Tokens {
            tokens: tokens.into(),
            frames,
            kept_frames,
        };
        let whole = side(&[1, 2, 3, 4], 16, 16);
        let missed = "miss rate 50 % (2 of 4)";
        let first = "first at token 1: expected 2, got 9; lengths 4 and 4";
        let cases = [
            (side(&[1, 9, 9, 4], 16, 16), 0.51, true, format!("{missed}; {first}")),
            (
                side(&[1, 9, 9, 4], 16, 16),
                0.5,
                false,
                format!("{missed}, and it must be below 50 %; {first}"),
            ),
            (
                side(&[1, 9, 9, 4], 16, 16),
                0.0,
                false,
                format!("{missed}, and it must be 0; {first}"),
            ),
            (whole.clone(), 0.0, true, "miss rate 0 % (0 of 4); lengths 4 and 4".into()),
            (
                side(&[1, 2], 16, 8),
                0.0,
                true,
                "miss rate 0 % (0 of 2); lengths 4 and 2, as their `tail` settings explain".into(),
            ),
            (
                side(&[], 16, 0),
                1.0,
                false,
                "miss rate 0 % (0 of 0); lengths 4 and 0, so there was nothing to compare".into(),
            ),
        ];
        for (candidate, allowed, passed, message) in cases {
            compare(&whole, &candidate, allowed).assert_is(passed, &message);
        }
        for unexplained in [side(&[1, 2], 16, 16), side(&[1, 2], 8, 8), side(&[1, 2, 3, 4], 16, 8)]
        {
            let finding = compare(&whole, &unexplained, 1.0);
            assert!(!finding.passed() && finding.message.ends_with("do not explain"));
        }
        assert!(compare(&side(&[1], 99, 99), &side(&[1], 99, 99), 0.0).passed());
    }

    #[test]
    fn a_golden_allows_no_other_token() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(folder.path().into()).unwrap();
        let golden = Tokens { tokens: vec![1; 1000], frames: 2000, kept_frames: 2000 };
        let mut changed = golden.clone();
        changed.tokens[999] = 2;

        assert!(SpeechTokens::same_output(&golden, &golden, &[], &blobs).passed());
        assert!(!SpeechTokens::same_output(&golden, &changed, &[], &blobs).passed());
    }
}
