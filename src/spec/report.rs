//! The `[report]` table: what a report's files are called, and when they are rewritten.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::placeholder;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReportKeys {
    /// names the files, with "{{ name }}" and "{{ platform }}" filled in; by default the spec's name
    #[schemars(length(min = 1))]
    name: Option<String>,
    /// "on-change" leaves the files alone unless a verdict, output, asset or figure has changed
    #[serde(default)]
    pub update: Update,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Update {
    #[default]
    Always,
    OnChange,
}

impl ReportKeys {
    pub const PLACEHOLDERS: [&str; 2] = ["name", "platform"];

    /// What the report's files are called, for a spec of this name.
    pub fn name(&self, spec_name: &str, platform: &str) -> String {
        let Some(pattern) = &self.name else { return spec_name.into() };
        let names = Self::PLACEHOLDERS.map(String::from);
        let values = names.into_iter().zip([spec_name.into(), platform.into()]).collect();
        placeholder::fill_text(pattern, &values)
    }
}
