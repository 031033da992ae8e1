//! What a report and a golden keep of the answers to all questions. Start at [`Graded`].

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::report::Finding;
use crate::value::{Doubt, DoubtName};

/// Of each answer's sha256, in hexadecimal.
const DIGITS: usize = 4;
/// With more answers cut off than this share, or unmatched, a figure measures that.
const MANY: f64 = 0.1;
/// A server's batching turns near ties, in less than this share of its answers.
const TURNED_BY_BATCHING: f64 = 0.05;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Graded {
    pub questions: usize,
    /// How many answers the limit on tokens ended. It is null for choices, and where the worker does not say.
    pub cut_off: Option<usize>,
    /// In how many `match` found no answer.
    pub unmatched: Option<usize>,
    /// Four digits of each answer's sha256, in the questions' order.
    pub answers: String,
}

impl Graded {
    pub fn add(&mut self, answer: &str) {
        self.questions += 1;
        self.answers += &files::sha256(answer.as_bytes())[..DIGITS];
    }

    pub fn summarise(&self) -> (String, String) {
        let sha256 = files::sha256(self.answers.as_bytes());
        ("graded answers".into(), format!("{}, sha256 {sha256:.12}", self.questions))
    }

    pub fn is_constant(&self) -> bool {
        self.questions > 1 && self.answers.as_bytes().chunks(DIGITS).all_equal()
    }

    pub fn doubts(&self) -> Vec<Doubt> {
        let all = self.questions;
        let if_many = |count: Option<usize>| count.filter(|&own| own as f64 > MANY * all as f64);
        let mut doubts = Vec::new();
        if let Some(count) = if_many(self.cut_off) {
            doubts.push(DoubtName::CutOff.because(format!(
                "{count} of {all} answers were cut off, so its score measures the limit on tokens; \
                 raise `max_new_tokens`, or set `stop`"
            )));
        }
        if let Some(count) = if_many(self.unmatched) {
            doubts.push(DoubtName::Unmatched.because(format!(
                "nothing matched in {count} of {all} answers, so its score measures their form; \
                 check `match` and `stop`, and show the form with `shots`"
            )));
        }
        doubts
    }
}

/// Extends a finding about the timed questions to all, where the answers must be the same.
pub fn add_to(
    finding: Finding,
    reference: Option<&Graded>,
    candidate: Option<&Graded>,
    is_served: bool,
) -> Finding {
    match compare(reference, candidate, is_served) {
        Some(of_questions) => Finding::joined(vec![finding, of_questions]),
        None => finding,
    }
}

fn compare(
    reference: Option<&Graded>,
    candidate: Option<&Graded>,
    is_served: bool,
) -> Option<Finding> {
    let [expected, actual] = [reference, candidate].map(|own| own.map_or(0, |own| own.questions));
    if expected != actual {
        return Some(Finding::fail(format!("{actual} questions were graded, not {expected}")));
    }
    let [before, after] = [reference?, candidate?].map(|own| own.answers.as_bytes());
    let pairs = before.chunks(DIGITS).zip(after.chunks(DIGITS));
    let changed = expected.saturating_sub(pairs.filter(|(one, other)| one == other).count());
    let message = format!("{changed} of {expected} questions got another answer");
    Some(if changed == 0 {
        Finding::pass(format!("all {expected} questions got the same answer"))
    } else if is_served && changed as f64 <= TURNED_BY_BATCHING * expected as f64 {
        Finding::inconclusive(format!(
            "{message}, as a server's batching can cause\nhelp: hold it by a limit on `accuracy` instead"
        ))
    } else {
        Finding::fail(message)
    })
}
