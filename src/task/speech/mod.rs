//! The task `speech-tokens`: one call turns a recording's log-mel into tokens.

mod workload;

use std::path::Path;

use anyhow::{Context, Result, bail};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

use super::{Case, Task, Timing};
use crate::input::audio::{self, MAX_SECONDS, mel};
use crate::spec::{Form, Keys, Problem, Source, Want};
use crate::value::{
    Blobs, Dtype, Output, Payload, RawTensor, Signature, Speech, SpeechTokens, Tail, Tensor,
    Variant,
};

pub use mel::BINS;
pub use workload::{Graph, Listening, SpeechModel};

#[derive(Deserialize, JsonSchema)]
struct InputKeys {
    /// a WAV, FLAC, MP3 or Ogg Vorbis file
    audio: Option<Source>,
    /// this many seconds of two tones and seeded noise
    synthetic_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// which model it is; by default, what its file says
    variant: Option<Variant>,
    /// the seconds that the model is given at once; by default 30
    window: Option<f64>,
    /// the seconds that windows share; by default 4
    overlap: Option<f64>,
    /// "drop" leaves out the last partial window, and the last overlap with it
    #[serde(default)]
    tail: Tail,
}

impl Settings {
    /// The window and the overlap, in frames. Every cut must fall between two tokens.
    fn frames(&self, keys: &Keys) -> Result<(usize, usize), Problem> {
        let frames = |name: &str, seconds: f64, unit: f64| {
            if (0.0..=30.0).contains(&seconds)
                && (seconds / unit - (seconds / unit).round()).abs() < 1e-6
            {
                return Ok((seconds * mel::FRAMES_PER_SECOND as f64).round() as usize);
            }
            Err(keys
                .key(&[name])
                .problem(format!("`{name}` must be a multiple of {unit} seconds, from 0 to 30")))
        };
        let window = frames("window", self.window.unwrap_or(30.0), 0.04)?;
        let overlap = frames("overlap", self.overlap.unwrap_or(4.0), 0.08)?;
        if overlap >= window {
            let written = if self.overlap.is_some() { "overlap" } else { "window" };
            return Err(keys
                .key(&[written])
                .problem("`window` must be longer than `overlap`, which is 4 by default"));
        }
        Ok((window, overlap))
    }
}

pub struct SpeechTask;

impl Task for SpeechTask {
    fn schemas(&self, generator: &mut SchemaGenerator) -> [Schema; 2] {
        [InputKeys::json_schema(generator), Settings::json_schema(generator)]
    }

    fn metrics(&self) -> &'static [&'static str] {
        &["audio_s_per_s"]
    }

    fn wants(&self, keys: &Keys) -> Result<Vec<Want>, Problem> {
        let (input, settings): (InputKeys, Settings) = (keys.parse()?, keys.parse()?);
        keys.one_of(&[
            ("audio", input.audio.is_some()),
            ("synthetic_seconds", input.synthetic_seconds.is_some()),
        ])?;
        if input
            .synthetic_seconds
            .is_some_and(|seconds| seconds <= 0.0 || seconds > MAX_SECONDS as f64)
        {
            let rule = format!("`synthetic_seconds` must be above 0 and at most {MAX_SECONDS}");
            return Err(keys.key(&["synthetic_seconds"]).problem(rule));
        }
        settings.frames(keys)?;
        Ok(input
            .audio
            .map(|source| Want::new(keys, &["audio"], source, Form::File))
            .into_iter()
            .collect())
    }

    fn prepare(
        &self,
        case: &Case,
        _: &Signature,
        folder: &Path,
        warnings: &mut Vec<String>,
    ) -> Result<Payload> {
        let (input, settings): (InputKeys, Settings) = (case.keys.parse()?, case.keys.parse()?);
        let mel = match case.sources.get("audio").map(|found| &found.files[0].1) {
            Some(path) => mel::log_mel(&audio::read(path, warnings)?)
                .with_context(|| path.display().to_string())?,
            None => {
                mel::log_mel(&audio::synthetic(input.synthetic_seconds.unwrap_or(0.0), case.seed))
                    .context("`synthetic_seconds`")?
            }
        };
        let (frames, (window_frames, overlap_frames)) =
            (mel.len() / mel::BINS, settings.frames(case.keys)?);
        let bytes = mel.into_iter().flat_map(f32::to_le_bytes).collect();
        let tensor = Tensor::new(Dtype::Float32, vec![mel::BINS, frames], bytes)?;
        let (mel, Settings { variant, tail, .. }) =
            (RawTensor::write("mel", &tensor, folder.join("mel"))?, settings);
        Ok(Payload::Speech(Speech { mel, frames, window_frames, overlap_frames, tail, variant }))
    }

    fn digest(
        &self,
        _: &Case,
        payload: &Payload,
        raw: Value,
        _: &Blobs,
        warnings: &mut Vec<String>,
    ) -> Result<Output> {
        #[derive(Deserialize)]
        struct Raw {
            tokens: Vec<u32>,
        }
        let Payload::Speech(speech) = payload else { bail!("the input is not a recording") };
        let (Raw { tokens }, kept_frames) = (super::parse_output(raw)?, speech.kept_frames());
        if tokens.is_empty() {
            bail!("the worker gave no token\nhelp: return the list of ids");
        }
        let possible = Variant::ALL
            .into_iter()
            .filter(|&variant| speech.variant.is_none_or(|given| given == variant));
        if !possible
            .map(|variant| kept_frames.div_ceil(variant.frames_per_token()))
            .any(|count| count == tokens.len())
        {
            warnings.push(format!("{} tokens do not cover its {kept_frames} frames once each: audio was lost or repeated", tokens.len()));
        }
        Ok(Output::Speech(SpeechTokens { tokens, frames: speech.frames, kept_frames }))
    }

    /// Counts only the audio that got tokens, so that dropping the tail is no speed-up.
    fn rates(&self, output: &Output, timing: Timing) -> Vec<(&'static str, f64)> {
        let Output::Speech(speech) = output else { return Vec::new() };
        vec![(
            "audio_s_per_s",
            speech.kept_frames as f64 / mel::FRAMES_PER_SECOND as f64 / timing.call,
        )]
    }
}
