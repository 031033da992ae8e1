//! Checks a spec against its JSON Schema, and words each fault for a TOML author.

use itertools::Itertools;
use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use serde_json::Value;

use super::references::members;
use super::{Key, Problem};
use crate::value::axis_text;

/// Every way in which `root` breaks the schema.
pub fn problems(root: &Value, schema: &Value) -> Vec<Problem> {
    let validator = jsonschema::validator_for(schema).expect("the schema is valid");
    validator.iter_errors(root).flat_map(|error| explain(&error, schema)).collect()
}

/// The numbers in any of `roots` that are out of their bounds.
pub fn broken_bounds(roots: &[Value], schema: &Value) -> Vec<Problem> {
    if roots.is_empty() {
        return Vec::new();
    }
    let validator = jsonschema::validator_for(schema).expect("the schema is valid");
    let errors = roots.iter().flat_map(|root| validator.iter_errors(root));
    let of_bounds = errors.filter(|error| {
        matches!(
            error.kind(),
            Kind::Minimum { .. }
                | Kind::Maximum { .. }
                | Kind::ExclusiveMinimum { .. }
                | Kind::ExclusiveMaximum { .. }
        )
    });
    of_bounds.flat_map(|error| explain(&error, schema)).collect()
}

/// The numbers that JSON cannot hold, such as `inf`, and that were therefore read as null.
pub fn lost_numbers(key: &Key, value: &Value) -> Vec<Problem> {
    if value.is_null() {
        let problem = key.problem(format!("`{key}` is a number out of range"));
        return vec![problem.help("write a finite number, or put it in quotes as a text")];
    }
    let inner = members(value).into_iter();
    inner.flat_map(|(name, member)| lost_numbers(&key.join(name), member)).collect()
}

fn explain(error: &ValidationError, schema: &Value) -> Vec<Problem> {
    let key = Key::from_pointer(error.instance_path().as_str());
    let found: &Value = error.instance();
    let rule = broken_rule(error, schema);
    let must =
        |what: String| key.problem(format!("`{key}` must be {what}, not {}", describe(found)));
    let problem = match error.kind() {
        Kind::AdditionalProperties { unexpected } => {
            return unexpected.iter().map(|name| unknown_key(&key, name, rule)).collect();
        }
        Kind::AnyOf { context: forms } => {
            // The form whose type fits is the one that was meant, so its complaints are useful.
            let meant =
                forms.iter().find(|form| !form.iter().any(|inner| is_type_of(inner, error)));
            if let Some(form) = meant {
                return form.iter().flat_map(|inner| explain(inner, schema)).collect();
            }
            let of_types = forms.iter().flatten().filter(|inner| is_type_of(inner, error));
            must(of_types.map(|inner| allowed_types(broken_rule(inner, schema))).join(" or "))
        }
        Kind::Required { property } => missing_key(&key, &axis_text(property), rule),
        Kind::Enum { options } => {
            let known = options.as_array().into_iter().flatten().filter_map(Value::as_str);
            let name = axis_text(found);
            key.problem(format!("`{key}` cannot be {}", describe(found))).suggest(&name, known)
        }
        Kind::Type { .. } => must(allowed_types(rule)),
        Kind::Constant { expected_value } => must(expected_value.to_string()),
        Kind::Minimum { limit } => must(format!("at least {limit}")),
        Kind::ExclusiveMinimum { limit } => must(format!("above {limit}")),
        Kind::ExclusiveMaximum { limit } => must(format!("below {limit}")),
        Kind::Maximum { limit } => must(format!("at most {limit}")),
        Kind::Pattern { .. } => must(rule["title"].as_str().unwrap_or("of another form").into()),
        Kind::MinItems { limit: 1 }
        | Kind::MinProperties { limit: 1 }
        | Kind::MinLength { limit: 1 } => key.problem(format!("`{key}` must not be empty")),
        Kind::UniqueItems => key.problem(format!("`{key}` has a value twice")),
        _ => key.problem(format!("`{key}`: {error}")),
    };
    vec![problem]
}

fn unknown_key(table: &Key, name: &str, rule: &Value) -> Problem {
    let known = rule["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let message = format!("unknown key `{name}` in {}", table_name(table));
    table.join(name).problem(message).at_name().suggest(name, known)
}

fn missing_key(table: &Key, name: &str, rule: &Value) -> Problem {
    let problem = table.problem(format!("{} needs `{name}`", table_name(table))).at_name();
    match rule["properties"][name]["description"].as_str() {
        Some(meaning) => problem.help(format!("add `{name}`: {meaning}")),
        None => problem,
    }
}

fn table_name(table: &Key) -> String {
    if table.0.is_empty() { "the spec".into() } else { format!("`{table}`") }
}

/// Whether `inner` says that the value which `outer` is about has the wrong type.
fn is_type_of(inner: &ValidationError, outer: &ValidationError) -> bool {
    matches!(inner.kind(), Kind::Type { .. })
        && inner.instance_path().as_str() == outer.instance_path().as_str()
}

/// The part of the schema that holds the rule which `error` broke.
fn broken_rule<'a>(error: &ValidationError, schema: &'a Value) -> &'a Value {
    let holder = error.schema_path().as_str().rsplit_once('/').map_or("", |(holder, _)| holder);
    schema.pointer(holder).unwrap_or(&Value::Null)
}

fn allowed_types(rule: &Value) -> String {
    let kinds = &rule["type"];
    let kinds = kinds.as_array().map_or(std::slice::from_ref(kinds), Vec::as_slice);
    let mut words = kinds.iter().map(|kind| match kind.as_str() {
        Some("integer") => "a whole number",
        Some("number") => "a number",
        Some("string") => "a string",
        Some("boolean") => "true or false",
        Some("array") => "a list",
        _ => "a table",
    });
    words.join(" or ")
}

fn describe(value: &Value) -> String {
    match value {
        Value::Null => "a number out of range".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a table".into(),
        plain => plain.to_string(),
    }
}
