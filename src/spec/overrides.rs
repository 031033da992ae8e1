//! Values that the command line sets in a spec. Start at [`Override`].

use std::collections::HashMap;

use serde_json::Value;
use toml::de::DeValue;

use super::Key;

/// A value set from the command line.
#[derive(Clone, Debug)]
pub struct Override {
    /// The flag as typed, for error messages.
    pub flag: String,
    pub key: Key,
    pub value: Value,
}

impl Override {
    /// Reads `key.path=value`. A value that is not TOML is text, so paths need no quotes.
    pub fn parse(setting: &str) -> Result<Self, String> {
        // A quoted part of the key may hold `=` too.
        let (key, text) = setting
            .match_indices('=')
            .find_map(|(at, _)| Some((parse_key(&setting[..at])?, &setting[at + 1..])))
            .ok_or("expected `key.path=value`, such as `run.timed=20`")?;
        let parsed = DeValue::parse(text)
            .ok()
            .map(|value| super::document::plain(value.get_ref(), &key, &mut HashMap::new()));
        let value = parsed.filter(|value| !value.is_null()).unwrap_or_else(|| text.into());
        Ok(Self { flag: format!("--set {setting}"), key, value })
    }

    /// Where this sets a key of `[run]`, removes what would outrank or contradict it.
    pub(super) fn remove_rivals(&self, root: &mut Value) {
        let parts: Vec<&str> = self.key.0.iter().map(String::as_str).collect();
        match parts[..] {
            ["run", name] => {
                remove_run_key(root, rival_of(name));
                let models = root.get_mut("models").and_then(Value::as_object_mut);
                for model in models.into_iter().flat_map(|models| models.values_mut()) {
                    remove_run_key(model, Some(name));
                    remove_run_key(model, rival_of(name));
                }
            }
            ["models", model, "run", name] => {
                if let Some(model) = root["models"].get_mut(model) {
                    remove_run_key(model, rival_of(name));
                }
            }
            _ => {}
        }
    }
}

fn parse_key(text: &str) -> Option<Key> {
    let mut value = &Value::Object(toml::from_str(&format!("{text} = 0")).ok()?);
    let mut key = Key::default();
    while let Some((name, inner)) = value.as_object().and_then(|table| table.iter().next()) {
        key = key.join(name);
        value = inner;
    }
    (!key.0.is_empty()).then_some(key)
}

/// The key of `[run]` that cannot stand beside this one.
fn rival_of(name: &str) -> Option<&'static str> {
    match name {
        "timed" => Some("duration"),
        "duration" => Some("timed"),
        _ => None,
    }
}

fn remove_run_key(holder: &mut Value, name: Option<&str>) {
    if let Some(name) = name
        && let Some(run) = holder.get_mut("run").and_then(Value::as_object_mut)
    {
        run.shift_remove(name);
    }
}
