//! Keeps this machine's paths and a plan's secrets out of files that will be committed.
//! Start at [`Redactor`].
//!
//! What a secret looks like is `console::secrets`'s to say. The terminal keeps paths whole.

use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::Plan;
use crate::console::secrets::{self, HIDDEN, Secret};
use crate::files;
use crate::plan::PathNames;
use crate::report::{Cell, Report};
use crate::spec::{Matrix, VARIABLE_PATTERN, expand, placeholder};

pub struct Redactor<'a> {
    paths: &'a PathNames,
    /// The longest comes first.
    secrets: Vec<Secret>,
    /// Likewise for the folders that paths are shown relative to.
    folders: Vec<Secret>,
}

impl<'a> Redactor<'a> {
    pub fn new(plan: &'a Plan, scratch: &Path) -> Self {
        let folders = [
            (plan.base.as_ref().map(|base| base.checkout.tree.root.clone()), "@base"),
            (Some(scratch.into()), "…"),
            (std::path::absolute(plan.document.folder()).ok(), "."),
            (plan.document.folder().canonicalize().ok(), "."),
            (std::env::current_dir().ok(), "."),
            (std::env::home_dir(), "~"),
        ];
        let folders = folders.into_iter().filter_map(|(folder, short)| {
            let folder = folder.filter(|folder| folder.parent().is_some())?;
            Some(shown_as(&format!("{}/", folder.display()), &format!("{short}/")))
        });
        let secrets = secrets_of(plan).iter().flat_map(Secret::spellings).collect_vec();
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
        let of_doubts = report.doubts.iter_mut().map(|doubt| &mut doubt.message);
        let sentences = report.warnings.iter_mut().chain(&mut report.rules.changes);
        let of_searches = report.searches.iter_mut().flat_map(|search| {
            let reasons = search.candidates.iter_mut().flat_map(|own| &mut own.reason);
            reasons.chain(search.nearest.iter_mut().map(|own| &mut own.reason))
        });
        let of_searches = of_searches.chain(report.nearest.iter_mut().map(|own| &mut own.reason));
        for message in
            of_cells.chain(of_checks).chain(of_doubts).chain(sentences).chain(of_searches)
        {
            *message = self.text(message);
        }
        for asset in &mut report.assets {
            asset.path = self.written(&asset.path);
        }
    }

    /// Cleans what a worker or the system said.
    pub fn text(&self, text: &str) -> String {
        let text = secrets::replace(text, self.secrets.iter().chain(&self.folders));
        secrets::hide(&hide_locations(&text))
    }

    /// The spec as a report shows it.
    pub fn spec(&self, root: &Value) -> Value {
        let mut root = root.clone();
        clean(&mut root, &|text| self.written(text));
        for model in root["models"].as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
            let env = model.get_mut("env").and_then(Value::as_object_mut);
            for value in env.into_iter().flat_map(|env| env.values_mut()) {
                *value = HIDDEN.into();
            }
        }
        root
    }

    /// It leaves out what is surely a credential, and is too short to give another value away.
    pub fn checksum(&self, root: &Value) -> Option<String> {
        const DIGITS: usize = 4;
        let named = secrets::named_values(root).into_iter();
        let named = named.filter(|(name, text)| secrets::is_telling_name(name) && !text.is_empty());
        let credentials = longest_first(named.map(|(_, text)| Secret::new(text)));
        let mut plain = root.clone();
        clean(&mut plain, &|text| {
            hide_locations(&secrets::replace(&self.paths.name_of(text), &credentials))
        });
        let has_hidden = self.spec(root).to_string().contains(HIDDEN);
        has_hidden.then(|| files::sha256(plain.to_string().as_bytes())[..DIGITS].into())
    }

    /// Cleans what the spec says. That must read the same on every machine, whatever the folders.
    fn written(&self, text: &str) -> String {
        let named = self.paths.name_of(text);
        secrets::hide(&hide_locations(&secrets::replace(&named, &self.secrets)))
    }
}

fn clean(value: &mut Value, shown: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = shown(text),
        Value::Array(list) => list.iter_mut().for_each(|item| clean(item, shown)),
        Value::Object(table) => {
            for (name, item) in table {
                if secrets::is_secret_number(name, item) {
                    *item = HIDDEN.into();
                }
                // A prompt is shown as the model got it, whatever looks like a path in it.
                if !(name == "prompt" && item.is_string()) {
                    clean(item, shown);
                }
            }
        }
        _ => {}
    }
}

fn longest_first(secrets: impl IntoIterator<Item = Secret>) -> Vec<Secret> {
    let distinct = secrets.into_iter().unique_by(|secret| secret.value.clone());
    distinct.sorted_by_key(|secret| std::cmp::Reverse(secret.value.len())).collect()
}

fn shown_as(value: &str, shown: &str) -> Secret {
    Secret { shown: shown.into(), ..Secret::new(value) }
}

/// Tells the console of a plan's secrets.
pub fn announce(plan: &Plan) {
    let mut found = secrets_of(plan);
    // The user must be able to find a file that a message names.
    found.retain(|secret| !(secret.value.starts_with('/') && Path::new(&secret.value).exists()));
    secrets::learn(found);
    secrets::spare(&plan.labels().iter().map(|label| label.id.as_str()).collect_vec());
}

/// Whatever came from the environment, and whatever has the name of a secret. Under `--base`, the
/// older spec's count too.
fn secrets_of(plan: &Plan) -> Vec<Secret> {
    let mut expansions = Vec::new();
    let mut hidden = Vec::new();
    let documents = plan.jobs.iter().map(|job| &job.document).chain([&plan.document]);
    for document in documents.unique_by(|document| &document.path) {
        hidden.extend(secrets::found_in(&document.root));
    }
    for (name, value) in std::env::vars_os() {
        if secrets::is_secret_name(&name.to_string_lossy()) {
            hidden.push(Secret::new(&value.to_string_lossy()));
        }
    }
    for job in &plan.jobs {
        let env = &job.cell.model.env;
        for (name, written) in env {
            let Ok(value) = expand(&written.0) else { continue };
            let is_common = !secrets::is_secret_name(name) && is_word_or_number(&value);
            hidden.push(Secret { is_common, ..Secret::new(&value) });
        }
        let server = job.needs.server.as_ref();
        let key = server.and_then(|server| std::env::var(server.key_variable.as_ref()?).ok());
        hidden.extend(key.map(|key| Secret::new(key.trim())));
        let of_programs = job.words();
        let words = of_programs.iter().chain(server.map(|server| &server.url));
        let sources = job.needs.wants.iter().chain(&job.sources).map(|want| want.source.written());
        let addresses = sources.filter(|source| source.contains("://"));
        let words = words.map(String::as_str).chain(addresses).filter(|word| word.contains("${"));
        // The variables' own values are hidden too, since a worker may print one alone.
        let words = words.flat_map(|word| [word].into_iter().chain(variables(word)));
        let parts_of_env = env
            .values()
            .flat_map(|written| variables(&written.0).filter(|variable| *variable != written.0));
        for written in words.chain(parts_of_env) {
            if let Some(value) = expand(written).ok().filter(|value| !written.contains(value)) {
                let is_common = is_word_or_number(&value);
                expansions.push(Secret { is_common, ..shown_as(&value, written) });
            }
        }
    }
    let on_axes = secrets_on_axes(&plan.spec.matrix, &plan.document.root);
    let on_axes = on_axes.iter().map(|(value, shown)| shown_as(value, shown));
    expansions.into_iter().chain(hidden).chain(on_axes).unique().collect()
}

/// Such as `warning`, `python3` or `131072`.
fn is_word_or_number(value: &str) -> bool {
    static COMMON: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[A-Za-z]{0,12}[0-9.]{0,10}$").expect("the pattern is valid")
    });
    COMMON.is_match(value)
}

fn variables(text: &str) -> impl Iterator<Item = &str> {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(VARIABLE_PATTERN).expect("the pattern is valid"));
    VARIABLE.find_iter(text).map(|found| found.as_str())
}

/// The values of the matrix's axes that are secrets or hold one, each with what may be shown of it.
pub fn secrets_on_axes(matrix: &Matrix, root: &Value) -> Vec<(String, String)> {
    let named = secrets::named_values(root).into_iter();
    let under_secret_names = named.filter(|(name, _)| secrets::is_telling_name(name));
    let fill_secrets = under_secret_names.flat_map(|(_, text)| placeholder::names(text));
    let fill_secrets = fill_secrets.collect_vec();
    let mut found = Vec::new();
    for (name, axis) in &matrix.axes {
        let role = if fill_secrets.contains(&name.as_str()) { "secret" } else { name };
        for value in &axis.0 {
            match value.as_str() {
                Some(text) if is_address(text) && hide_locations(text) != text => {
                    found.push((text.into(), hide_locations(text)));
                }
                Some(text) if secrets::is_secret(role, text) => {
                    found.push((text.into(), HIDDEN.into()));
                }
                _ => found.extend(texts_with_secrets(value).map(|text| (text, HIDDEN.into()))),
            }
        }
    }
    found
}

fn is_address(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

/// The strings that give a secret away in an axis's value, which may be a list or a table.
fn texts_with_secrets(value: &Value) -> impl Iterator<Item = String> {
    let found = secrets::found_in(value);
    let has_one = move |text: &&str| found.iter().any(|secret| text.contains(&secret.value));
    secrets::texts_in(value).into_iter().filter(has_one).map(Into::into)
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
