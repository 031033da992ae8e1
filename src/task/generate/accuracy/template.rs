//! The setting `template`: MiniJinja over a row's cells. Start at [`Template`].

use std::collections::HashSet;

use anyhow::{Result, anyhow};
use itertools::Itertools;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};

use crate::value::Table;

const NAME: &str = "template";
const MOST_STEPS: u64 = 1_000_000;

pub struct Template {
    environment: Environment<'static>,
    /// The names that it reads.
    pub names: HashSet<String>,
}

impl Template {
    pub fn new(source: &str) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(MOST_STEPS));
        // A null is an empty text, as the same row has it in CSV.
        environment.set_formatter(|output, _, value| {
            Ok(if value.is_none() { Ok(()) } else { output.write_str(&value.to_string()) }?)
        });
        environment.add_template_owned(NAME, source.replace("\r\n", "\n"))?;
        let names = environment.get_template(NAME)?.undeclared_variables(false);
        Ok(Self { environment, names })
    }

    pub fn render(&self, cells: &Table) -> Result<String> {
        self.environment.get_template(NAME)?.render(Value::from(Serde(cells))).map_err(|cause| {
            let columns = cells.keys().take(100).join("`, `");
            anyhow!("`template`: {cause}\nhelp: the row's columns are `{columns}`")
        })
    }
}
