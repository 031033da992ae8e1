//! The rules on both sides of each bound, and their messages. Figures are SciPy's, or worked by hand.

use serde_json::json;

use super::speed::{self, Band};
use super::tensor::{self, Comparison, Side};
use super::{Finding, generation, scores, short, speech};
use crate::report::Verdict;
use crate::spec::{TensorRule, Tolerance};
use crate::stats::Estimate;
use crate::value::{
    Dtype, Generation, Inference, Output, Quantization, Real, SpeechTokens, Tensor, TensorDigest,
};

const INFINITY: f64 = f64::INFINITY;

fn compare(shape: &[usize], expected: &[f64], actual: &[f64], rule: TensorRule) -> Comparison {
    let side = |values: &[f64]| Side {
        tensor: Tensor::from_values(Dtype::Float64, shape.into(), values.iter().copied()).unwrap(),
        quantization: None,
    };
    tensor::compare(&side(expected), &side(actual), rule)
}

fn elements(atol: f64, rtol: f64) -> TensorRule {
    TensorRule { elements: Some((atol, rtol)), cosine: None, top_k: None }
}

fn cosine(least: f64) -> TensorRule {
    TensorRule { elements: None, cosine: Some(least), top_k: None }
}

fn top(k: usize) -> TensorRule {
    TensorRule { elements: None, cosine: None, top_k: Some(k) }
}

#[track_caller]
fn says(finding: &Finding, passed: bool, message: &str) {
    assert_eq!((finding.passed(), finding.message.as_str()), (passed, message));
}

#[test]
fn elements_name_the_first_worst_the_others_and_the_tolerance_that_would_pass() {
    let off = compare(&[2, 2], &[1.0, 8.0, 2.0, 2.0], &[3.0, 12.0, 5.0, 5.0], elements(0.5, 0.25));
    says(
        &off.finding,
        false,
        "4 of 4 elements are outside atol 0.5 and rtol 0.25; the worst is at [1, 0]: expected 2, got 5; atol = 2.502 would pass. Also at [0, 0]: expected 1, got 3; at [0, 1]: expected 8, got 12; at [1, 1]: expected 2, got 5",
    );
    assert_eq!((off.distance, off.fatal), (2.5, false));

    let within = compare(&[2], &[8.0, 0.0], &[10.5, 0.0], elements(0.5, 0.25));
    says(
        &within.finding,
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

    says(&found.finding, false, "NaN in 3 of 4 elements; the first is at [1]: expected NaN, got 1");
    assert!(found.fatal && Comparison::joined(Vec::new()).fatal);
}

#[test]
fn a_quantised_side_is_its_real_values_beside_plain_integers() {
    let side = |stored: u8, quantization| Side {
        tensor: Tensor::new(Dtype::Uint8, vec![1], vec![stored]).unwrap(),
        quantization,
    };
    let halves = Some(Quantization { scale: 0.5, zero_point: 0 });

    assert!(tensor::compare(&side(2, None), &side(4, halves), elements(0.0, 0.0)).finding.passed());
}

#[test]
fn a_golden_allows_no_other_output_name_length_or_speech_token() {
    let tensors = |named: &[(&str, usize)]| {
        let digest = |&(name, length): &(&str, usize)| TensorDigest {
            name: name.into(),
            dtype: Dtype::Uint8,
            shape: vec![length],
            sha256: "x".repeat(length),
            quantization: None,
        };
        Output::Infer(Inference {
            tensors: named.iter().map(digest).collect(),
            top: Vec::new(),
            items: Vec::new(),
        })
    };
    let sound = |last| {
        Output::Speech(SpeechTokens {
            tokens: [vec![1; 999], vec![last]].concat(),
            frames: 2000,
            kept_frames: 2000,
        })
    };
    let load = |content: &str| Ok(content.into());
    let same = |golden: &Output, actual: &Output| {
        super::same_output((golden, &load), (actual, &load), Tolerance(&[]))
    };

    for (actual, cause) in [
        (&[("z", 1)][..], "names have changed"),
        (&[("y", 1), ("z", 1)], "names have changed"),
        (&[("y", 0)], "shape"),
    ] {
        let finding = same(&tensors(&[("y", 1)]), &tensors(actual));
        assert!(!finding.passed() && finding.message.contains(cause), "{}", finding.message);
    }
    assert_eq!([1, 2].map(|last| same(&sound(1), &sound(last)).passed()), [true, false]);
}

#[test]
fn a_side_whose_scoring_failed_fails_although_its_tokens_are_the_same() {
    let generation = Generation { generated_tokens: vec![1], ..Generation::default() };
    let finding = scores::compare(
        (&generation, &Ok(None)),
        (&generation, &Err("it crashed".into())),
        &|_| Ok(Vec::new()),
        Tolerance(&[]),
    );

    says(&finding, false, "scoring failed: it crashed");
}

#[test]
fn cosine_names_the_first_worst_row_and_the_furthest_scale() {
    let (expected, actual) =
        ([3.0, 4.0, 5.0, 0.0, 5.0, 0.0, 6.0, 8.0], [6.0, 8.0, 1.5, 2.0, 3.0, 4.0, 8.0, 6.0]);
    let found = compare(&[4, 2, 1], &expected, &actual, cosine(0.97));
    says(
        &found.finding,
        false,
        "3 of 4 rows are below cosine 0.97; the worst is row [1], and cosine = 0.6 would pass; the ratio of magnitudes reaches 2, which cosine ignores",
    );
    assert_eq!(found.distance, 0.4);

    let on_the_bound = compare(&[3], &[5.0, 0.0, INFINITY], &[3.0, 4.0, INFINITY], cosine(0.6));
    says(
        &on_the_bound.finding,
        true,
        "cosine at least 0.6 in 1 row, and 0.6 is asked; the ratio of magnitudes reaches 1",
    );
    for (expected, actual, why) in [
        ([0.0, 0.0], [1.0, 1.0], "the expected row is all zeros"),
        ([1.0, 1.0], [0.0, 0.0], "the actual row is all zeros"),
        ([1.0, 1.0], [1.0, INFINITY], "it has an infinity at [1]: expected 1, got Infinity"),
    ] {
        says(
            &compare(&[2], &expected, &actual, cosine(0.1)).finding,
            false,
            &format!("row [0] has no cosine: {why}"),
        );
    }
}

#[test]
fn top_k_counts_the_rows_that_differ() {
    let expected = [3.0, 2.0, 1.0, 1.0, 2.0, 3.0, 1.0, 3.0, 2.0, 1.0, 2.0, 3.0];
    let found = compare(&[4, 3], &expected, &[3.0, 2.0, 1.0].repeat(4), top(1));
    says(
        &found.finding,
        false,
        "3 of 4 rows differ in their top 1; in row [1], expected [2], got [0]",
    );
    assert_eq!(found.distance, 0.75);
    for (shape, message) in
        [([4, 3], "the same top 1 in each of 4 rows"), ([1, 12], "the same top 1")]
    {
        assert_eq!(compare(&shape, &expected, &expected, top(1)).finding.message, message);
    }

    for (expected, actual) in [([2.0, 1.0], [1.0, 1.0]), ([1.0, 1.0], [2.0, 1.0])] {
        assert!(
            compare(&[2], &expected, &actual, top(1))
                .finding
                .message
                .ends_with("but one side's scores are all equal")
        );
    }
    assert!(compare(&[2], &[2.0, 1.0], &[2.0, 1.0], top(2)).fatal);
}

#[test]
fn a_miss_rate_must_be_below_its_bound_and_lengths_need_a_reason() {
    let side = |tokens: &[u32], frames, kept_frames| SpeechTokens {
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
        (side(&[1, 9, 9, 4], 16, 16), 0.0, false, format!("{missed}, and it must be 0; {first}")),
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
    for (actual, allowed, passed, message) in cases {
        says(&speech::compare(&whole, &actual, allowed), passed, &message);
    }
    for unexplained in [side(&[1, 2], 16, 16), side(&[1, 2], 8, 8), side(&[1, 2, 3, 4], 16, 8)] {
        let finding = speech::compare(&whole, &unexplained, 1.0);
        assert!(!finding.passed() && finding.message.ends_with("do not explain"));
    }
    assert!(speech::compare(&side(&[1], 99, 99), &side(&[1], 99, 99), 0.0).passed());
}

/// Compares two models' scores of the tokens 0 and 1, each given as a shape and probabilities.
fn scored(
    sides: [(&[usize], &[f64]); 2],
    tolerance: serde_json::Value,
    change: impl Fn(&mut Generation),
) -> Finding {
    let reference = Generation {
        generated_tokens: vec![0, 1],
        logprobs: vec![Real(-1.0); 2],
        ..Generation::default()
    };
    let mut candidate = reference.clone();
    change(&mut candidate);
    let [theirs, ours] = [0, 1].map(|at: usize| {
        let digest = TensorDigest {
            name: String::new(),
            dtype: Dtype::Float64,
            shape: sides[at].0.into(),
            sha256: at.to_string(),
            quantization: None,
        };
        Ok(Some(digest).filter(|digest| !digest.shape.is_empty()))
    });
    let load = |at: &str| {
        Ok(sides[at.parse::<usize>()?].1.iter().flat_map(|p| p.ln().to_le_bytes()).collect())
    };
    scores::compare(
        (&reference, &theirs),
        (&candidate, &ours),
        &load,
        Tolerance(&[&serde_json::from_value(tolerance).unwrap()]),
    )
}

const THEIRS: (&[usize], &[f64]) = (&[2, 3], &[0.7, 0.2, 0.1, 0.25, 0.5, 0.25]);
const OURS: (&[usize], &[f64]) = (&[2, 3], &[0.6, 0.3, 0.1, 0.5, 0.4, 0.1]);

#[test]
fn scores_give_scipys_divergence_and_each_bound_can_fail_alone() {
    let loose = json!({ "top1_agreement": 0.5, "logprob_difference": 0.19, "kl_divergence": 0.1 });
    let finding = scored([THEIRS, OURS], loose.clone(), |ours| ours.generated_tokens[1] = 2);
    says(
        &finding,
        true,
        "over 2 tokens, top-1 agreement 0.5 (at least 0.5), mean log-probability difference 0.1886 (at most 0.19), mean KL divergence 0.09709 (at most 0.1); running free, they part at token 1",
    );
    assert_eq!(finding.details["top1_agreement"], 0.5);

    for (key, tighter) in
        [("top1_agreement", 0.51), ("logprob_difference", 0.188), ("kl_divergence", 0.097)]
    {
        let mut tolerance = loose.clone();
        tolerance[key] = tighter.into();
        let finding = scored([THEIRS, OURS], tolerance, |_| {});
        assert!(
            !finding.passed()
                && finding.expected == tighter
                && finding.message.ends_with("the same tokens")
        );
    }
    assert_eq!(scored([THEIRS; 2], json!({}), |_| {}).details["top1_agreement"], 1.0);
    // Rows need not sum to 1, and a token may be impossible.
    let scaled = scored(
        [(&[2, 2], &[3.0, 0.0, 1.0, 3.0]), (&[2, 2], &[3.0, 3.0, 1.0, 3.0])],
        json!({}),
        |_| {},
    );
    assert_eq!(short(scaled.details["kl_divergence"].as_f64().unwrap()), "0.3466");
}

#[test]
fn scores_that_cannot_be_compared_never_pass() {
    let chosen: (&[usize], &[f64]) = (&[2], &[0.7, 0.5]);
    assert!(scored([THEIRS, chosen], json!({}), |_| {}).passed());
    assert!(
        scored([(&[], &[]), (&[2], &[(-1.0_f64).exp(); 2])], json!({}), |_| {})
            .message
            .contains("difference 0 ")
    );
    let cases = [
        (
            scored([THEIRS, chosen], json!({ "kl_divergence": 9 }), |_| {}),
            "needs whole distributions",
        ),
        (scored([THEIRS, (&[3], &[0.5; 3])], json!({}), |_| {}), "do not cover"),
        (scored([THEIRS, (&[3, 3], &[0.5; 9])], json!({}), |_| {}), "do not cover"),
        (scored([THEIRS, (&[2, 1], &[0.5; 2])], json!({}), |_| {}), "do not cover"),
        (scored([THEIRS, (&[2, 2], &[0.5; 4])], json!({}), |_| {}), "vocabularies differ: 3 and 2"),
        (scored([THEIRS, (&[2], &[0.7, -1.0])], json!({}), |_| {}), "NaN"),
        (scored([THEIRS; 2], json!({}), |ours| ours.logprobs[0] = Real(f64::NAN)), "NaN"),
        (scored([THEIRS; 2], json!({}), |ours| ours.prompt_tokens.push(1)), "prompt_tokens"),
        (
            scored([THEIRS, (&[], &[])], json!({}), |ours| ours.generated_tokens.push(1)),
            "must be equal",
        ),
    ];
    for (finding, cause) in cases {
        assert!(!finding.passed() && finding.message.contains(cause), "{}", finding.message);
    }
}

#[test]
fn a_part_of_a_generation_that_only_one_side_has_fails() {
    let bare = Generation { generated_tokens: vec![1], ..Generation::default() };
    let others = [
        Generation { prompt_tokens: vec![1], ..bare.clone() },
        Generation { generated_text: "a".into(), ..bare.clone() },
        Generation { logprobs: vec![Real(f64::NAN)], ..bare.clone() },
    ];

    assert!(generation::compare(&bare, &bare, 0.0).passed());
    for other in &others {
        assert!(
            !generation::compare(&bare, other, 1.0).passed()
                && !generation::compare(other, &bare, 1.0).passed()
        );
    }
    for (margin, is_tie) in [(0.000_999, true), (0.001, false)] {
        let forked =
            Generation { generated_tokens: vec![2], margins: vec![Real(margin)], ..bare.clone() };
        assert_eq!(generation::compare(&bare, &forked, 0.0).message.contains("near tie"), is_tie);
    }
    for (count, cut) in [(200, false), (201, true)] {
        assert_eq!(
            generation::tokens("ids", &vec![1; count], &vec![2; count])
                .message
                .ends_with("JSON report"),
            cut
        );
    }
    assert!(generation::logprobs(&[Real(-INFINITY)], &[Real(-INFINITY)], 0.0).passed());
    says(
        &generation::text("abc", "abd"),
        false,
        "generated_text: from character 2, expected \"c\", got \"d\"",
    );
    assert!(!generation::text("", "").passed());
}

#[test]
fn a_band_forgives_a_rounding_and_no_more() {
    let band = |includes_max| Band { min: 1e3, max: 1e6, includes_max };
    let near = [1e3 - 1e-8, 1e3 - 1e-10, 1e6 - 1e-5, 1e6 - 1e-7, 1e6 + 1e-7, 1e6 + 1e-5, f64::NAN];

    assert_eq!(
        near.map(|value| band(true).contains(value)),
        [false, true, true, true, true, false, false]
    );
    assert_eq!(
        near.map(|value| band(false).contains(value)),
        [false, true, true, false, false, false, false]
    );
    assert!(Band { min: 0.0, max: 0.0, includes_max: true }.contains(0.0));
    assert_eq!(
        [band(true), band(false)].map(|band| band.to_string()),
        ["at least 1000 and at most 1000000", "at least 1000 and below 1000000"]
    );
    assert_eq!(
        [0, 3, 5, 9, 17].map(|processes| speed::next_goal(processes, 18)),
        [5, 5, 10, 10, 18]
    );
    assert!(
        [&[][..], &[1.0, 0.0], &[1.0, INFINITY]]
            .iter()
            .all(|figures| speed::typical(figures).is_none())
    );
    assert_eq!(speed::describe(speed::typical(&[2.0, 2.0]).unwrap()), "2 (95 % interval 2–2)");
    assert_eq!(band(true).judge(speed::typical(&[5.0]).unwrap()), Verdict::Inconclusive);
}

#[test]
fn the_difference_of_trimmed_means_has_scipys_yuen_interval() {
    let one = Estimate::trimmed_mean([1.0, 2.0, 4.0, 8.0, 9.0, 11.0, 12.0, 17.0, 30.0, 90.0]);
    let difference = one - Estimate::trimmed_mean([3.0, 3.5, 5.0, 6.0, 6.5, 40.0]);
    let [low, high] = difference.interval().unwrap();

    assert!((low + 2.708_581).abs() < 1e-6 && (high - 12.541_914).abs() < 1e-6, "{low} {high}");
}

#[test]
fn findings_join_as_their_first_gravest() {
    let joined = Finding::joined(vec![
        Finding::judged(true, "a"),
        Finding::fail("b").values(1, 2),
        Finding::fail("c").values(3, 4),
    ]);

    says(&joined, false, "b\nc");
    assert_eq!([joined.expected, joined.actual], [1, 2]);
    says(&Finding::joined(Vec::new()), false, "there was nothing to compare");
    assert_eq!([1.234_56, 9999.4, 12_345.6].map(short), ["1.235", "9999", "12346"]);
}
