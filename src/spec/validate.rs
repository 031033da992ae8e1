//! Checks a spec against `schema/spec.schema.json`, and words each fault for a TOML author.

use std::sync::LazyLock;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use serde_json::Value;

use super::{Key, Problem};
use crate::value::axis_text;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../schema/spec.schema.json")).expect("the schema is JSON")
});

pub fn problems(root: &Value) -> Vec<Problem> {
    let validator = jsonschema::validator_for(&SCHEMA).expect("the schema is valid");
    validator.iter_errors(root).flat_map(|error| explain(&error)).collect()
}

fn explain(error: &ValidationError) -> Vec<Problem> {
    let key = Key::from_pointer(error.instance_path().as_str());
    let found: &Value = error.instance();
    let must =
        |what: String| key.problem(format!("`{key}` must be {what}, not {}", describe(found)));
    let place = if key.0.is_empty() { "the spec".into() } else { format!("`{key}`") };
    let problem = match error.kind() {
        Kind::AdditionalProperties { unexpected } => {
            let known = || {
                rule(error)["properties"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(name, _)| name.as_str())
            };
            let unknown = |name: &String| {
                key.join(name)
                    .problem(format!("unknown key `{name}` in {place}"))
                    .at_name()
                    .suggest(name, known())
            };
            return unexpected.iter().map(unknown).collect();
        }
        Kind::AnyOf { context: forms } => {
            // The form whose type fits is the one that was meant, so its complaints are the useful ones.
            let wrong_type = |inner: &ValidationError| {
                matches!(inner.kind(), Kind::Type { .. })
                    && inner.instance_path().as_str() == error.instance_path().as_str()
            };
            match forms.iter().find(|form| !form.iter().any(wrong_type)) {
                Some(form) => return form.iter().flat_map(explain).collect(),
                None => must(
                    forms
                        .iter()
                        .flatten()
                        .filter(|inner| wrong_type(inner))
                        .map(expected_type)
                        .collect::<Vec<_>>()
                        .join(" or "),
                ),
            }
        }
        Kind::Required { property } => {
            let name = axis_text(property);
            let problem = key.problem(format!("{place} needs `{name}`")).at_name();
            match rule(error)["properties"][&name]["description"].as_str() {
                Some(meaning) => problem.help(format!("add `{name}`: {meaning}")),
                None => problem,
            }
        }
        Kind::Enum { options } => {
            let known = options.as_array().into_iter().flatten().filter_map(Value::as_str);
            let name = axis_text(found);
            key.problem(format!("`{key}` cannot be {}", describe(found))).suggest(&name, known)
        }
        Kind::Type { .. } => must(expected_type(error)),
        Kind::Constant { expected_value } => must(expected_value.to_string()),
        Kind::Minimum { limit } => must(format!("at least {limit}")),
        Kind::ExclusiveMinimum { limit } => must(format!("above {limit}")),
        Kind::ExclusiveMaximum { limit } => must(format!("below {limit}")),
        Kind::Maximum { limit } => must(format!("at most {limit}")),
        Kind::Pattern { .. } => {
            must(rule(error)["title"].as_str().unwrap_or("of another form").into())
        }
        Kind::MinItems { limit: 1 }
        | Kind::MinProperties { limit: 1 }
        | Kind::MinLength { limit: 1 } => key.problem(format!("`{key}` must not be empty")),
        Kind::UniqueItems => key.problem(format!("`{key}` has a value twice")),
        _ => key.problem(format!("`{key}`: {error}")),
    };
    vec![problem]
}

/// The part of the schema that holds the rule which `error` broke.
fn rule(error: &ValidationError) -> &'static Value {
    let holder = error.schema_path().as_str().rsplit_once('/').map_or("", |(holder, _)| holder);
    SCHEMA.pointer(holder).unwrap_or(&Value::Null)
}

fn expected_type(error: &ValidationError) -> String {
    let kinds = &rule(error)["type"];
    let kinds = kinds.as_array().map_or(std::slice::from_ref(kinds), Vec::as_slice);
    let words = kinds.iter().map(|kind| match kind.as_str() {
        Some("integer") => "a whole number",
        Some("number") => "a number",
        Some("string") => "a string",
        Some("boolean") => "true or false",
        Some("array") => "a list",
        _ => "a table",
    });
    words.collect::<Vec<_>>().join(" or ")
}

fn describe(value: &Value) -> String {
    match value {
        Value::Null => "a number out of range".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a table".into(),
        plain => plain.to_string(),
    }
}
