//! Reasons why a figure or an answer may not mean what it seems to. Start at [`DoubtName`].
//!
//! `docs/doubts.md` has each one's remedy, and a test holds that page to this list.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A doubt withholds the verdict of each check that rests on it, unless the spec accepts it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Doubt {
    pub name: DoubtName,
    /// What was seen, and what to do about it.
    pub message: String,
}

/// As a spec's `accept` and a report's `doubts` write it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum DoubtName {
    UnlikeWork,
    UnlikeMachines,
    Oversubscribed,
    SpeedingUp,
    SlowingDown,
    DebugBuild,
    SlowEngine,
    SlowClient,
    UncountedTokens,
    NotStreamed,
    EndedEarly,
    FewRequests,
    CachedPrompts,
    OpenCapacity,
    SameFile,
    StaleFile,
    WorkerWarning,
    Guessing,
    ConstantOutput,
    CutOff,
    Unmatched,
    UnstableQuality,
    UncomparedOutput,
    SampledMetric,
    LostAudio,
    WrongUnderLoad,
}

/// What a doubt is about, and what a check rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Aspect {
    Speed,
    Memory,
    Answers,
}

impl DoubtName {
    pub fn because(self, message: impl Into<String>) -> Doubt {
        Doubt { name: self, message: message.into() }
    }

    /// The checks that it withholds. A report names the first as what it is about.
    pub fn aspects(self) -> &'static [Aspect] {
        match self {
            Self::UnlikeWork
            | Self::UnlikeMachines
            | Self::Oversubscribed
            | Self::SpeedingUp
            | Self::SlowingDown
            | Self::DebugBuild
            | Self::SlowEngine
            | Self::SlowClient
            | Self::UncountedTokens
            | Self::NotStreamed
            | Self::EndedEarly
            | Self::FewRequests
            | Self::OpenCapacity
            | Self::CachedPrompts => &[Aspect::Speed],
            Self::Guessing
            | Self::ConstantOutput
            | Self::CutOff
            | Self::Unmatched
            | Self::UnstableQuality
            | Self::UncomparedOutput
            | Self::SampledMetric => &[Aspect::Answers],
            // What was timed is not the work that was meant.
            Self::LostAudio | Self::WrongUnderLoad => &[Aspect::Answers, Aspect::Speed],
            // What ran may not be the model that was meant, so none of its figures is safe.
            Self::SameFile | Self::StaleFile | Self::WorkerWarning => {
                &[Aspect::Answers, Aspect::Speed, Aspect::Memory]
            }
        }
    }
}

impl fmt::Display for DoubtName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
