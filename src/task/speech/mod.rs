//! The task `speech-tokens`: one call turns a recording's log-mel into tokens.

mod compare;
mod keys;
mod recording;
mod tables;
mod workload;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Case, Dataset, Digestion, Preparation, SaveTensor, Starter, Task, TaskInfo, Timing, Whole,
};
use crate::check::parity::Pair;
use crate::input::audio::{self, mel};
use crate::report::difference::{Facts, describe_ids};
use crate::report::{Finding, Report};
use crate::spec::{Counts, Keys, Problem, Want};
use crate::table::{Table, overall};
use crate::value::{Blobs, DoubtName, Dtype, Metric, RawTensor, Tensor};
use keys::Tolerance;
pub use mel::BINS;
use recording::Recording;
pub use recording::Variant;
pub use workload::{Graph, SpeechModel, engine};

pub const NAME: &str = "speech-tokens";

const AUDIO_PER_S: Metric = Metric::rate("audio_s_per_s", "audio s/s");

/// A worker's output.
#[derive(Serialize, Deserialize)]
pub struct RawTokens {
    tokens: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SpeechTokens")]
pub struct Tokens {
    tokens: Vec<u32>,
    /// The recording's length, at 100 frames a second.
    frames: usize,
    /// How many of them `tail` keeps.
    kept_frames: usize,
}

pub struct SpeechTokens;

impl Task for SpeechTokens {
    const INFO: TaskInfo = TaskInfo {
        name: NAME,
        throughput: AUDIO_PER_S,
        other_metrics: &[],
        quality_metrics: &[],
        second_qualities: &[],
        served_metrics: &[],
        curves: &[],
        default_counts: Counts::FEW,
        needs_signature: false,
        has_layers: false,
    };

    type InputKeys = keys::InputKeys;
    type Settings = keys::Settings;
    type Tolerance = Tolerance;
    type Payload = Recording;
    type RawOutput = RawTokens;
    type Output = Tokens;
    type Golden = Whole<Tokens>;

    fn wants(case: &Case<Self>, keys: &Keys) -> Result<Vec<Want>, Problem> {
        keys::wants(&case.input, &case.settings, keys)
    }

    fn prepare(case: &Case<Self>, context: &mut Preparation) -> Result<Recording> {
        let mel = match context.sources.file("audio") {
            Some(path) => {
                let sound = audio::read(path)?;
                mel::log_mel(&sound).with_context(|| path.display().to_string())?
            }
            None => {
                let seconds = case.input.synthetic_seconds.unwrap_or(0.0);
                let sound = audio::synthetic(seconds, context.seed);
                mel::log_mel(&sound).context("`synthetic_seconds`")?
            }
        };
        let frames = mel.len() / BINS;
        let bytes = mel.into_iter().flat_map(f32::to_le_bytes).collect();
        let tensor = Tensor::new(Dtype::Float32, vec![BINS, frames], bytes)?;
        Ok(Recording {
            mel: RawTensor::write("mel", &tensor, context.folder.join("mel"))?,
            frames,
            window_frames: case.settings.window_frames(),
            overlap_frames: case.settings.overlap_frames(),
            tail: case.settings.tail,
            variant: case.settings.variant,
        })
    }

    fn digest(recording: &Recording, raw: RawTokens, context: &mut Digestion) -> Result<Tokens> {
        let count = raw.tokens.len();
        if count == 0 {
            bail!("the worker gave no token\nhelp: return the list of ids");
        }
        let kept_frames = recording.kept_frames();
        let variants = recording.variant.as_ref().map_or(&Variant::ALL[..], std::slice::from_ref);
        if !variants.iter().any(|variant| variant.tokens_for(kept_frames) == count) {
            let message = format!(
                "{count} tokens do not cover its {kept_frames} frames once each: \
                 audio was lost or repeated; check how the worker joins its windows"
            );
            context.notices.push(DoubtName::LostAudio.because(message).into());
        }
        if count > 1 && raw.tokens.iter().all_equal() {
            let message = format!(
                "all {count} tokens are the same: check that the recording is not silent, \
                 and that the model reads it"
            );
            context.notices.push(DoubtName::ConstantOutput.because(message).into());
        }
        Ok(Tokens { tokens: raw.tokens, frames: recording.frames, kept_frames })
    }

    /// Counts only the audio that got tokens, so that dropping the tail is no speed-up.
    fn rates(output: &Tokens, timing: Timing) -> Vec<(Metric, f64)> {
        let covered = Variant::ALL.map(|variant| output.tokens.len() * variant.frames_per_token());
        let frames = covered.into_iter().fold(0, usize::max).min(output.kept_frames);
        let seconds = frames as f64 / mel::FRAMES_PER_SECOND as f64;
        vec![(AUDIO_PER_S, seconds / timing.call)]
    }

    fn same_output(reference: &Tokens, candidate: &Tokens, _: &[Tolerance], _: &Blobs) -> Finding {
        compare::compare(reference, candidate, 0.0)
    }

    fn parity(pair: &Pair<Tokens>, tolerances: &[Tolerance]) -> Finding {
        let allowed = tolerances.iter().find_map(|table| table.token_miss_rate).unwrap_or(0.005);
        pair.compare_each(|reference, candidate| compare::compare(reference, candidate, allowed))
    }

    fn tables(report: &Report) -> Vec<Option<Table>> {
        vec![
            tables::parity(report),
            tables::speed(report),
            overall::summary(report, |table| table),
            overall::pinned(report),
        ]
    }

    fn summarise(output: &Tokens) -> Facts {
        Facts::from([("tokens".into(), describe_ids(&output.tokens))])
    }

    fn describe_work(recording: &Recording, _: &super::Dataset) -> Facts {
        // Overlaps are given twice, and a dropped tail not at all.
        let given: usize = recording.windows().iter().map(|window| window.given.len()).sum();
        Facts::from([
            ("the recording's frames".into(), recording.frames.to_string()),
            ("the frames in all windows".into(), given.to_string()),
        ])
    }

    fn export_input(recording: &Recording, _: &Dataset, save: SaveTensor) -> Result<()> {
        save("", "mel", recording.mel.read()?)
    }

    fn starter() -> Option<Starter> {
        Some(Starter::plain(include_str!("../../../templates/init/speech-tokens.toml.j2")))
    }
}
