//! Whether load changes a server's answers. Start at [`Rechecks`].
//!
//! Timed requests are asked again after the load, since asking before would leave them in the
//! server's cache. The prompts from before the load are asked again too, so a server that has
//! stayed broken cannot agree with itself.

use itertools::Itertools;

use super::compare::{describe_gap, describe_parting};
use super::fork::gap_to_plain_text;
use super::reply::WIDEST_GAP;
use super::transcript::Transcript;

/// So many timed requests are picked evenly from the whole load, and so many more for their looks.
const SPREAD: usize = 6;
const SUSPECTS: usize = 2;

/// One timed answer.
pub struct UnderLoad {
    pub number: usize,
    /// Its text, and any calls of tools.
    pub text: String,
    pub is_greedy: bool,
}

/// Those that are asked again. A broken server most often repeats itself, or says little.
pub fn pick(answers: &[UnderLoad]) -> Vec<&UnderLoad> {
    let in_order = answers.iter().sorted_by_key(|own| own.number).collect_vec();
    let spread = in_order.iter().rev().step_by(answers.len().div_ceil(SPREAD).max(1)).copied();
    let suspects = answers.iter().k_smallest_by_key(SUSPECTS, |own| variety(&own.text));
    spread.chain(suspects).unique_by(|own| own.number).collect()
}

fn variety(text: &str) -> usize {
    text.chars().unique().count()
}

#[derive(Default)]
pub struct Rechecks {
    pub count: usize,
    pub differed: usize,
    /// How each differed that no log-probability could judge.
    unjudged: Vec<String>,
    /// How many of those differed from their first word on.
    unrelated: usize,
    /// How the first of the answers from before the load has changed, if they all have.
    lasting_change: Option<String>,
}

impl Rechecks {
    /// Starts those of the timed requests, after those of the prompts from before the load.
    pub fn after(earlier: &Self) -> Self {
        // They are too few to count near ties in, so each must have changed from its first word on.
        if earlier.unrelated < earlier.count {
            return Self::default();
        }
        Self { lasting_change: earlier.unjudged.first().cloned(), ..Self::default() }
    }

    /// Fails with how the `other` text is not the answer `alone`, if no near tie explains that.
    pub fn add(&mut self, alone: &Transcript, other: &str, is_greedy: bool) -> Result<(), String> {
        let text = alone.text_and_calls();
        let parting = describe_parting(&text, other);
        let is_one_mark = |text: &str| text.chars().count() >= 4 && variety(text) == 1;
        if is_one_mark(other) && !is_one_mark(&text) {
            return Err(format!("{parting}, which only repeats one character"));
        }
        if !is_greedy {
            return Ok(());
        }
        self.count += 1;
        if text == other {
            return Ok(());
        }
        self.differed += 1;
        let has_steps = !alone.steps.is_empty() && alone.tool_calls.is_empty();
        match gap_to_plain_text(alone, other) {
            _ if !has_steps => {
                self.unjudged.push(parting);
                let [own, other] = [&text, other].map(|text| text.split_whitespace().next());
                self.unrelated += usize::from(own != other);
            }
            Some(gap) if gap > WIDEST_GAP / 2.0 => {
                return Err(format!("{parting}, by {}", describe_gap(gap)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Rounding turns some answers, but not most of them, and seldom at their first word.
    pub fn doubt(&self) -> Option<String> {
        if let Some(first) = &self.lasting_change {
            return Some(format!(
                "once it had been under load, it gave other answers than before, \
                 and it gives no log-probabilities to show a near tie: {first}"
            ));
        }
        let (differed, count) = (self.unjudged.len(), self.count);
        let first = self.unjudged.first().filter(|_| 2 * differed > count || self.unrelated > 1)?;
        Some(format!(
            "{differed} of {count} answers under load were not the same requests' answers alone, \
             and the server gives no log-probabilities to show a near tie: {first}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_gives_only_text_and_stays_broken_is_in_doubt() {
        let before = Transcript { text: "the cat sat".into(), ..Transcript::default() };
        for (after, is_in_doubt) in
            [("zq xv kk", true), ("the cat lay", false), ("the cat sat", false)]
        {
            let mut earlier = Rechecks::default();
            earlier.add(&before, after, true).unwrap();

            assert_eq!(Rechecks::after(&earlier).doubt().is_some(), is_in_doubt, "{after}");
        }
    }
}
