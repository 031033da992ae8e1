//! The keys that a spec gives `speech-tokens`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::recording::{Tail, Variant};
use crate::input::audio::{MAX_SECONDS, mel};
use crate::spec::{Form, Keys, Problem, Source, Want};

#[derive(Deserialize, JsonSchema)]
pub struct InputKeys {
    /// a WAV, FLAC, MP3 or Ogg Vorbis file
    audio: Option<Source>,
    /// this many seconds of two tones and seeded noise
    pub synthetic_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Settings {
    /// which model it is; by default, what its file says
    pub variant: Option<Variant>,
    /// the seconds that the model is given at once; by default 30
    window: Option<f64>,
    /// the seconds that windows share; by default 4
    overlap: Option<f64>,
    /// "drop" leaves out the last partial window, and the last overlap with it
    #[serde(default)]
    pub tail: Tail,
}

#[derive(Deserialize, JsonSchema)]
pub struct Tolerance {
    /// parity of speech tokens: the share of positions that differ must be below this
    #[schemars(range(min = 0), extend("exclusiveMaximum" = 1, "x-only" = "parity"))]
    pub token_miss_rate: Option<f64>,
}

impl Settings {
    pub fn window_frames(&self) -> usize {
        frames(self.window.unwrap_or(30.0))
    }

    pub fn overlap_frames(&self) -> usize {
        frames(self.overlap.unwrap_or(4.0))
    }

    /// Every cut must fall between two tokens.
    fn validate(&self, keys: &Keys) -> Result<(), Problem> {
        for (name, seconds, unit) in
            [("window", self.window, 0.04), ("overlap", self.overlap, 0.08)]
        {
            let Some(seconds) = seconds else { continue };
            let units = seconds / unit;
            if !(0.0..=30.0).contains(&seconds) || (units - units.round()).abs() >= 1e-6 {
                let rule = format!("`{name}` must be a multiple of {unit} seconds, from 0 to 30");
                return Err(keys.key(&[name]).problem(rule));
            }
        }
        if self.overlap_frames() >= self.window_frames() {
            let written = if self.overlap.is_some() { "overlap" } else { "window" };
            let rule = "`window` must be longer than `overlap`, which is 4 by default";
            return Err(keys.key(&[written]).problem(rule));
        }
        Ok(())
    }
}

fn frames(seconds: f64) -> usize {
    (seconds * mel::FRAMES_PER_SECOND as f64).round() as usize
}

/// Validates the keys, and lists the file that they name.
pub fn wants(input: &InputKeys, settings: &Settings, keys: &Keys) -> Result<Vec<Want>, Problem> {
    keys.one_of(&[
        ("audio", input.audio.is_some()),
        ("synthetic_seconds", input.synthetic_seconds.is_some()),
    ])?;
    if input.synthetic_seconds.is_some_and(|seconds| seconds <= 0.0 || seconds > MAX_SECONDS as f64)
    {
        let rule = format!("`synthetic_seconds` must be above 0 and at most {MAX_SECONDS}");
        return Err(keys.key(&["synthetic_seconds"]).problem(rule));
    }
    settings.validate(keys)?;
    let file = input.audio.iter().cloned();
    Ok(file.map(|source| Want::new(keys, &["audio"], source, Form::File)).collect())
}
