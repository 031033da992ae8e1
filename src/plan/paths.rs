//! What reports call the absolute paths and the secrets that a spec holds. Start at [`PathNames`].

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::Value;

use crate::value::Label;

/// A path is cut to its last part, and numbered if another ends alike: `…/m.onnx`, `…2/m.onnx`.
pub struct PathNames {
    /// Each path and its name, the longest path first, so that a folder breaks up no file's path.
    names: Vec<(String, String)>,
}

impl PathNames {
    /// Names every string of a spec that is an absolute path, and each of `secrets`, which come
    /// with what may be shown of them.
    pub fn of(root: &Value, secrets: Vec<(String, String)>) -> Self {
        let mut paths = Vec::new();
        collect(root, &mut paths);
        let mut counts: HashMap<&str, usize> = HashMap::new();
        let mut names = Vec::new();
        for path in paths.into_iter().unique() {
            let Some((folder, last)) =
                path.rsplit_once('/').filter(|(folder, _)| !folder.is_empty())
            else {
                continue;
            };
            // The last part of a home folder is its user's name.
            let last = if ["/home", "/Users"].contains(&folder) { "~" } else { last };
            let count = *counts.entry(last).and_modify(|count| *count += 1).or_insert(1);
            let name =
                if count == 1 { format!("…/{last}") } else { format!("…{count}/{last}") };
            names.push((path.to_owned(), name));
        }
        for (number, (secret, shown)) in (1..).zip(secrets.into_iter().unique()) {
            names.push((secret, format!("{shown}#{number}")));
        }
        names.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
        Self { names }
    }

    /// Replaces each path that occurs in a text.
    pub fn in_text(&self, text: &str) -> String {
        self.names.iter().fold(text.into(), |text, (path, name)| text.replace(path, name))
    }

    /// What a report calls one string of the spec.
    pub fn name_of(&self, text: &str) -> String {
        let is_named = text.starts_with('/') || self.names.iter().any(|(own, _)| own == text);
        if is_named { self.in_text(text) } else { text.into() }
    }

    /// Replaces each string that is one of the paths.
    pub fn in_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.name_of(text),
            Value::Array(list) => list.iter_mut().for_each(|item| self.in_value(item)),
            Value::Object(table) => table.values_mut().for_each(|item| self.in_value(item)),
            _ => {}
        }
    }

    /// The label with the paths on its axes replaced.
    pub fn in_label(&self, label: &Label) -> Label {
        let mut axes = label.axes.clone();
        for value in axes.values_mut() {
            self.in_value(value);
        }
        Label::new(&label.model, &label.input, axes, label.pinned)
    }
}

fn collect<'a>(value: &'a Value, paths: &mut Vec<&'a str>) {
    match value {
        Value::String(text) if text.starts_with('/') && !text.contains(['\n', ':']) => {
            paths.push(text.trim_end_matches('/'));
        }
        Value::Array(list) => list.iter().for_each(|item| collect(item, paths)),
        Value::Object(table) => table.values().for_each(|item| collect(item, paths)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_path_is_replaced_inside_lists_and_tables_but_not_inside_other_text() {
        let names = PathNames { names: vec![("/data/a".into(), "a".into())] };
        let mut value = json!({ "files": ["/data/a", "see /data/a"] });

        names.in_value(&mut value);

        assert_eq!(value, json!({ "files": ["a", "see /data/a"] }));
    }

    #[test]
    fn only_an_absolute_path_gets_a_name() {
        let names =
            PathNames::of(&json!(["/data/a", "data/deep/b", "/data/c:/data/d"]), Vec::new());

        assert_eq!(names.names, [("/data/a".into(), "…/a".into())]);
    }
}
