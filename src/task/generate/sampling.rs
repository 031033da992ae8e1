//! Picks the next token from a model's log-probabilities.

/// The likeliest token, and its lead over the next. `None` if no token has a probability.
pub fn best_two(logprobs: &[f32]) -> Option<(usize, f32)> {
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
pub fn sample(logprobs: &[f32], best: usize, temperature: f64, top_p: f64, draw: f64) -> usize {
    /// In any vocabulary, the tokens below e⁻³⁰ of the best have under a millionth of the weight.
    const NEGLIGIBLE: f64 = 30.0;
    let floor = logprobs[best] - (NEGLIGIBLE * temperature) as f32;
    let likely = logprobs.iter().enumerate().filter(|(_, logprob)| **logprob >= floor);
    let mut weights: Vec<(usize, f64)> = likely
        .map(|(token, logprob)| (token, (f64::from(logprob - logprobs[best]) / temperature).exp()))
        .collect();
    if top_p < 1.0 {
        weights.sort_by(|a, b| b.1.total_cmp(&a.1));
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

    fn shares(temperature: f64, top_p: f64) -> [u32; 3] {
        let mut counts = [0; 3];
        for step in 0..900 {
            let draw = (f64::from(step) + 0.5) / 900.0;
            counts[sample(&[0.1, 0.6, 0.3].map(f32::ln), 1, temperature, top_p, draw)] += 1;
        }
        counts
    }

    #[test]
    fn sampling_follows_the_tempered_probabilities_within_top_p() {
        assert_eq!(shares(1.0, 1.0), [90, 540, 270]);
        assert_eq!(shares(0.5, 1.0), [20, 704, 176], "1 : 36 : 9");
        assert_eq!(shares(1.0, 0.7), [0, 600, 300]);
        assert_eq!(shares(1.0, 0.5), [0, 900, 0]);
    }
}
