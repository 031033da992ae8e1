//! A recording as workers get it, and how a long one is cut into windows. Start at [`Recording`].

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::RawTensor;

/// The log-mel of a whole recording, and the task's settings with their defaults filled in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Recording {
    /// float32, of shape `[128, frames]`, with 100 frames a second.
    pub mel: RawTensor,
    pub frames: usize,
    pub window_frames: usize,
    pub overlap_frames: usize,
    pub tail: Tail,
    pub variant: Option<Variant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tail {
    #[default]
    Keep,
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Variant {
    #[serde(rename = "v1")]
    V1,
    #[serde(rename = "v1_25hz")]
    V1At25Hz,
    #[serde(rename = "v2_25hz")]
    V2At25Hz,
    #[serde(rename = "v3_25hz")]
    V3At25Hz,
}

impl std::fmt::Display for Variant {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Variant {
    pub const ALL: [Self; 4] = [Self::V1, Self::V1At25Hz, Self::V2At25Hz, Self::V3At25Hz];

    pub fn frames_per_token(self) -> usize {
        if self == Self::V1 { 2 } else { 4 }
    }

    /// How many tokens it gives for so many frames.
    pub fn tokens_for(self, frames: usize) -> usize {
        frames.div_ceil(self.frames_per_token())
    }
}

/// Frames that a model is given at once, and those among them whose tokens are kept.
pub struct Window {
    pub given: Range<usize>,
    pub kept: Range<usize>,
}

impl Recording {
    /// The frames, from the first, that get tokens under `tail`.
    pub fn kept_frames(&self) -> usize {
        let stride = self.window_frames - self.overlap_frames;
        match self.tail {
            Tail::Drop if self.frames > self.window_frames => {
                ((self.frames - self.window_frames) / stride + 1) * stride
            }
            _ => self.frames,
        }
    }

    /// The cuts are at fixed places in the recording, half an overlap into each window. Trimming
    /// each window's own ends instead would lose audio where a short one is not the last.
    pub fn windows(&self) -> Vec<Window> {
        if self.frames <= self.window_frames {
            return vec![Window { given: 0..self.frames, kept: 0..self.frames }];
        }
        let stride = self.window_frames - self.overlap_frames;
        let margin = self.overlap_frames / 2;
        let windows = (0..self.frames).step_by(stride).map(|start| Window {
            given: start..self.frames.min(start + self.window_frames),
            kept: if start == 0 { 0 } else { start + margin }
                ..self.kept_frames().min(start + stride + margin),
        });
        windows.filter(|window| !window.kept.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Dtype;

    #[test]
    fn every_kept_frame_is_in_exactly_one_window_at_any_length() {
        let mel = RawTensor {
            name: String::new(),
            dtype: Dtype::Float32,
            shape: Vec::new(),
            path: None,
            values: None,
            quantization: None,
        };
        for (window_frames, overlap_frames) in [(3000, 400), (100, 0), (400, 392)] {
            for (frames, tail) in
                (1..9000).flat_map(|frames| [(frames, Tail::Keep), (frames, Tail::Drop)])
            {
                let recording = Recording {
                    mel: mel.clone(),
                    frames,
                    window_frames,
                    overlap_frames,
                    tail,
                    variant: None,
                };
                let mut next = 0;
                for Window { given, kept } in recording.windows() {
                    assert!(
                        kept.start == next && given.start <= kept.start && kept.end <= given.end
                    );
                    assert!(
                        given.len() <= window_frames
                            && (tail == Tail::Keep || given.len() == window_frames.min(frames))
                    );
                    next = kept.end;
                }
                assert!(next == recording.kept_frames() && (tail == Tail::Drop || next == frames));
            }
        }
    }
}
