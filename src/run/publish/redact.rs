//! Keeps this machine's paths and the user's secrets out of a report that will be committed.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::report::{Cell, Report};
use crate::run::prepare::Plan;
use crate::spec::expand;

const HIDDEN: &str = "<hidden>";

/// Shorter values, such as `1` or `off`, are no secret and turn up everywhere by chance.
const SHORTEST_SECRET: usize = 6;

pub struct Redactor {
    /// Longest first, so that a folder does not break up a longer match.
    replacements: Vec<(String, String)>,
}

impl Redactor {
    pub fn new(plan: &Plan, scratch: &Path) -> Self {
        let mut replacements = Vec::new();
        let folders = [
            (plan.base.as_ref().map(|base| base.root.clone()), "@base"),
            (Some(scratch.into()), "…"),
            (std::path::absolute(plan.document.folder()).ok(), "."),
            (plan.document.folder().canonicalize().ok(), "."),
            (std::env::current_dir().ok(), "."),
            (std::env::home_dir(), "~"),
        ];
        for (folder, short) in folders {
            let folder = folder.filter(|folder| folder.parent().is_some());
            replacements.extend(
                folder.map(|folder| (format!("{}/", folder.display()), format!("{short}/"))),
            );
        }
        for job in plan.chosen() {
            let env = job.cell.model.env.values().map(|value| (&value.0, HIDDEN));
            let words = job
                .needs
                .command
                .iter()
                .filter(|word| word.contains("${"))
                .map(|word| (word, word.as_str()));
            let expanded = env
                .chain(words)
                .filter_map(|(written, shown)| Some((expand(written).ok()?, shown.to_owned())));
            replacements.extend(expanded.filter(|(value, shown)| {
                value.len() >= SHORTEST_SECRET && !(shown != HIDDEN && shown.contains(value))
            }));
        }
        replacements.sort_by(|(a, _), (b, _)| b.len().cmp(&a.len()).then(a.cmp(b)));
        replacements.dedup_by(|(a, _), (b, _)| a == b);
        Self { replacements }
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
            asset.path = location(&asset.path);
        }
    }

    fn text(&self, text: &str) -> String {
        location(
            &self
                .replacements
                .iter()
                .fold(text.into(), |text: String, (long, short)| text.replace(long, short)),
        )
    }
}

/// Cuts absolute paths down to their last part, and credentials and queries out of addresses.
fn location(text: &str) -> String {
    static RULES: LazyLock<[(Regex, &str); 5]> = LazyLock::new(|| {
        [
            (r"(https?://)[^/\s@]+@", "$1"),
            (r#"(https?://[^\s?"']+)\?[^\s"']+"#, "$1"),
            (r#"(^|[\s"'`(\[=:,])/(?:home|Users)/[^\s/"':]+"#, "$1~"),
            (r"^/[^:\n]*/([^/:\n]+)/?$", "…/$1"),
            (r#"(^|[\s"'`(\[=:,])(?:/[^\s/"':]+)+/"#, "$1…/"),
        ]
        .map(|(pattern, replacement)| {
            (Regex::new(pattern).expect("the pattern is valid"), replacement)
        })
    });
    RULES.iter().fold(text.into(), |text: String, (pattern, replacement)| {
        pattern.replace_all(&text, *replacement).into_owned()
    })
}

/// The spec as a report shows it.
pub fn spec(root: &Value) -> Value {
    fn clean(value: &mut Value) {
        match value {
            Value::String(text) => *text = location(text),
            Value::Array(list) => list.iter_mut().for_each(clean),
            Value::Object(table) => table
                .iter_mut()
                .filter(|(name, _)| *name != "prompt")
                .for_each(|(_, value)| clean(value)),
            _ => {}
        }
    }
    let mut root = root.clone();
    clean(&mut root);
    for model in root["models"].as_object_mut().into_iter().flat_map(|models| models.values_mut()) {
        let env = model.get_mut("env").and_then(Value::as_object_mut);
        env.into_iter().flat_map(|env| env.values_mut()).for_each(|value| *value = HIDDEN.into());
    }
    root
}
