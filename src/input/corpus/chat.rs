//! Chats in a corpus, in OpenAI's form or ShareGPT's. Start at [`text`], or at [`Entry`].

use anyhow::{Context, Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The column that is read where a corpus has no `text`.
pub const COLUMN: &str = "messages";

/// The fields that hold what was said.
pub const SPOKEN_FIELDS: [&str; 2] = ["content", "value"];

/// One row of a corpus of prompts.
pub enum Entry {
    Text(String),
    Chat(Vec<Message>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    pub role: String,
    pub content: String,
}

#[derive(Deserialize)]
pub struct WireMessage {
    #[serde(alias = "from", default)]
    role: Value,
    /// A turn that only calls a tool has none.
    #[serde(alias = "value")]
    content: Option<Content>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

/// A part that is a picture or a sound has no text.
#[derive(Deserialize)]
struct Part {
    text: Option<String>,
}

impl Content {
    fn texts(self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![text],
            Self::Parts(parts) => parts.into_iter().filter_map(|part| part.text).collect(),
        }
    }
}

/// A chat as one document: what was said in each turn, a line apart, without the roles.
///
/// Gives `None` for a list of objects that are no messages.
pub fn text(messages: Vec<WireMessage>) -> Option<String> {
    if !messages.is_empty() && messages.iter().all(|message| message.content.is_none()) {
        return None;
    }
    let contents = messages.into_iter().filter_map(|message| message.content);
    Some(contents.flat_map(Content::texts).collect::<Vec<_>>().join("\n"))
}

impl Entry {
    /// Gives `None` for an empty one.
    pub fn parse(value: Value) -> Result<Option<Self>> {
        const NEITHER: &str = "it is neither text nor a list of messages with `role` and `content`\n\
                               help: set `column` to one that is";
        value.as_array().into_iter().flatten().try_for_each(refuse_more_than_text)?;
        let messages: Vec<WireMessage> = match value {
            Value::Null => return Ok(None),
            Value::String(text) => return Ok((!text.trim().is_empty()).then_some(Self::Text(text))),
            other => serde_json::from_value(other).ok().context(NEITHER)?,
        };
        let messages = messages.into_iter().map(Message::new).collect::<Option<Vec<_>>>();
        let messages = messages.context(NEITHER)?;
        Ok((!messages.is_empty()).then_some(Self::Chat(messages)))
    }
}

/// The help for a row that a prompt cannot hold.
pub const USE_REQUESTS: &str = "help: give a server such rows as `requests`, or leave them out";

/// A prompt without its tools or pictures would be other work than the user's.
fn refuse_more_than_text(message: &Value) -> Result<()> {
    let is_filled = |key: &str| !message[key].is_null() && message[key] != Value::Array(Vec::new());
    let role = message["role"].as_str().or(message["from"].as_str()).unwrap_or_default();
    if ["tool_calls", "function_call", "tools"].into_iter().any(is_filled)
        || ["tool", "function", "function_call", "observation"].contains(&role)
    {
        bail!("its chat has a tool's call or result, and a prompt holds only text\n{USE_REQUESTS}");
    }
    let mut parts = message["content"].as_array().into_iter().flatten();
    if is_filled("images") || parts.any(|part| !part["text"].is_string()) {
        bail!("its chat has a picture or another part that is no text\n{USE_REQUESTS}");
    }
    Ok(())
}

impl Message {
    pub fn of_user(content: &str) -> Self {
        Self { role: "user".into(), content: content.into() }
    }

    pub fn of_assistant(content: &str) -> Self {
        Self { role: "assistant".into(), content: content.into() }
    }

    fn new(wire: WireMessage) -> Option<Self> {
        let role = match wire.role.as_str()? {
            "human" => "user",
            "gpt" => "assistant",
            other => other,
        };
        let content = wire.content.map(Content::texts).unwrap_or_default().join("\n");
        Some(Self { role: role.into(), content })
    }
}
