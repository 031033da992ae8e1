//! torchaudio's default resampler: a Hann-windowed sinc with six zero crossings a side, cut off
//! at 0.99 of the lower Nyquist frequency. Another filter would give other tokens.
//!
//! It takes its input in pieces, so that a long recording is never held at its own rate.

use std::f64::consts::PI;

use anyhow::{Result, ensure};

const CROSSINGS: f64 = 6.0;
const ROLLOFF: f64 = 0.99;

/// Converts a stream of samples to another rate.
pub struct Resampler {
    /// So many samples of input give one sample of output for each filter.
    step: usize,
    /// There is one filter for each phase of the output.
    filters: Vec<Vec<f32>>,
    /// The input that is still needed. At first this is half a filter of silence.
    pending: Vec<f32>,
    /// How many samples have been drained from `pending`.
    drained: usize,
    /// How many samples have been pushed.
    received: usize,
    output: Vec<f32>,
}

impl Resampler {
    /// Makes the filters for input at `rate`, and output at `wanted`, samples per second.
    pub fn new(rate: usize, wanted: usize) -> Result<Self> {
        ensure!((100..=1_000_000).contains(&rate), "its sample rate is {rate} Hz");
        let common_divisor = (1..=wanted)
            .rfind(|&n| rate.is_multiple_of(n) && wanted.is_multiple_of(n))
            .unwrap_or(1);
        let step = rate / common_divisor;
        let phases = wanted / common_divisor;
        let mut filters = vec![vec![1.0]];
        let mut pending = Vec::new();
        if rate != wanted {
            let sinc = WindowedSinc::new(step, phases);
            filters = (0..phases).map(|phase| sinc.filter(phase)).collect();
            pending = vec![0.0; sinc.half_length];
        }
        Ok(Self { step, filters, pending, drained: 0, received: 0, output: Vec::new() })
    }

    /// Takes the next piece of input, and computes all the output that it completes.
    pub fn push(&mut self, samples: &[f32]) {
        self.received += samples.len();
        self.pending.extend_from_slice(samples);
        let phases = self.filters.len();
        loop {
            let index = self.output.len();
            let start = index * self.step / phases - self.drained;
            let filter = &self.filters[index % phases];
            let Some(input) = self.pending.get(start..start + filter.len()) else {
                let unneeded = start.min(self.pending.len());
                self.pending.drain(..unneeded);
                self.drained += unneeded;
                return;
            };
            let terms =
                input.iter().zip(filter).map(|(&sample, &tap)| f64::from(sample) * f64::from(tap));
            self.output.push(terms.sum::<f64>() as f32);
        }
    }

    /// Ends the input with silence, and returns all the output.
    pub fn finish(mut self) -> Vec<f32> {
        let length = (self.received * self.filters.len()).div_ceil(self.step);
        self.push(&vec![0.0; self.filters[0].len()]);
        self.output.truncate(length);
        self.output
    }
}

/// The low-pass filter that turns `step` samples of input into `phases` samples of output.
struct WindowedSinc {
    step: usize,
    phases: usize,
    cutoff: f64,
    /// How many samples of input the filter reaches to each side.
    half_length: usize,
}

impl WindowedSinc {
    fn new(step: usize, phases: usize) -> Self {
        let cutoff = step.min(phases) as f64 * ROLLOFF;
        let half_length = (CROSSINGS * step as f64 / cutoff).ceil() as usize;
        Self { step, phases, cutoff, half_length }
    }

    fn filter(&self, phase: usize) -> Vec<f32> {
        (0..2 * self.half_length + 2).map(|index| self.tap(phase, index)).collect()
    }

    fn tap(&self, phase: usize, index: usize) -> f32 {
        let Self { step, phases, cutoff, half_length } = *self;
        // torchaudio rounds each phase to single precision.
        let centre = f64::from(phase as f32 / phases as f32);
        let sample = (phase * step / phases + index) as f64 - half_length as f64;
        let angle = ((sample / step as f64 - centre) * cutoff).clamp(-CROSSINGS, CROSSINGS) * PI;
        let sinc = if angle == 0.0 { 1.0 } else { angle.sin() / angle };
        let window = (angle / CROSSINGS / 2.0).cos().powi(2);
        (sinc * window * cutoff / step as f64) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::audio::RATE;

    fn tone(index: usize, rate: usize) -> f32 {
        (2.0 * PI * 300.0 * index as f64 / rate as f64).sin() as f32
    }

    #[test]
    fn a_tone_stays_that_tone_from_any_rate_in_pieces_of_any_size() {
        for (rate, piece) in [(8000, 1), (11_025, 77), (16_000, 5), (44_101, 1152), (192_000, 9999)]
        {
            let mut resampler = Resampler::new(rate, RATE).unwrap();
            let input: Vec<f32> = (0..rate / 5).map(|index| tone(index, rate)).collect();
            for samples in input.chunks(piece) {
                resampler.push(samples);
            }
            let output = resampler.finish();

            assert_eq!(output.len(), 3200);
            assert!(
                (50..3150).all(|index| (output[index] - tone(index, RATE)).abs() < 2e-3),
                "{rate}"
            );
        }
    }
}
