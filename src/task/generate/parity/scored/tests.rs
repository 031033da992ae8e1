//! Each bound on both of its sides. The figures are SciPy's.

use anyhow::bail;
use serde_json::{Value, json};

use super::*;
use crate::check::parity::{Ask, Side};
use crate::spec::Table;
use crate::value::{Axes, Blobs, Label};

/// A shape and the probabilities in it. With no shape, the model cannot score.
type Probabilities<'a> = (&'a [usize], &'a [f64]);

/// Compares two models' scores of the tokens 0 and 1.
fn scored(
    sides: [Probabilities; 2],
    tolerance: Value,
    change: impl Fn(&mut Generation),
) -> Finding {
    let reference = Generation {
        generated_tokens: vec![0, 1],
        logprobs: vec![Real(-1.0); 2],
        ..Generation::default()
    };
    let mut candidate = reference.clone();
    change(&mut candidate);
    let folder = tempfile::tempdir().unwrap();
    let scores = sides.map(|(shape, probabilities)| {
        let logprobs = probabilities.iter().map(|probability| probability.ln());
        let tensor = Tensor::from_values(Dtype::Float64, shape.into(), logprobs).ok()?;
        let path = folder.path().join(format!("{probabilities:?}"));
        Some(vec![RawTensor::write("logprobs", &tensor, path).unwrap()])
    });
    compare_scored(&reference, &candidate, scores, serde_json::from_value(tolerance).unwrap())
}

const REFERENCE: Probabilities = (&[2, 3], &[0.7, 0.2, 0.1, 0.25, 0.5, 0.25]);
const CANDIDATE: Probabilities = (&[2, 3], &[0.6, 0.3, 0.1, 0.5, 0.4, 0.1]);

#[test]
fn scores_give_scipys_divergence_and_each_bound_can_fail_alone() {
    let loose = json!({ "top1_agreement": 0.5, "logprob_difference": 0.19, "kl_divergence": 0.1 });
    let finding = scored([REFERENCE, CANDIDATE], loose.clone(), |candidate| {
        candidate.generated_tokens[1] = 2
    });
    finding.assert_is(
        true,
        "over 2 tokens, top-1 agreement 0.5 (at least 0.5), mean log-probability \
         difference 0.1886 (at most 0.19), mean KL divergence 0.09709 (at most 0.1); \
         running free, they part at token 1",
    );
    assert_eq!(finding.details["top1_agreement"], 0.5);

    for (key, tighter) in
        [("top1_agreement", 0.51), ("logprob_difference", 0.188), ("kl_divergence", 0.097)]
    {
        let mut tolerance = loose.clone();
        tolerance[key] = tighter.into();
        let finding = scored([REFERENCE, CANDIDATE], tolerance, |_| {});
        assert!(
            !finding.passed()
                && finding.expected == tighter
                && finding.message.ends_with("the same tokens")
        );
    }
    assert_eq!(scored([REFERENCE; 2], json!({}), |_| {}).details["top1_agreement"], 1.0);
    // A token may be impossible.
    let certain = scored(
        [(&[2, 2], &[1.0, 0.0, 0.25, 0.75]), (&[2, 2], &[0.5, 0.5, 0.25, 0.75])],
        json!({}),
        |_| {},
    );
    assert_eq!(short(certain.details["kl_divergence"].as_f64().unwrap()), "0.3466");
}

#[test]
fn scores_that_cannot_be_compared_never_pass() {
    let chosen: Probabilities = (&[2], &[0.7, 0.5]);
    assert!(scored([REFERENCE, chosen], json!({}), |_| {}).passed());
    assert!(
        scored([(&[], &[]), (&[2], &[(-1.0_f64).exp(); 2])], json!({}), |_| {})
            .message
            .contains("difference 0 ")
    );
    let cases = [
        (
            scored([REFERENCE, chosen], json!({ "kl_divergence": 9 }), |_| {}),
            "needs whole distributions",
        ),
        (scored([REFERENCE, (&[3], &[0.5; 3])], json!({}), |_| {}), "do not cover"),
        (scored([REFERENCE, (&[3, 3], &[1.0 / 3.0; 9])], json!({}), |_| {}), "do not cover"),
        (scored([REFERENCE, (&[2, 1], &[1.0; 2])], json!({}), |_| {}), "do not cover"),
        (
            scored([REFERENCE, (&[2, 2], &[0.5; 4])], json!({}), |_| {}),
            "vocabularies differ: 3 and 2",
        ),
        (scored([(&[2, 3], &[1.0; 6]); 2], json!({}), |_| {}), "sum to 3"),
        (scored([REFERENCE, (&[2, 3], &[0.1; 6])], json!({}), |_| {}), "sum to 0.3"),
        (scored([(&[2], &[2.0; 2]); 2], json!({}), |_| {}), "above 0"),
        (scored([(&[], &[]); 2], json!({ "kl_divergence": 9 }), |_| {}), "cannot score"),
        (scored([REFERENCE, (&[2], &[0.7, -1.0])], json!({}), |_| {}), "NaN"),
        (
            scored([REFERENCE; 2], json!({}), |candidate| candidate.logprobs[0] = Real(f64::NAN)),
            "NaN",
        ),
        (
            scored([REFERENCE; 2], json!({}), |candidate| candidate.prompt_tokens.push(1)),
            "prompt_tokens",
        ),
        (
            scored([REFERENCE, (&[], &[])], json!({}), |candidate| {
                candidate.generated_tokens.push(1)
            }),
            "must be equal",
        ),
    ];
    for (finding, cause) in cases {
        assert!(!finding.passed() && finding.message.contains(cause), "{}", finding.message);
    }
}

struct CrashingCandidate;

impl Ask for CrashingCandidate {
    fn ask(&self, cell: &Label, _: &str, _: Table) -> Result<Value> {
        if cell.model == "b" { bail!("it crashed") } else { Ok(json!({ "logprobs": null })) }
    }
}

#[test]
fn a_side_whose_scoring_failed_fails_although_its_tokens_are_the_same() {
    let generation = Generation { generated_tokens: vec![1], ..Generation::default() };
    let labels = ["a", "b"].map(|model| Label::new(model, "x", Axes::new(), false));
    let folder = tempfile::tempdir().unwrap();
    let pair = Pair {
        reference: Side { label: &labels[0], outputs: vec![&generation] },
        candidate: Side { label: &labels[1], outputs: vec![&generation] },
        keys: &toml::from_str("reference = 'a'\ncandidate = 'b'").unwrap(),
        blobs: &Blobs::open(folder.path().into()).unwrap(),
        workers: &CrashingCandidate,
    };

    compare(&pair, Tolerance::default()).assert_is(false, "scoring failed: b/x: it crashed");
}

#[test]
fn without_scores_a_bound_on_log_probabilities_needs_the_references_own() {
    let bare = Generation { generated_tokens: vec![0], ..Generation::default() };
    let with_own = Generation { logprobs: vec![Real(-1.0)], ..bare.clone() };
    let bound = json!({ "logprob_difference": 0.1 });

    let passes =
        [(&bare, json!({})), (&bare, bound.clone()), (&with_own, bound)].map(|(answer, keys)| {
            compare_unscored(answer, answer, serde_json::from_value(keys).unwrap()).passed()
        });

    assert_eq!(passes, [true, false, true]);
}
