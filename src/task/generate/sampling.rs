//! Picks the next token from a model's log-probabilities.

use super::model::Prediction;
use super::penalty::Penalty;
use super::prompt::Prompt;

/// The token that comes next, with its lead over the next best if it was chosen greedily.
///
/// `draw` is from 0 to 1. There is no token if none has a probability.
pub fn choose(
    prediction: &Prediction,
    so_far: &[u32],
    penalty: Option<&Penalty>,
    settings: &Prompt,
    draw: f64,
) -> Option<(usize, Option<f32>)> {
    let penalised = penalty
        .filter(|penalty| penalty.value != 1.0)
        .map(|penalty| penalise(prediction, penalty.reach(so_far), penalty.value as f32));
    let scores = penalised.as_ref().unwrap_or(&prediction.logprobs);
    let (best, margin) = best_two(scores)?;
    if settings.temperature == 0.0 {
        return Some((best, Some(margin)));
    }
    let cuts = Cuts { top_k: settings.top_k, top_p: settings.top_p };
    Some((sample(scores, best, settings.temperature, cuts, draw), None))
}

/// The logits, with those of the tokens in `seen` moved down as transformers moves them.
fn penalise(prediction: &Prediction, seen: &[u32], penalty: f32) -> Vec<f32> {
    let mut logits: Vec<f32> =
        prediction.logprobs.iter().map(|own| own + prediction.normaliser).collect();
    for &token in seen {
        // A token that came several times is moved only once.
        let logit = prediction.logprobs[token as usize] + prediction.normaliser;
        logits[token as usize] = if logit < 0.0 { logit * penalty } else { logit / penalty };
    }
    logits
}

/// Which of the likeliest tokens may be drawn. `top_k` applies first.
#[derive(Clone, Copy)]
struct Cuts {
    top_k: Option<usize>,
    top_p: f64,
}

/// The likeliest token, and its lead over the next. `None` if no token has a probability.
fn best_two(logprobs: &[f32]) -> Option<(usize, f32)> {
    let mut best = None;
    let mut first = f32::NEG_INFINITY;
    let mut second = f32::NEG_INFINITY;
    for (token, &logprob) in logprobs.iter().enumerate() {
        if logprob > first {
            best = Some(token);
            second = first;
            first = logprob;
        } else if logprob > second {
            second = logprob;
        }
    }
    best.map(|token| (token, first - second))
}

/// Draws a token, given the likeliest one and a `draw` from 0 to 1.
fn sample(logprobs: &[f32], best: usize, temperature: f64, cuts: Cuts, draw: f64) -> usize {
    /// In any vocabulary, the tokens below e⁻³⁰ of the best have under a millionth of the weight.
    const NEGLIGIBLE: f64 = 30.0;
    let floor = logprobs[best] - (NEGLIGIBLE * temperature) as f32;
    let likely = logprobs.iter().enumerate().filter(|(_, logprob)| **logprob >= floor);
    let mut weights: Vec<(usize, f64)> = likely
        .map(|(token, logprob)| (token, (f64::from(logprob - logprobs[best]) / temperature).exp()))
        .collect();
    let Cuts { top_k, top_p } = cuts;
    let likelier_first = |a: &(usize, f64), b: &(usize, f64)| b.1.total_cmp(&a.1);
    if let Some(count) = top_k.filter(|&count| count < weights.len()) {
        weights.select_nth_unstable_by(count, likelier_first);
        weights.truncate(count);
    }
    if top_p < 1.0 || top_k.is_some() {
        weights.sort_by(likelier_first);
    }
    // From here on, each weight is the sum of those up to it.
    let mut total = 0.0;
    for (_, weight) in &mut weights {
        total += *weight;
        *weight = total;
    }
    let kept = weights.iter().find(|(_, sum)| *sum >= top_p * total).map_or(total, |(_, sum)| *sum);
    weights.iter().find(|(_, sum)| *sum > draw * kept).map_or(best, |(token, _)| *token)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(temperature: f64, top_k: Option<usize>, top_p: f64) -> [u32; 3] {
        let mut counts = [0; 3];
        for step in 0..900 {
            let draw = (f64::from(step) + 0.5) / 900.0;
            counts[sample(
                &[0.1, 0.6, 0.3].map(f32::ln),
                1,
                temperature,
                Cuts { top_k, top_p },
                draw,
            )] += 1;
        }
        counts
    }

    #[test]
    fn sampling_follows_the_tempered_probabilities_within_top_p() {
        assert_eq!(shares(1.0, None, 1.0), [90, 540, 270]);
        assert_eq!(shares(0.5, None, 1.0), [20, 704, 176], "1 : 36 : 9");
        assert_eq!(shares(1.0, None, 0.7), [0, 600, 300]);
        assert_eq!(shares(1.0, None, 0.5), [0, 900, 0]);
        assert_eq!(shares(1.0, Some(2), 1.0), [0, 600, 300]);
        assert_eq!(shares(1.0, Some(2), 0.65), [0, 900, 0], "two thirds of the best two");
    }
}
