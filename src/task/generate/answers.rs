//! What a worker of `generate` is given and gives, for a model of its own or for a server.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::accuracy::graded::Graded;
use super::generation::Generation;
use super::penalty::Penalty;
use super::prompt::Prompt;
use super::served::reply::Replies;
use super::served::requests::Requests;
use super::served::transcript::Transcript;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Asked {
    Served(Requests),
    Local(Prompt),
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Answers {
    Served(Replies),
    Local(Generation),
}

/// Written out, so that an error names the field that is wrong.
impl<'de> Deserialize<'de> for Answers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        let read = if json["served"].is_null() {
            serde_path_to_error::deserialize(json).map(Self::Local)
        } else {
            serde_path_to_error::deserialize(json).map(Self::Served)
        };
        read.map_err(de::Error::custom)
    }
}

impl Answers {
    pub fn local(&self) -> Option<&Generation> {
        match self {
            Self::Local(generation) => Some(generation),
            Self::Served(_) => None,
        }
    }

    /// Each answer, in the form in which the two kinds can be compared.
    pub fn transcripts(&self) -> Vec<Transcript> {
        match self {
            Self::Local(generation) => generation.all().map(Transcript::of_generation).collect(),
            Self::Served(replies) => replies.all().map(Transcript::of_reply).collect(),
        }
    }

    pub fn graded(&self) -> Option<&Graded> {
        match self {
            Self::Local(generation) => generation.graded.as_ref(),
            Self::Served(replies) => replies.graded.as_ref(),
        }
    }

    pub fn with_graded(&self, graded: &Graded) -> Self {
        let graded = Some(graded.clone());
        match self.clone() {
            Self::Local(generation) => Self::Local(Generation { graded, ..generation }),
            Self::Served(replies) => Self::Served(Replies { graded, ..replies }),
        }
    }

    pub fn penalty(&self) -> Option<&Penalty> {
        match self {
            Self::Local(generation) => generation.penalty.as_ref(),
            Self::Served(replies) => replies.first.penalty.as_ref(),
        }
    }
}
