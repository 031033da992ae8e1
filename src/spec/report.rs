//! The `[report]` table: what a report's files are called, and when they are rewritten.

use schemars::JsonSchema;
use serde::Deserialize;

use super::placeholder;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReportKeys {
    /// names the files, with "{{ name }}" and "{{ platform }}" filled in; by default the spec's name
    #[schemars(length(min = 1))]
    name: Option<String>,
    /// "on-change" leaves the files alone unless a verdict, output, asset or figure has changed
    #[serde(default)]
    pub update: Update,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Update {
    #[default]
    Always,
    OnChange,
}

impl ReportKeys {
    pub const PLACEHOLDERS: [&str; 2] = ["name", "platform"];

    pub fn name(&self, spec: &str, platform: &str) -> String {
        let values = Self::PLACEHOLDERS
            .into_iter()
            .zip([spec, platform])
            .map(|(name, value)| (name.into(), value.into()));
        self.name
            .as_ref()
            .map_or(spec.into(), |name| placeholder::fill_text(name, &values.collect()))
    }
}
