//! A server's answers, which have pieces of text where a local model's have ids.
//! Start at [`Replies`].

use std::fmt;

use anyhow::{Result, bail};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::requests::Requests;
use crate::files;
use crate::report::difference::Facts;
use crate::task::generate::accuracy::graded::Graded;
use crate::task::generate::generation::check_logprobs;
use crate::task::generate::penalty::Penalty;
use crate::value::{Doubt, DoubtName, Real};

/// The answer to each prompt alone, from before the load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replies {
    #[serde(flatten)]
    pub first: Reply,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Reply>,
    /// Set by `runner`, where every question of the input was graded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graded: Option<Graded>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    /// These three are empty, so that a template can read them in any cell.
    #[serde(default)]
    pub prompt_tokens: [u32; 0],
    #[serde(default)]
    pub generated_tokens: [u32; 0],
    #[serde(default)]
    pub logprobs: [Real; 0],
    pub generated_text: String,
    /// Whether the tokens were drawn at a temperature above 0.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sampled: bool,
    /// The spec's repetition penalty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub penalty: Option<Penalty>,
    pub served: Served,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Served {
    /// By the server's own count, if it gave one.
    pub prompt_tokens: Option<usize>,
    pub new_tokens: usize,
    /// The first tokens, as far as the server gave one log-probability for each.
    pub steps: Vec<Step>,
    /// Whether `generated_text` opens with reasoning, without the marks around it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_reasoning: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// How answers under load differed from the same requests' alone, where nothing could judge that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrong_under_load: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    pub name: String,
    /// Parsed, so that spaces and the order of keys do not count. What is no JSON is a text.
    pub arguments: Value,
}

impl fmt::Display for ToolCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}({})", self.name, self.arguments)
    }
}

/// One new token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub text: String,
    pub logprob: Real,
    /// The next likeliest tokens, as far as they were near enough to be chosen by rounding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alternatives: Vec<Alternative>,
}

/// A token's text and its log-probability.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Alternative(pub String, pub Real);

/// An alternative that is further behind than this many nats is left out of reports and goldens.
pub const WIDEST_GAP: f64 = 2.0;

impl Replies {
    pub fn all(&self) -> impl Iterator<Item = &Reply> {
        std::iter::once(&self.first).chain(&self.others)
    }

    /// Checks them against what was asked, and returns the doubts that they raise.
    pub fn accept(&self, requests: &Requests) -> Result<Vec<Doubt>> {
        for reply in self.all() {
            check_logprobs(reply.served.steps.iter().map(|step| step.logprob.0))?;
        }
        let contents =
            self.all().map(|own| (&own.generated_text, &own.served.steps, &own.served.tool_calls));
        let mut doubts = Vec::from_iter(
            requests.prompt.doubt_constant(contents.collect_vec().iter().all_equal()),
        );
        let Served { prompt_tokens, wrong_under_load, .. } = &self.first.served;
        doubts.extend(wrong_under_load.iter().map(|how| DoubtName::WrongUnderLoad.because(how)));
        if let Some((counted, label)) = prompt_tokens.zip(requests.prompt.prompt_tokens) {
            doubts.extend(hold_to_label(counted, label)?);
        }
        Ok(doubts)
    }

    pub fn summarise(&self) -> Facts {
        let sha256 = files::sha256(format!("{self:?}").as_bytes());
        Facts::from([
            ("text".into(), self.first.generated_text.clone()),
            ("all answers".into(), format!("{}, sha256 {sha256:.12}", self.all().count())),
        ])
    }
}

/// A prompt of `prompt_tokens` is so many words, and no word is less than a token.
fn hold_to_label(counted: usize, label: usize) -> Result<Option<Doubt>> {
    // That allows for a start token, and for a few words of two tokens.
    let slack = 2 + label / 20;
    let counts = format!("the server counted {counted} tokens in a prompt of {label}");
    if counted + slack < label {
        bail!("{counts}, so it has cut the prompt short\nhelp: give it a longer context");
    }
    Ok((counted > label + slack).then(|| {
        DoubtName::UnlikeWork
            .because(format!("{counts}, as it would with a chat template around it"))
    }))
}

/// The steps that can be compared, with the alternatives that were near.
pub fn usable_steps(mut steps: Vec<Step>, text: &str, new_tokens: usize) -> Vec<Step> {
    steps.truncate(count_usable(&steps, text, new_tokens));
    for step in &mut steps {
        step.alternatives.retain(|other| step.logprob.0 - other.1.0 <= WIDEST_GAP);
    }
    steps
}

/// How many steps are surely one token each, and whole characters.
///
/// Where a character takes several tokens, servers give its parts as U+FFFD, or fold them into one step.
fn count_usable(steps: &[Step], text: &str, new_tokens: usize) -> usize {
    // An end token need have no step.
    if steps.len() + 1 >= new_tokens && text.is_ascii() {
        return steps.len();
    }
    let is_whole = steps.len() >= new_tokens;
    let mut rest = text;
    let spelling = steps.iter().take_while(|step| {
        let after = rest.strip_prefix(&step.text).filter(|_| !step.text.contains('\u{FFFD}'));
        rest = after.unwrap_or("");
        after.is_some() && !step.text.is_empty() && (is_whole || step.text.is_ascii())
    });
    spelling.count()
}
