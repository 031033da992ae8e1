//! The doubts that a run has raised, each with the cells that it is about. Start at [`RaisedDoubt`].

use std::collections::HashMap;
use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::warnings;
use crate::value::{Aspect, DoubtName};

/// A reason why a figure or an answer may not mean what it seems to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RaisedDoubt {
    pub name: DoubtName,
    pub about: Aspect,
    /// The id of each cell that it was seen in.
    pub cells: Vec<String>,
    /// If there is one, the doubt is only about those cells' comparison with this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
    pub message: String,
    /// Whether the spec's `accept` names it, so that it withholds nothing.
    pub accepted: bool,
}

/// Its sentence among a report's warnings.
impl fmt::Display for RaisedDoubt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cells = warnings::name_some(&self.cells);
        let kind = if self.accepted { "accepted doubt" } else { "doubt" };
        write!(f, "{cells}: {} ({kind}: {})", self.message, self.name)
    }
}

/// The doubts that the spec does not accept, by the id of each of their cells.
pub struct OpenDoubts<'a>(HashMap<&'a str, Vec<&'a RaisedDoubt>>);

impl<'a> OpenDoubts<'a> {
    pub fn among(doubts: &'a [RaisedDoubt]) -> Self {
        let open = doubts.iter().filter(|doubt| !doubt.accepted);
        let by_cell = open.flat_map(|doubt| doubt.cells.iter().map(move |id| (id.as_str(), doubt)));
        Self(by_cell.into_group_map())
    }

    /// The name of each that was seen in one cell.
    pub fn names_in(&self, id: &str) -> impl Iterator<Item = DoubtName> {
        self.0.get(id).into_iter().flatten().map(|doubt| doubt.name)
    }

    /// Those under a figure of these cells: one cell's own, or one that compares them.
    pub fn on(&self, ids: &[&str], aspect: Aspect) -> Vec<&'a RaisedDoubt> {
        self.between(ids, ids, aspect)
    }

    /// Those about one of `ids`, alone or against one of `partners`.
    pub fn between(&self, ids: &[&str], partners: &[&str], aspect: Aspect) -> Vec<&'a RaisedDoubt> {
        let of_cells = ids.iter().filter_map(|id| self.0.get(id)).flatten().copied();
        of_cells
            .filter(|doubt| doubt.name.aspects().contains(&aspect))
            .filter(|doubt| doubt.against.as_deref().is_none_or(|other| partners.contains(&other)))
            .unique_by(|doubt| doubt.name)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_docs_list_every_doubt_with_what_it_is_about_and_its_remedy() {
        let schema = schemars::schema_for!(DoubtName).to_value();
        let names: Vec<DoubtName> = serde_json::from_value(schema["enum"].clone()).unwrap();
        let in_code = names.iter().map(|name| {
            let about = name.aspects().iter().map(|aspect| json!(aspect).to_string()).join(", ");
            [format!("`{name}`"), about.replace('"', "")]
        });
        let rows =
            include_str!("../../docs/doubts.md").lines().filter(|line| line.starts_with("| `"));
        let in_docs = rows.map(|row| {
            let [_, name, about, when, remedy, _] =
                row.split('|').map(str::trim).collect_array().unwrap();
            assert!(!when.is_empty() && !remedy.is_empty(), "{name}");
            [name, about].map(String::from)
        });

        assert_eq!(in_docs.sorted().collect_vec(), in_code.sorted().collect_vec());
    }
}
