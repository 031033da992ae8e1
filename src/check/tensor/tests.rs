//! The rules on both sides of each bound, and their messages. The figures are worked by hand.

use super::{Allowance, Comparison, Side, TensorRule};
use crate::value::{Dtype, Quantization, Tensor};

const INFINITY: f64 = f64::INFINITY;

fn compare(shape: &[usize], reference: &[f64], candidate: &[f64], rule: TensorRule) -> Comparison {
    let side = |values: &[f64]| Side {
        tensor: Tensor::from_values(Dtype::Float64, shape.into(), values.iter().copied()).unwrap(),
        quantization: None,
    };
    super::compare(&side(reference), &side(candidate), rule)
}

fn elements(atol: f64, rtol: f64) -> TensorRule {
    TensorRule { elements: Some(Allowance { atol, rtol }), cosine: None, top_k: None }
}

fn cosine(least: f64) -> TensorRule {
    TensorRule { elements: None, cosine: Some(least), top_k: None }
}

fn top(k: usize) -> TensorRule {
    TensorRule { elements: None, cosine: None, top_k: Some(k) }
}

#[test]
fn elements_name_the_first_worst_the_others_and_the_tolerance_that_would_pass() {
    let off = compare(&[2, 2], &[1.0, 8.0, 2.0, 2.0], &[3.0, 12.0, 5.0, 5.0], elements(0.5, 0.25));
    off.finding.assert_is(
        false,
        "4 of 4 elements are outside atol 0.5 and rtol 0.25; the worst is at [1, 0]: \
         expected 2, got 5; atol = 2.502 would pass. Also at [0, 0]: expected 1, got 3; \
         at [0, 1]: expected 8, got 12; at [1, 1]: expected 2, got 5",
    );
    assert_eq!((off.distance, off.fatal), (2.5, false));

    let within = compare(&[2], &[8.0, 0.0], &[10.5, 0.0], elements(0.5, 0.25));
    within.finding.assert_is(
        true,
        "2 elements within atol 0.5 and rtol 0.25; the greatest difference is 2.5",
    );
    assert_eq!(within.distance, 2.5);
    for (count, listed, cut) in [(11, 11, false), (12, 11, true)] {
        let message = compare(&[count], &vec![0.0; count], &vec![1.0; count], elements(0.0, 0.0))
            .finding
            .message;
        assert_eq!((message.matches("at [").count(), message.ends_with('…')), (listed, cut));
    }
}

#[test]
fn nan_on_either_side_is_counted_and_no_pass_rate_excuses_it() {
    let found = compare(
        &[4],
        &[1.0, f64::NAN, 1.0, 1.0],
        &[1.0, 1.0, f64::NAN, f64::NAN],
        elements(9.0, 0.0),
    );

    found
        .finding
        .assert_is(false, "NaN in 3 of 4 elements; the first is at [1]: expected NaN, got 1");
    assert!(found.fatal && Comparison::joined(Vec::new()).fatal);
}

#[test]
fn a_quantised_side_is_its_real_values_beside_plain_integers() {
    let side = |stored: u8, quantization| Side {
        tensor: Tensor::new(Dtype::Uint8, vec![1], vec![stored]).unwrap(),
        quantization,
    };
    let halves = Some(Quantization { scale: 0.5, zero_point: 0 });

    assert!(super::compare(&side(2, None), &side(4, halves), elements(0.0, 0.0)).finding.passed());
}

#[test]
fn cosine_names_the_first_worst_row_and_the_furthest_scale() {
    let reference = [3.0, 4.0, 5.0, 0.0, 5.0, 0.0, 6.0, 8.0];
    let candidate = [6.0, 8.0, 1.5, 2.0, 3.0, 4.0, 8.0, 6.0];
    let found = compare(&[4, 2, 1], &reference, &candidate, cosine(0.97));
    found.finding.assert_is(
        false,
        "3 of 4 rows are below cosine 0.97; the worst is row [1], and cosine = 0.6 would \
         pass; the ratio of magnitudes reaches 2, which cosine ignores",
    );
    assert_eq!(found.distance, 0.4);

    let on_the_bound = compare(&[3], &[5.0, 0.0, INFINITY], &[3.0, 4.0, INFINITY], cosine(0.6));
    on_the_bound.finding.assert_is(
        true,
        "cosine at least 0.6 in 1 row, and 0.6 is asked; the ratio of magnitudes reaches 1",
    );
    for (reference, candidate, why) in [
        ([0.0, 0.0], [1.0, 1.0], "the expected row is all zeros"),
        ([1.0, 1.0], [0.0, 0.0], "the actual row is all zeros"),
        ([1.0, 1.0], [1.0, INFINITY], "it has an infinity at [1]: expected 1, got Infinity"),
    ] {
        let finding = compare(&[2], &reference, &candidate, cosine(0.1)).finding;
        finding.assert_is(false, &format!("row [0] has no cosine: {why}"));
    }
}

#[test]
fn top_k_counts_the_rows_that_differ() {
    let reference = [3.0, 2.0, 1.0, 1.0, 2.0, 3.0, 1.0, 3.0, 2.0, 1.0, 2.0, 3.0];
    let found = compare(&[4, 3], &reference, &[3.0, 2.0, 1.0].repeat(4), top(1));
    found
        .finding
        .assert_is(false, "3 of 4 rows differ in their top 1; in row [1], expected [2], got [0]");
    assert_eq!(found.distance, 0.75);
    for (shape, message) in
        [([4, 3], "the same top 1 in each of 4 rows"), ([1, 12], "the same top 1")]
    {
        assert_eq!(compare(&shape, &reference, &reference, top(1)).finding.message, message);
    }

    for (reference, candidate) in [([2.0, 1.0], [1.0, 1.0]), ([1.0, 1.0], [2.0, 1.0])] {
        assert!(
            compare(&[2], &reference, &candidate, top(1))
                .finding
                .message
                .ends_with("but one side's scores are all equal")
        );
    }
}

#[test]
fn identical_tensors_pass_every_rule_although_a_row_is_all_zeros() {
    let values = [0.0, 0.0, 0.0, 1.0, 2.0, 3.0];
    for rule in [elements(0.0, 0.0), cosine(1.0), top(1)] {
        assert!(compare(&[2, 3], &values, &values, rule).finding.passed(), "{rule:?}");
    }
}
