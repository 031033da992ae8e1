//! torchaudio's default resampler: a Hann-windowed sinc with six zero crossings a side, cut off
//! at 0.99 of the lower Nyquist frequency. Another filter would give other tokens.
//!
//! It takes its input in pieces, so that a long recording is never held at its own rate.

use std::f64::consts::PI;

use anyhow::{Result, ensure};

use super::RATE;

const CROSSINGS: f64 = 6.0;
const ROLLOFF: f64 = 0.99;

pub struct Resampler {
    /// Input samples for each `filters.len()` of output.
    step: usize,
    /// One for each phase of the output.
    filters: Vec<Vec<f32>>,
    /// The input not yet used up, behind half a filter of silence.
    pending: Vec<f32>,
    /// What has been drained from `pending`.
    used: usize,
    taken: usize,
    output: Vec<f32>,
}

impl Resampler {
    pub fn new(rate: usize) -> Result<Self> {
        ensure!((100..=1_000_000).contains(&rate), "its sample rate is {rate} Hz");
        let common =
            (1..=RATE).rfind(|&n| rate.is_multiple_of(n) && RATE.is_multiple_of(n)).unwrap_or(1);
        let (step, phases) = (rate / common, RATE / common);
        let cutoff = step.min(phases) as f64 * ROLLOFF;
        let half =
            if rate == RATE { 0 } else { (CROSSINGS * step as f64 / cutoff).ceil() as usize };
        let filter = |phase: usize| {
            // torchaudio rounds each phase to single precision.
            let centre = f64::from(phase as f32 / phases as f32);
            let tap = |at: usize| {
                let sample = (phase * step / phases + at) as f64 - half as f64;
                let angle =
                    ((sample / step as f64 - centre) * cutoff).clamp(-CROSSINGS, CROSSINGS) * PI;
                let sinc = if angle == 0.0 { 1.0 } else { angle.sin() / angle };
                (sinc * (angle / CROSSINGS / 2.0).cos().powi(2) * cutoff / step as f64) as f32
            };
            if rate == RATE { vec![1.0] } else { (0..2 * half + 2).map(tap).collect() }
        };
        let filters = (0..phases).map(filter).collect();
        Ok(Self { step, filters, pending: vec![0.0; half], used: 0, taken: 0, output: Vec::new() })
    }

    pub fn push(&mut self, samples: &[f32]) {
        self.taken += samples.len();
        self.pending.extend_from_slice(samples);
        loop {
            let (index, phases) = (self.output.len(), self.filters.len());
            let (start, filter) =
                (index * self.step / phases - self.used, &self.filters[index % phases]);
            let Some(input) = self.pending.get(start..start + filter.len()) else {
                self.used += self.pending.drain(..start.min(self.pending.len())).len();
                return;
            };
            let terms =
                input.iter().zip(filter).map(|(&sample, &tap)| f64::from(sample) * f64::from(tap));
            self.output.push(terms.sum::<f64>() as f32);
        }
    }

    pub fn finish(mut self) -> Vec<f32> {
        let length = (self.taken * self.filters.len()).div_ceil(self.step);
        self.push(&vec![0.0; self.filters[0].len()]);
        self.output.truncate(length);
        self.output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tone_stays_that_tone_from_any_rate_in_pieces_of_any_size() {
        let tone = |index: usize, rate: usize| {
            (2.0 * PI * 300.0 * index as f64 / rate as f64).sin() as f32
        };
        for (rate, piece) in [(8000, 1), (11_025, 77), (16_000, 5), (44_101, 1152), (192_000, 9999)]
        {
            let mut resampler = Resampler::new(rate).unwrap();
            let input: Vec<f32> = (0..rate / 5).map(|index| tone(index, rate)).collect();
            input.chunks(piece).for_each(|piece| resampler.push(piece));
            let output = resampler.finish();

            assert_eq!(output.len(), 3200);
            assert!(
                (50..3150).all(|index| (output[index] - tone(index, RATE)).abs() < 2e-3),
                "{rate}"
            );
        }
    }
}
