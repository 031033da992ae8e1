//! Whether two speech tokenizers agree, position by position.

use super::{Finding, short};
use crate::value::{SpeechTokens, Variant};

/// The miss rate must be below `allowed`, or 0.
pub fn compare(expected: &SpeechTokens, actual: &SpeechTokens, allowed: f64) -> Finding {
    let sides = [expected, actual];
    let lengths = sides.map(|side| side.tokens.len());
    let shorter = lengths[0].min(lengths[1]);
    let differing: Vec<usize> =
        (0..shorter).filter(|&at| expected.tokens[at] != actual.tokens[at]).collect();
    let rate = differing.len() as f64 / shorter.max(1) as f64;
    let by_tails = expected.frames == actual.frames
        && Variant::ALL.iter().any(|variant| {
            sides.map(|side| side.kept_frames.div_ceil(variant.frames_per_token())) == lengths
        });
    let explained =
        by_tails || (lengths[0] == lengths[1] && expected.kept_frames == actual.kept_frames);

    let mut message =
        format!("miss rate {} % ({} of {shorter})", short(100.0 * rate), differing.len());
    let close = differing.is_empty() || rate < allowed;
    if !close {
        message += &if allowed > 0.0 {
            format!(", and it must be below {} %", short(100.0 * allowed))
        } else {
            ", and it must be 0".into()
        };
    }
    if let Some(&at) = differing.first() {
        message += &format!(
            "; first at token {at}: expected {}, got {}",
            expected.tokens[at], actual.tokens[at]
        );
    }
    message += &format!("; lengths {} and {}", lengths[0], lengths[1]);
    message += match (shorter, explained) {
        (0, _) => ", so there was nothing to compare",
        (_, false) => ", which their `tail` settings do not explain",
        _ if lengths[0] != lengths[1] => ", as their `tail` settings explain",
        _ => "",
    };
    Finding::judged(shorter > 0 && close && explained, message)
        .values(allowed, rate)
        .detail("lengths", lengths)
        .detail("first_difference", differing.first().copied())
}
