//! Whisper's log-mel front end, with 128 bins and no padding to 30 s. Start at [`log_mel`].

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use realfft::RealFftPlanner;

use super::RATE;

/// The number of mel bands in a frame.
pub const BINS: usize = 128;
pub const FRAMES_PER_SECOND: usize = RATE / HOP;

const POINTS: usize = 400;
const HOP: usize = 160;

/// Returns [`BINS`] rows, each with one value for every 10 ms.
pub fn log_mel(samples: &[f32]) -> Result<Vec<f32>> {
    ensure!(
        samples.len() > POINTS / 2,
        "it is too short, with {} samples at 16 kHz: the front end needs over {}",
        samples.len(),
        POINTS / 2
    );
    let frames = samples.len() / HOP;
    let last = samples.len() - 1;
    let hann: Vec<f64> =
        (0..POINTS).map(|at| 0.5 - 0.5 * (TAU * at as f64 / POINTS as f64).cos()).collect();
    let filters: Vec<_> = (0..BINS).map(filter).collect();
    let fft = RealFftPlanner::<f64>::new().plan_fft_forward(POINTS);
    let mut windowed = fft.make_input_vec();
    let mut spectrum = fft.make_output_vec();
    let mut mel = vec![0.0; BINS * frames];
    for frame in 0..frames {
        for (at, (slot, weight)) in windowed.iter_mut().zip(&hann).enumerate() {
            // Frames are centred, and reflect at both ends of the recording.
            let index = (frame * HOP + at).abs_diff(POINTS / 2);
            *slot = f64::from(samples[last - last.abs_diff(index)]) * weight;
        }
        fft.process(&mut windowed, &mut spectrum)?;
        for (bin, filter) in filters.iter().enumerate() {
            let power: f64 =
                filter.iter().map(|&(at, weight)| spectrum[at].norm_sqr() * weight).sum();
            mel[bin * frames + frame] = power.max(1e-10).log10() as f32;
        }
    }
    let floor = mel.iter().copied().fold(f32::MIN, f32::max) - 8.0;
    for value in &mut mel {
        *value = (value.max(floor) + 4.0) / 4.0;
    }
    Ok(mel)
}

/// One of Slaney's triangles of equal area, as the index and the weight of each frequency in it.
fn filter(bin: usize) -> Vec<(usize, f64)> {
    let [low, peak, high] = [bin, bin + 1, bin + 2].map(edge_hertz);
    let weights = (0..=POINTS / 2).map(|at| {
        let hertz = (at * RATE / POINTS) as f64;
        let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
        (at, height * 2.0 / (high - low))
    });
    weights.filter(|&(_, weight)| weight > 0.0).collect()
}

/// The frequency of a triangle's corner. The corners are evenly spaced on the mel scale.
fn edge_hertz(index: usize) -> f64 {
    // The scale is linear up to 1 kHz, which is 15 mel, and then rises 6.4-fold in 27 mel.
    let growth = 6.4_f64.ln() / 27.0;
    let top = 15.0 + (RATE as f64 / 2000.0).ln() / growth;
    let mel = top * index as f64 / (BINS + 1) as f64;
    if mel < 15.0 { mel * 200.0 / 3.0 } else { 1000.0 * (growth * (mel - 15.0)).exp() }
}
