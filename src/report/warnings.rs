//! The sentences in a report's `warnings`. Start at [`gather`].

use std::fmt;
use std::hash::Hash;

use indexmap::IndexMap;
use itertools::Itertools;

/// Each remark once, as a line that names the cells which it is about.
pub fn gather<'a, T: fmt::Display + Eq + Hash>(
    remarks: impl IntoIterator<Item = (&'a str, T)>,
) -> Vec<String> {
    let mut cells: IndexMap<T, Vec<&str>> = IndexMap::new();
    for (id, remark) in remarks {
        cells.entry(remark).or_default().push(id);
    }
    cells.iter().map(|(remark, ids)| format!("{}: {remark}", name_some(ids))).collect()
}

/// The first few ids, and how many more there are.
pub fn name_some(ids: &[impl fmt::Display]) -> String {
    const NAMED: usize = 4;
    let named = ids.iter().take(NAMED).join(", ");
    if ids.len() <= NAMED { named } else { format!("{named} and {} more", ids.len() - NAMED) }
}
