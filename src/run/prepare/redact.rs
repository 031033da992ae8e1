//! Keeps this machine's paths and the user's secrets out of files that will be committed.
//! Start at [`Redactor`].

use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::Plan;
use crate::plan::PathNames;
use crate::report::{Cell, Report};
use crate::spec::{Matrix, expand};

const HIDDEN: &str = "<hidden>";

/// Shorter values, such as `1` or `off`, are no secret and turn up everywhere by chance.
const SHORTEST_SECRET: usize = 6;

pub struct Redactor<'a> {
    paths: &'a PathNames,
    /// Each secret and what stands for it, the longest first.
    secrets: Vec<(String, String)>,
    /// Likewise for the folders that paths are shown relative to.
    folders: Vec<(String, String)>,
}

impl<'a> Redactor<'a> {
    pub fn new(plan: &'a Plan, scratch: &Path) -> Self {
        let folders = [
            (plan.base.as_ref().map(|base| base.root.clone()), "@base"),
            (Some(scratch.into()), "…"),
            (std::path::absolute(plan.document.folder()).ok(), "."),
            (plan.document.folder().canonicalize().ok(), "."),
            (std::env::current_dir().ok(), "."),
            (std::env::home_dir(), "~"),
        ];
        let folders = folders.into_iter().filter_map(|(folder, short)| {
            let folder = folder.filter(|folder| folder.parent().is_some())?;
            Some((format!("{}/", folder.display()), format!("{short}/")))
        });
        let secrets = secrets(plan).into_iter().chain(secrets_on_axes(&plan.spec.matrix));
        Self {
            paths: &plan.paths,
            secrets: longest_first(secrets),
            folders: longest_first(folders),
        }
    }

    /// Cleans every message of the report.
    pub fn report(&self, report: &mut Report) {
        let of_cells = report.cells.iter_mut().flat_map(|cell| match cell {
            Cell::Measured(cell) => &mut cell.runtime.notes[..],
            Cell::Failed(cell) | Cell::Skipped(cell) => std::slice::from_mut(&mut cell.reason),
        });
        let of_checks = report.checks.iter_mut().map(|check| &mut check.finding.message);
        for message in of_cells.chain(of_checks).chain(&mut report.warnings) {
            *message = self.text(message);
        }
        for asset in &mut report.assets {
            asset.path = self.written(&asset.path);
        }
    }

    /// Cleans what a worker or the system said.
    pub fn text(&self, text: &str) -> String {
        let text = replace_all(text, &self.secrets);
        hide_locations(&replace_all(&text, &self.folders))
    }

    /// The spec as a report shows it.
    pub fn spec(&self, root: &Value) -> Value {
        let mut root = root.clone();
        self.clean(&mut root);
        for model in root["models"].as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
            let env = model.get_mut("env").and_then(Value::as_object_mut);
            for value in env.into_iter().flat_map(|env| env.values_mut()) {
                *value = HIDDEN.into();
            }
        }
        root
    }

    fn clean(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.written(text),
            Value::Array(list) => list.iter_mut().for_each(|item| self.clean(item)),
            Value::Object(table) => {
                for (name, item) in table {
                    // A prompt is shown as the model got it, whatever looks like a path in it.
                    if !(name == "prompt" && item.is_string()) {
                        self.clean(item);
                    }
                }
            }
            _ => {}
        }
    }

    /// Cleans what the spec says. That must read the same on every machine, whatever the folders.
    fn written(&self, text: &str) -> String {
        let named = self.paths.name_of(text);
        hide_locations(&replace_all(&named, &self.secrets))
    }
}

fn longest_first(pairs: impl IntoIterator<Item = (String, String)>) -> Vec<(String, String)> {
    let distinct = pairs.into_iter().unique_by(|(long, _)| long.clone());
    distinct.sorted_by_key(|(long, _)| std::cmp::Reverse(long.len())).collect()
}

fn replace_all(text: &str, pairs: &[(String, String)]) -> String {
    pairs.iter().fold(text.into(), |text, (long, short)| text.replace(long, short))
}

/// Whatever came from the environment, and whatever has the name of a secret.
fn secrets(plan: &Plan) -> Vec<(String, String)> {
    let mut hidden = Vec::new();
    let mut secrets = Vec::new();
    named_secrets(&plan.document.root, &mut hidden);
    for (name, value) in std::env::vars_os() {
        if is_secret_name(&name.to_string_lossy()) {
            hidden.push(value.to_string_lossy().into());
        }
    }
    for job in plan.chosen() {
        hidden.extend(job.cell.model.env.values().flat_map(|value| expand(&value.0)));
        let server = job.needs.server.as_ref();
        let key = server.and_then(|server| std::env::var(server.key_variable.as_ref()?).ok());
        hidden.extend(key.map(|key| key.trim().to_owned()));
        let words =
            job.needs.command.iter().chain(server.into_iter().flat_map(|server| &server.words));
        let sources = job.needs.wants.iter().chain(&job.sources).map(|want| want.source.written());
        let addresses = sources.filter(|source| source.contains("://"));
        for word in words.map(String::as_str).chain(addresses).filter(|word| word.contains("${")) {
            // The variables' own values are hidden too, since a worker may print one alone.
            for written in [word].into_iter().chain(variables(word)) {
                let value = expand(written).ok().filter(|value| !written.contains(value));
                secrets.extend(value.map(|value| (value, written.to_owned())));
            }
        }
    }
    secrets.extend(hidden.into_iter().map(|value| (value, HIDDEN.into())));
    secrets.retain(|(value, _)| value.len() >= SHORTEST_SECRET);
    secrets
}

fn variables(text: &str) -> impl Iterator<Item = &str> {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{\w+\}").expect("the pattern is valid"));
    VARIABLE.find_iter(text).map(|found| found.as_str())
}

/// Finds `api_key = "…"` in any table, and `--token=…` or `--token …` in any list.
fn named_secrets(value: &Value, found: &mut Vec<String>) {
    let mut named: Vec<(&str, &str)> = Vec::new();
    match value {
        Value::Object(table) => {
            named.extend(
                table.iter().filter_map(|(name, item)| Some((name.as_str(), item.as_str()?))),
            );
            table.values().for_each(|item| named_secrets(item, found));
        }
        Value::Array(list) => {
            let whole = list.iter().filter_map(Value::as_str).collect_vec();
            // One word may be a whole command line, as after `sh -c`.
            let split = whole.iter().flat_map(|word| word.split_whitespace());
            let split = split.map(|word| word.trim_matches(['"', '\''])).collect_vec();
            for words in [whole, split] {
                named.extend(words.iter().filter_map(|word| word.split_once('=')));
                let pairs = words.into_iter().tuple_windows();
                named.extend(pairs.filter(|(flag, _): &(&str, &str)| flag.starts_with('-')));
            }
            list.iter().for_each(|item| named_secrets(item, found));
        }
        _ => {}
    }
    named.retain(|(name, text)| is_secret(name, text));
    found.extend(named.into_iter().map(|(_, text)| text.to_owned()));
}

/// The values of the matrix's axes that are secrets or hold one, each with what may be shown of it.
pub fn secrets_on_axes(matrix: &Matrix) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (name, axis) in &matrix.axes {
        for text in axis.0.iter().filter_map(Value::as_str) {
            let is_address = text.starts_with("http://") || text.starts_with("https://");
            if is_address && hide_locations(text) != text {
                found.push((text.into(), hide_locations(text)));
            } else if is_secret(name, text) && text.len() >= SHORTEST_SECRET {
                found.push((text.into(), HIDDEN.into()));
            }
        }
    }
    found
}

/// A special token, such as `<eos>`, a placeholder, a variable and another flag are no secrets.
fn is_secret(name: &str, text: &str) -> bool {
    let is_harmless = ["<", "[", "{{", "${", "-"].iter().any(|start| text.starts_with(start));
    is_secret_name(name) && !is_harmless
}

fn is_secret_name(name: &str) -> bool {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        // The first words are telling by themselves, and the others also end "monkey" and "oauth".
        let anywhere = "api_?key|secret|password|passwd|credentials?|authorization";
        let pattern = format!("((?i:{anywhere}|(^|[-_.])(key|token|auth))|[a-z](Key|Token|Auth))$");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    SECRET.is_match(name)
}

/// Cuts absolute paths down to their last part, and credentials and queries out of addresses.
fn hide_locations(text: &str) -> String {
    static RULES: LazyLock<[(Regex, &str); 7]> = LazyLock::new(|| {
        [
            (r"([a-z][a-z0-9+]*://)[^/\s]*:[^/\s]*@|(https?://)[^/\s@]+@", "$1$2"),
            (r#"(https?://[^\s?"']+)\?[^\s"']+"#, "$1"),
            // A user's name may have a space in it, where more of the path follows.
            (
                r#"(^|[\s"'`(\[=:,]|file://|-[A-Z])(?:/mnt/\w)?/(?:home|Users)/[^/\n"':]{1,32}/"#,
                "$1~/",
            ),
            (r#"(^|[\s"'`(\[=:,]|file://|-[A-Z])(?:/mnt/\w)?/(?:home|Users)/[^\s/"':]+"#, "$1~"),
            (r"^/[^:\n]*/([^/:\n]+)/?$", "…/$1"),
            (r#"(file://|(?:^|\s)-[A-Z])(?:/[^\s/"':]+)+/"#, "$1…/"),
            (r#"(^|[\s"'`(\[=:,])(?:/[^\s/"':]+)+/"#, "$1…/"),
        ]
        .map(|(pattern, short)| (Regex::new(pattern).expect("the pattern is valid"), short))
    });
    RULES.iter().fold(text.into(), |text: String, (pattern, short)| {
        pattern.replace_all(&text, *short).into_owned()
    })
}
