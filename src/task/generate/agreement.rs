//! How two models' scores of the same tokens compare. Start at [`Agreement`].

use anyhow::{Result, bail};
use itertools::Itertools;
use rayon::prelude::*;

use crate::text::short;
use crate::value::{RawTensor, Tensor, best};

/// Rounding leaves a log-probability no further above 0 than this.
pub const GREATEST_LOGPROB: f64 = 0.01;

/// In bfloat16, a row's total may be some hundredths of a nat from 1.
const ROW_ROUNDING: f64 = 0.1;

/// Each list has an entry for each step.
#[derive(Default)]
pub struct Agreement {
    /// How far apart the two are on the token that was scored.
    pub differences: Vec<f64>,
    /// 1 where both rank the same token first, and otherwise 0. This and the divergences are
    /// empty unless both sides gave whole distributions.
    pub top1: Vec<f64>,
    pub divergences: Vec<f64>,
}

impl Agreement {
    /// Adds the steps of one sequence. Both sides have been through [`read_scores`].
    pub fn add(&mut self, reference: &Tensor, candidate: &Tensor, tokens: &[u32]) -> Result<()> {
        let pairs = scores_of(reference, tokens)?.into_iter().zip(scores_of(candidate, tokens)?);
        self.differences.extend(pairs.map(|(reference, candidate)| (reference - candidate).abs()));
        let (&[steps, vocabulary], &[_, other]) = (reference.shape(), candidate.shape()) else {
            return Ok(());
        };
        if vocabulary != other {
            bail!("the vocabularies differ: {vocabulary} and {other}");
        }
        let of_steps = (0..steps).into_par_iter().map(|step| {
            let row = step * vocabulary..(step + 1) * vocabulary;
            let [reference, candidate] = [reference, candidate]
                .map(|scores| row.clone().map(|index| scores.value(index)).collect_vec());
            let agrees = likeliest(&reference) == likeliest(&candidate);
            (f64::from(agrees), kl_divergence(&reference, &candidate))
        });
        let (top1, divergences): (Vec<_>, Vec<_>) = of_steps.unzip();
        self.top1.extend(top1);
        self.divergences.extend(divergences);
        Ok(())
    }
}

/// Reads a worker's answer to `score`, and refuses what cannot be log-probabilities.
pub fn read_scores(raw: &RawTensor) -> Result<Tensor> {
    const HELP: &str =
        "help: `score` must give log-probabilities: take `log_softmax` of the logits";
    let scores = raw.read()?;
    if scores.values().any(f64::is_nan) {
        bail!("a scored log-probability is NaN");
    }
    if let &[steps, vocabulary] = scores.shape() {
        let totals = (0..steps).into_par_iter().map(|step| {
            let row = step * vocabulary..(step + 1) * vocabulary;
            log_sum_exp(&row.map(|index| scores.value(index)).collect_vec())
        });
        if let Some(total) = totals.find_first(|total| total.is_nan() || total.abs() > ROW_ROUNDING)
        {
            let sum = short(total.exp());
            bail!("its scores are no distribution: a row's probabilities sum to {sum}\n{HELP}");
        }
    } else if let Some(score) = scores.values().find(|&score| score > GREATEST_LOGPROB) {
        bail!("its scores are no distribution: one is {}, which is above 0\n{HELP}", short(score));
    }
    Ok(scores)
}

/// The log-probability of each of `tokens`.
pub fn scores_of(scores: &Tensor, tokens: &[u32]) -> Result<Vec<f64>> {
    let greatest_id = tokens.iter().max().map_or(0, |&id| id as usize);
    match *scores.shape() {
        [steps] if steps == tokens.len() => Ok(scores.values().collect()),
        [steps, vocabulary] if steps == tokens.len() && greatest_id < vocabulary => {
            let places = (0..steps).map(|step| step * vocabulary + tokens[step] as usize);
            Ok(places.map(|index| scores.value(index)).collect())
        }
        ref shape => bail!("scores of shape {shape:?} do not cover them"),
    }
}

fn likeliest(row: &[f64]) -> Option<usize> {
    best(1, 0..row.len(), |token| row[token]).pop()
}

/// The candidate's divergence from the reference, in nats.
fn kl_divergence(reference: &[f64], candidate: &[f64]) -> f64 {
    // Each row is normalised again, so that rounding cannot make it negative.
    let reference_total = log_sum_exp(reference);
    let candidate_total = log_sum_exp(candidate);
    let terms = reference.iter().zip(candidate).map(|(p, q)| {
        let p = p - reference_total;
        let q = q - candidate_total;
        let probability = p.exp();
        // A token that the reference masks, whether with -∞ or with -1e9, adds nothing.
        if probability == 0.0 { 0.0 } else { probability * (p - q) }
    });
    terms.sum::<f64>().abs()
}

fn log_sum_exp(row: &[f64]) -> f64 {
    let most = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    most + row.iter().map(|value| (value - most).exp()).sum::<f64>().ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_both_mask_adds_no_divergence_however_they_mask_it() {
        assert_eq!(kl_divergence(&[0.0, -1e9], &[0.0, f64::NEG_INFINITY]), 0.0);
        assert_eq!(kl_divergence(&[0.0, -20.0], &[0.0, f64::NEG_INFINITY]), f64::INFINITY);
    }
}
