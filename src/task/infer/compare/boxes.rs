//! Whether two lists of objects agree, in any order. Start at [`BoxRule`].

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::check::tensor::Comparison;
use crate::report::Finding;
use crate::task::infer::output::detection::boxes::{Detection, iou};
use crate::text::{number, short};

const USUAL_IOU: f64 = 0.75;
const USUAL_MIN_SCORE: f64 = 0.3;
const USUAL_SCORE_DIFF: f64 = 0.2;

/// A box this little above `min_score` needs no partner, since the other side's may be just below.
const MARGIN: f64 = 0.05;

#[derive(Deserialize, JsonSchema)]
pub struct BoxKeys {
    /// for a detector: the least overlap of two boxes that match; by default 0.75
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    iou: Option<f64>,
    /// for a detector: boxes with lower scores need no match; by default 0.3
    #[schemars(range(min = 0))]
    min_score: Option<f64>,
    /// for a detector: how far apart the scores of two boxes that match may be; by default 0.2
    #[schemars(range(min = 0))]
    score_diff: Option<f64>,
}

impl BoxKeys {
    pub fn is_empty(&self) -> bool {
        self.iou.or(self.min_score).or(self.score_diff).is_none()
    }
}

pub struct BoxRule {
    iou: f64,
    score_diff: f64,
    /// Every box with at least this score needs a partner.
    confident: f64,
}

impl BoxRule {
    /// The rule for outputs whose best box has `best_score`. It fails if it would compare no box.
    pub fn new(keys: &[&BoxKeys], best_score: f64) -> Result<Self, String> {
        let confident = match keys.iter().find_map(|keys| keys.min_score) {
            Some(min_score) if best_score < min_score => {
                return Err(format!(
                    "no box reaches `min_score`, so there was nothing to compare; the best has {}",
                    short(best_score)
                ));
            }
            Some(min_score) => (min_score + MARGIN).min(best_score),
            // Where the model is sure of nothing, its better guesses are compared.
            None if best_score < USUAL_MIN_SCORE + MARGIN => best_score / 2.0,
            None => USUAL_MIN_SCORE + MARGIN,
        };
        Ok(Self {
            iou: keys.iter().find_map(|keys| keys.iou).unwrap_or(USUAL_IOU),
            score_diff: keys.iter().find_map(|keys| keys.score_diff).unwrap_or(USUAL_SCORE_DIFF),
            confident,
        })
    }

    pub fn compare(&self, references: &[Detection], candidates: &[Detection]) -> Comparison {
        let numbers = references.iter().chain(candidates);
        let mut numbers = numbers.flat_map(|one| one.corners().into_iter().chain([one.score.0]));
        if numbers.any(f64::is_nan) {
            return Comparison::fatal(Finding::fail("a box or its score is NaN"));
        }
        // If each side's confident boxes can all be matched, then one matching serves both.
        let lost = self.unmatched(references, candidates);
        let added = self.unmatched(candidates, references);
        let confident = references.iter().filter(|one| one.score.0 >= self.confident).count();
        let mut faults =
            lost.iter().map(|one| self.describe("reference", one, candidates)).collect_vec();
        faults.extend(added.iter().map(|one| self.describe("candidate", one, references)));
        let mut message = format!(
            "{} of {confident} boxes with a score of {} or more match at IoU {}",
            confident - lost.len(),
            short(self.confident),
            self.iou
        );
        if !added.is_empty() {
            message += &format!(", and the candidate has {} more", added.len());
        }
        message.extend(faults.iter().take(2).map(|fault| format!("; {fault}")));
        let finding = Finding::judged(faults.is_empty(), message);
        // Among items that agree, the one with most boxes says most.
        let distance = lost.iter().chain(&added).map(|one| one.score.0).sum::<f64>();
        let distance = if faults.is_empty() { confident as f64 } else { distance };
        Comparison::new(finding.values(confident, confident - lost.len()), distance)
    }

    fn matches(&self, one: &Detection, other: &Detection) -> bool {
        one.index == other.index
            && (one.score.0 - other.score.0).abs() <= self.score_diff
            && iou(one.corners(), other.corners()) >= self.iou
    }

    /// The confident boxes of `own` that are left when as many as possible have their own partner.
    fn unmatched<'a>(&self, own: &'a [Detection], others: &[Detection]) -> Vec<&'a Detection> {
        let confident = own.iter().filter(|one| one.score.0 >= self.confident).collect_vec();
        let choices = confident
            .iter()
            .map(|one| others.iter().positions(|other| self.matches(one, other)).collect_vec());
        let choices = choices.collect_vec();
        let mut owners = vec![None; others.len()];
        let left = (0..confident.len())
            .filter(|&at| !find_partner(at, &choices, &mut owners, &mut vec![false; others.len()]));
        left.map(|at| confident[at]).collect()
    }

    fn describe(&self, side: &str, one: &Detection, others: &[Detection]) -> String {
        let corners = one.corners().map(number).join(", ");
        let own =
            format!("the {side}'s {} ({}) at [{corners}]", one.class_name(), number(one.score.0));
        let overlaps = others.iter().map(|other| (iou(one.corners(), other.corners()), other));
        match overlaps
            .max_by(|one, other| one.0.total_cmp(&other.0))
            .filter(|nearest| nearest.0 > 0.0)
        {
            None => format!("{own} has no box near it"),
            Some((overlap, other)) => format!(
                "{own} has no match: the nearest is {} ({}), at IoU {}",
                other.class_name(),
                number(other.score.0),
                number(overlap)
            ),
        }
    }
}

/// Gives a box one of its choices, and moves that one's owner on to another if need be. This is
/// Kuhn's algorithm for a largest matching.
fn find_partner(
    at: usize,
    choices: &[Vec<usize>],
    owners: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    let free = choices[at].iter().filter(|&&choice| owners[choice].is_none()).copied().next();
    for choice in free.into_iter().chain(choices[at].iter().copied()) {
        if std::mem::replace(&mut tried[choice], true) {
            continue;
        }
        if owners[choice].is_none_or(|owner| find_partner(owner, choices, owners, tried)) {
            owners[choice] = Some(at);
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Real;

    /// A box of this class and score, 100 wide and 1 high, whose left edge is at `left`.
    fn at(index: usize, score: f64, left: f64) -> Detection {
        let corners = [left, 0.0, left + 100.0, 1.0].map(Real);
        Detection { label: None, index, score: Real(score), corners }
    }

    #[test]
    fn each_confident_box_needs_a_partner_of_its_own_and_of_its_class_score_and_place() {
        let one = at(0, 0.9, 0.0);
        for (references, candidates, passes, words) in [
            (vec![one.clone()], vec![at(0, 0.8, 10.0), at(1, 0.3, 500.0)], true, "1 of 1 boxes"),
            (vec![one.clone()], vec![at(1, 0.9, 0.0)], false, "the nearest is class 1"),
            (vec![one.clone()], vec![at(0, 0.6, 0.0)], false, "the candidate has 1 more"),
            (vec![one.clone()], vec![at(0, 0.9, 20.0)], false, "at IoU 0.667"),
            (vec![one.clone()], vec![at(0, 0.9, 100.0)], false, "no box near it"),
            (vec![one.clone(); 2], vec![one.clone()], false, "1 of 2 boxes"),
            // The first must give up the partner that the second needs.
            (
                vec![at(0, 0.9, 10.0), one.clone()],
                vec![one.clone(), at(0, 0.9, 20.0)],
                true,
                "2 of 2",
            ),
        ] {
            let finding = BoxRule::new(&[], 0.9).unwrap().compare(&references, &candidates).finding;

            assert_eq!(finding.passed(), passes, "{}", finding.message);
            assert!(finding.message.contains(words), "{}", finding.message);
        }
    }
}
