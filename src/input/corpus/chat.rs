//! A conversation as one document: what was said in each turn, a line apart, without the roles.

use serde::Deserialize;

/// The column that is read where a corpus has no `text`.
pub const COLUMN: &str = "messages";

/// The fields that hold what was said, in OpenAI's form and in ShareGPT's.
pub const SPOKEN_FIELDS: [&str; 2] = ["content", "value"];

#[derive(Deserialize)]
pub struct Message {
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

/// Gives `None` for a list of objects that are no messages.
pub fn text(messages: Vec<Message>) -> Option<String> {
    if !messages.is_empty() && messages.iter().all(|message| message.content.is_none()) {
        return None;
    }
    let mut turns = Vec::new();
    for content in messages.into_iter().filter_map(|message| message.content) {
        match content {
            Content::Text(text) => turns.push(text),
            Content::Parts(parts) => turns.extend(parts.into_iter().filter_map(|part| part.text)),
        }
    }
    Some(turns.join("\n"))
}
