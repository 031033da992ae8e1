//! A template, and the escaping that its file's ending asks for. Start at [`Template`].

use std::path::Path;

use anyhow::{Result, anyhow};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};

use crate::files;
use crate::text;

const MAX_SOURCE_BYTES: u64 = 1 << 20;
/// Each 64 bytes made counts as a step too, so this bounds memory as well as time.
const MAX_STEPS: u64 = 20_000_000;

/// A user's template is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Faulty(String);

pub struct Template {
    /// The file of a user's own.
    path: Option<String>,
    ending: String,
    source: String,
}

impl Template {
    pub(super) fn built_in(ending: &str, source: &str) -> Self {
        Self { path: None, ending: ending.into(), source: source.into() }
    }

    /// Finds faults of syntax now, before anything is measured.
    pub fn read(path: &Path) -> Result<Self> {
        let source = files::read_text(path, MAX_SOURCE_BYTES)
            .map_err(|cause| Faulty(format!("{cause:#}")))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let bare = [".j2", ".jinja", ".jinja2"]
            .iter()
            .find_map(|ending| name.strip_suffix(ending))
            .unwrap_or(&name);
        let template = Self {
            path: Some(path.display().to_string()),
            ending: files::file_name(bare),
            source: source.replace("\r\n", "\n"),
        };
        template
            .environment()?
            .template_from_str(&template.source)
            .map_err(|cause| template.fault(&cause))?;
        Ok(template)
    }

    /// What follows the report's name in the rendered file's.
    pub fn ending(&self) -> &str {
        &self.ending
    }

    pub(super) fn render(&self, variables: &Value) -> Result<String> {
        self.environment()?.render_str(&self.source, variables).map_err(|cause| self.fault(&cause))
    }

    fn fault(&self, cause: &Error) -> anyhow::Error {
        let Some(path) = &self.path else {
            return anyhow!("cannot render the .{} report: {cause}", self.ending);
        };
        let what = match (cause.kind(), cause.detail()) {
            (ErrorKind::OutOfFuel, _) => {
                format!("the template takes over the limit of {MAX_STEPS} steps")
            }
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        let number = cause.line().unwrap_or(1);
        let line = self.source.lines().nth(number.saturating_sub(1)).unwrap_or("");
        let help = "help: docs/reports.md lists the variables; \
                    `runner render` tries a template on a saved report";
        Faulty(format!("{path}:{number}: {what}\n{number:>4} | {line:.160}\n{help}")).into()
    }

    fn environment(&self) -> Result<Environment<'static>> {
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .keep_trailing_newline(true)
                .build()?,
        );
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_fuel(self.path.as_ref().map(|_| MAX_STEPS));
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        let escape: fn(&str) -> String = match self.ending.to_lowercase().rsplit('.').next() {
            Some("md" | "markdown") => text::markdown,
            Some("html" | "htm" | "xml" | "svg") => text::xml,
            Some("csv") => text::csv,
            _ => text::printable,
        };
        // Whatever a template prints is escaped for its format, unless a filter vouched for it.
        environment.set_formatter(move |output, _, value| {
            let text = if value.is_none() { String::new() } else { value.to_string() };
            Ok(output.write_str(&if value.is_safe() || value.is_number() {
                text
            } else {
                escape(&text)
            })?)
        });
        environment.add_filter("number", text::number);
        environment.add_filter("fenced", |text: &str| Value::from_safe_string(text::fenced(text)));
        environment.add_filter("json", |value: Value| {
            let json = files::to_json(&value)
                .map_err(|cause| Error::new(ErrorKind::BadSerialization, cause.to_string()));
            json.map(|text| Value::from_safe_string(text.trim_end().into()))
        });
        Ok(environment)
    }
}
