//! The time per token, from the moments at which an answer's chunks came. Start at [`Pace::of`].
//!
//! A chunk may hold one token, several or none. So a time is given only where the server's count
//! shows how many tokens came between two moments.

use itertools::Itertools;

const QUICK_TOKEN_MS: f64 = 1.0;

/// A chunk that may hold tokens.
#[derive(Clone, Copy)]
pub struct Arrival {
    /// Since the request was sent.
    pub ms: f64,
    /// A special token, such as those after an end token that is ignored, has none.
    pub has_text: bool,
    /// How many tokens the server had made by then, if it says so in each chunk.
    pub tokens_so_far: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub enum Pace {
    PerTokenMs(f64),
    InOnePiece,
    Unknown,
}

impl Pace {
    /// `tokens` is the server's count of those that it streamed. The last of them may have come
    /// with the answer's end, and have no chunk of its own.
    pub fn of(arrivals: &[Arrival], tokens: Option<usize>) -> Self {
        let with_text = arrivals.iter().copied().filter(|own| own.has_text).collect_vec();
        let counted = tokens.and_then(|tokens| {
            running_counts(arrivals)
                .or_else(|| one_each(&with_text, tokens))
                .or_else(|| one_each(arrivals, tokens))
        });
        let moments = match &counted {
            Some(counted) => counted.iter().map(|&(ms, _)| ms).collect_vec(),
            None => with_text.iter().map(|own| own.ms).collect(),
        };
        if tokens.unwrap_or(with_text.len()) <= 2 && moments.len() < 2 {
            return Self::Unknown;
        }
        if is_one_burst(&moments) {
            return Self::InOnePiece;
        }
        let Some(counted) = counted else { return Self::Unknown };
        let first = end_of_first_burst(&moments);
        let ((start_ms, before), (end_ms, all)) = (counted[first], counted[counted.len() - 1]);
        match all.checked_sub(before) {
            Some(between @ 1..) => Self::PerTokenMs((end_ms - start_ms) / between as f64),
            _ => Self::Unknown,
        }
    }
}

/// Each moment, with the number of tokens by then.
type Counted = Vec<(f64, usize)>;

fn running_counts(arrivals: &[Arrival]) -> Option<Counted> {
    let counts = arrivals.iter().filter_map(|own| Some((own.ms, own.tokens_so_far?))).collect_vec();
    (counts.len() > 1 && counts[0].1 < counts[counts.len() - 1].1).then_some(counts)
}

/// A character of two tokens comes as one chunk, so a few tokens may be left over.
fn one_each(chunks: &[Arrival], tokens: usize) -> Option<Counted> {
    let left_over = tokens.checked_sub(chunks.len())?;
    let is_one_each = left_over <= 1 + chunks.len() / 25 && left_over < chunks.len();
    is_one_each.then(|| chunks.iter().map(|own| own.ms).zip(1..).collect())
}

/// The chunks that a proxy held back came with the last of them, so the clock starts there.
fn end_of_first_burst(moments: &[f64]) -> usize {
    let mean_gap_to = |index: usize| (moments[index] - moments[0]) / index as f64;
    let mean_gap = mean_gap_to(moments.len() - 1);
    let is_in_burst = |&index: &usize| {
        mean_gap_to(index) < QUICK_TOKEN_MS.min(mean_gap / 4.0)
            && moments[index] - moments[index - 1] < mean_gap
    };
    (1..moments.len()).rfind(is_in_burst).unwrap_or(0)
}

/// No model makes tokens as quickly as a proxy lets go of them, after so long a wait.
fn is_one_burst(moments: &[f64]) -> bool {
    const QUICKEST_TOKEN_MS: f64 = 0.02;
    let [first, .., last] = moments else { return true };
    let gap = (last - first) / (moments.len() - 1) as f64;
    gap < QUICKEST_TOKEN_MS || (gap < QUICK_TOKEN_MS && last - first < first / 20.0)
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    /// Token `index` is made at 50 + 10 × `index` ms.
    fn arrival(index: usize) -> Arrival {
        Arrival { ms: 50.0 + 10.0 * index as f64, has_text: true, tokens_so_far: None }
    }

    #[test]
    fn an_uneven_first_burst_is_left_out_and_a_stall_is_not() {
        let at = |ms: f64| Arrival { ms, ..arrival(0) };
        let burst = (0..15).map(|index| at(if index < 3 { 189.0 } else { 190.0 }));
        let held = burst.chain((15..20).map(arrival)).collect_vec();
        let stalled = (0..20).map(arrival).chain([at(4050.0)]).collect_vec();

        assert_eq!(Pace::of(&held, Some(20)), Pace::PerTokenMs(10.0));
        assert_eq!(Pace::of(&stalled, Some(21)), Pace::PerTokenMs(200.0));
    }

    proptest! {
        #![proptest_config(crate::stats::seeded(300))]

        #[test]
        fn the_time_per_token_is_the_true_one_or_absent(
            tokens in 3..200_usize,
            bundle in 1..40_usize,
            with_text in 1..200_usize,
        ) {
            let sent_with = |index: usize| ((index / bundle + 1) * bundle).min(tokens) - 1;
            let ends = (0..tokens).map(sent_with).dedup();
            let bundled = ends.clone().map(arrival).collect_vec();
            let running = ends.map(|end| Arrival { tokens_so_far: Some(end + 1), ..arrival(end) });
            let buffered = (0..tokens).map(sent_with).map(arrival).collect_vec();
            let special = (0..tokens).map(|at| Arrival { has_text: at < with_text, ..arrival(at) });
            let is_streamed = bundle < tokens;

            for (arrivals, is_known) in [
                (bundled, bundle == 1),
                (running.collect(), is_streamed),
                (buffered, 2 * bundle <= tokens),
                (special.collect(), true),
            ] {
                match Pace::of(&arrivals, Some(tokens)) {
                    Pace::PerTokenMs(ms) => assert!((ms - 10.0).abs() <= 0.5, "{ms}"),
                    absent => assert!(!is_known, "{absent:?}"),
                }
            }
        }
    }
}
