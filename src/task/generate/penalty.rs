//! The repetition penalty that an answer was made with, and where it came from.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Penalty {
    /// 1 is no penalty.
    pub value: f64,
    /// It applies only to so many of the latest tokens; by default to all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_tokens: Option<usize>,
    /// The model's own file that gave it. There is none if the spec did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

impl Penalty {
    pub fn of_spec(value: f64) -> Self {
        Self { value, last_tokens: None, file: None }
    }

    /// Those of the tokens so far that it makes less likely.
    pub fn reach<'a>(&self, tokens: &'a [u32]) -> &'a [u32] {
        &tokens[tokens.len().saturating_sub(self.last_tokens.unwrap_or(usize::MAX))..]
    }
}

impl fmt::Display for Penalty {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.value)?;
        if let Some(count) = self.last_tokens {
            write!(out, " on the last {count} tokens")?;
        }
        write!(out, ", from {}", self.file.as_deref().unwrap_or("the spec"))
    }
}

/// What a check should add where the sides' penalties differ, and the spec did not ask for that.
pub fn describe_difference(
    reference: Option<&Penalty>,
    candidate: Option<&Penalty>,
) -> Option<String> {
    let sides = [reference, candidate];
    let is_from_a_model = sides.iter().flatten().any(|penalty| penalty.file.is_some());
    let [expected, actual] = sides.map(|side| side.map(|own| (own.value, own.last_tokens)));
    if !is_from_a_model || expected == actual {
        return None;
    }
    let [expected, actual] =
        sides.map(|side| side.map_or("none that is known".into(), Penalty::to_string));
    Some(format!(
        "\nthe repetition penalty was {actual}, and the reference's {expected}\n\
         help: set `repetition_penalty` to give both the same; 1 is no penalty"
    ))
}
