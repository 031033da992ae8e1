//! A server's answer, which has pieces of text where a local model's has ids. Start at [`Served`].

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Completion;
use crate::task::generate::output::Generation;
use crate::value::Real;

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
    /// How an answer under load differed from the same request's alone, if no near tie explains that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrong_under_load: Option<String>,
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

impl Served {
    pub fn generation(completion: Completion) -> Generation {
        let Completion { answer, text, has_reasoning, mut steps, .. } = completion;
        steps.truncate(count_usable(&steps, &text, answer.new_tokens()));
        for step in &mut steps {
            step.alternatives.retain(|other| step.logprob.0 - other.1.0 <= WIDEST_GAP);
        }
        let served = Self {
            prompt_tokens: answer.usage.map(|usage| usage.prompt).filter(|&count| count > 0),
            new_tokens: answer.new_tokens(),
            steps,
            has_reasoning,
            wrong_under_load: None,
        };
        Generation { generated_text: text, served: Some(served), ..Generation::default() }
    }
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
