//! The rule that holds each element against its reference: `atol` and `rtol`.

use itertools::Itertools;

use super::{Allowance, Comparison, Pair};
use crate::report::Finding;
use crate::text::short;
use crate::value::Real;

/// How many differing elements a failure lists, after the worst.
const LISTED: usize = 10;

/// What one pass over the elements finds.
struct Survey {
    /// How many are outside the allowance.
    outside: usize,
    /// The first of those.
    first_outside: Vec<usize>,
    greatest_difference: f64,
    /// The size of the reference's largest finite element.
    greatest_value: f64,
    /// The least `atol` that would pass every element.
    needed_atol: f64,
    /// The element that needs it.
    worst: usize,
}

pub fn compare(pair: &Pair, allowance: Allowance) -> Comparison {
    let survey = survey(pair, allowance);
    let rule = format!("atol {} and rtol {}", short(allowance.atol), short(allowance.rtol));
    let (finding, distance) = if survey.outside == 0 {
        let greatest = survey.greatest_difference;
        let message = format!(
            "{} elements within {rule}; the greatest difference is {}",
            pair.count,
            short(greatest)
        );
        (Finding::pass(message), greatest)
    } else {
        (Finding::fail(describe_failure(pair, &survey, &rule)), survey.needed_atol)
    };
    let finding = pair
        .with_element(finding, survey.worst)
        .detail("elements_off", survey.outside)
        .detail("greatest_difference", Real(survey.greatest_difference));
    Comparison::new(finding, distance)
}

fn survey(pair: &Pair, Allowance { atol, rtol }: Allowance) -> Survey {
    let has_integers = pair.reference.is_plain_integer() || pair.candidate.is_plain_integer();
    let mut survey = Survey {
        outside: 0,
        first_outside: Vec::new(),
        greatest_difference: 0.0,
        greatest_value: pair.reference.greatest_magnitude(),
        needed_atol: f64::NEG_INFINITY,
        worst: 0,
    };
    for index in 0..pair.count {
        let reference = pair.reference.real(index);
        let candidate = pair.candidate.real(index);
        let difference = if has_integers && let Some(exact) = integer_difference(pair, index) {
            exact
        } else if reference == candidate {
            0.0
        } else {
            (candidate - reference).abs()
        };
        let relative = if reference.is_finite() { rtol * reference.abs() } else { 0.0 };
        if difference > atol + relative {
            survey.outside += 1;
            if survey.first_outside.len() <= LISTED {
                survey.first_outside.push(index);
            }
        }
        survey.greatest_difference = survey.greatest_difference.max(difference);
        if difference - relative > survey.needed_atol {
            survey.needed_atol = difference - relative;
            survey.worst = index;
        }
    }
    survey
}

/// Two 64-bit integers can differ although they are the same `f64`.
fn integer_difference(pair: &Pair, index: usize) -> Option<f64> {
    Some(pair.reference.whole(index)?.abs_diff(pair.candidate.whole(index)?) as f64)
}

fn describe_failure(pair: &Pair, survey: &Survey, rule: &str) -> String {
    let mut message = format!(
        "{} of {} elements are outside {rule}; the worst is {}; ",
        survey.outside,
        pair.count,
        pair.describe(survey.worst)
    );
    if !survey.needed_atol.is_finite() {
        message += "no tolerance would pass";
    } else if survey.needed_atol >= survey.greatest_value / 2.0 {
        message += "that is as large as the values, so check the model and its inputs' `layout`";
    } else {
        message += &format!("atol = {} would pass", short(survey.needed_atol * 1.001));
    }
    let others = survey.first_outside.iter().filter(|&&index| index != survey.worst).take(LISTED);
    let others = others.map(|&index| pair.describe(index)).collect_vec();
    if !others.is_empty() {
        message += &format!(". Also {}", others.join("; "));
    }
    if survey.outside > others.len() + 1 {
        message += "; …";
    }
    message
}
