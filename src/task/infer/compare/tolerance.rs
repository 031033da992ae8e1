//! The tolerances of `infer`, and which of them judges a tensor. Start at [`rule`].

use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use super::boxes::BoxKeys;
use crate::check::tensor::{Allowance, Side, TensorRule};

#[derive(Deserialize, JsonSchema)]
pub struct Tolerance {
    #[serde(flatten)]
    every_output: TensorKeys,
    #[serde(flatten)]
    pub boxes: BoxKeys,
    /// tolerances for single output tensors, by name
    #[serde(default)]
    outputs: IndexMap<String, TensorKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct TensorKeys {
    /// each element may be off by atol + rtol × |expected|
    #[schemars(range(min = 0))]
    atol: Option<f64>,
    #[schemars(range(min = 0))]
    rtol: Option<f64>,
    /// in place of atol and rtol: the least cosine similarity of each row
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    cosine: Option<f64>,
    /// in place of atol and rtol: each row's best k positions must be the same
    top_k: Option<NonZeroUsize>,
    /// in place of all those: the least share of an item's pixels, tags or words that are the same
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    agreement: Option<f64>,
}

impl Tolerance {
    /// Whether it says anything of tensors.
    pub fn judges_tensors(&self) -> bool {
        self.every_output.says_anything() || !self.outputs.is_empty()
    }
}

impl TensorKeys {
    fn says_anything(&self) -> bool {
        self.judges_numbers() || self.agreement.is_some()
    }

    fn judges_numbers(&self) -> bool {
        self.judges_elements() || self.judges_rows()
    }

    fn judges_elements(&self) -> bool {
        self.atol.is_some() || self.rtol.is_some()
    }

    fn judges_rows(&self) -> bool {
        self.cosine.is_some() || self.top_k.is_some()
    }
}

/// Those that apply to an output that goes by any of `names`, the most specific first.
fn tables<'a>(tolerances: &'a [Tolerance], names: [&str; 2]) -> Vec<&'a TensorKeys> {
    let named =
        tolerances.iter().cartesian_product(names).filter_map(|(own, name)| own.outputs.get(name));
    named.chain(tolerances.iter().map(|tolerance| &tolerance.every_output)).collect()
}

/// The `agreement` of the most specific table that says anything of such an output.
pub fn agreement(tolerances: &[Tolerance], names: [&str; 2]) -> Result<Option<f64>> {
    let mut tables = tables(tolerances, names).into_iter();
    match tables.find(|keys| keys.says_anything()) {
        Some(keys) if keys.judges_numbers() && keys.agreement.is_some() => {
            bail!(
                "`agreement` takes the place of the other tolerances in its table\nhelp: keep one kind"
            )
        }
        keys => Ok(keys.and_then(|keys| keys.agreement)),
    }
}

/// Whether a table names this output, or the most specific that says anything bounds its numbers.
pub fn asks_for(tolerances: &[Tolerance], name: &str) -> bool {
    let mut general = tolerances.iter().map(|tolerance| &tolerance.every_output);
    let deciding = general.find(|keys| keys.says_anything());
    deciding.is_some_and(TensorKeys::judges_numbers) || has_table(tolerances, name)
}

/// Whether an output has a table of its own.
pub fn has_table(tolerances: &[Tolerance], name: &str) -> bool {
    tolerances.iter().any(|tolerance| tolerance.outputs.contains_key(name))
}

/// The rule for an output that goes by any of `names`, and why it is not the one that was asked.
///
/// A rule for rows gives way to one for elements where it could not fail, or means nothing.
pub fn rule(
    tolerances: &[Tolerance],
    names: [&str; 2],
    reference: &Side,
) -> (TensorRule, Option<String>) {
    let tables = tables(tolerances, names);
    let named_tables = tables.len() - tolerances.len();
    let allowance = allowance(&tables, reference);
    let by_elements = TensorRule { elements: Some(allowance), cosine: None, top_k: None };
    // The most specific table that says anything chooses between elements and rows.
    let deciding = tables.iter().find_position(|keys| keys.judges_numbers());
    let Some((position, keys)) = deciding else { return (by_elements, None) };

    let width = reference.row_width();
    // Bytes are often scores whose scale a worker did not pass on, and their order still counts.
    let is_integer = reference.is_plain_integer() && position >= named_tables;
    let are_ids = is_integer && reference.tensor.dtype().size() > 1;
    let cosine = keys.cosine.filter(|_| width > 1 && !is_integer);
    let top_k = keys.top_k.map(usize::from).filter(|&k| k < width && !are_ids);
    if keys.judges_rows() && cosine.is_none() && top_k.is_none() {
        let data = if is_integer { "plain integers".into() } else { format!("rows of {width}") };
        let note = format!("compared by element, since a rule for rows does not suit {data}");
        return (by_elements, Some(note));
    }
    (TensorRule { elements: keys.judges_elements().then_some(allowance), cosine, top_k }, None)
}

fn allowance(tables: &[&TensorKeys], reference: &Side) -> Allowance {
    const USUAL_ATOL: f64 = 1e-5;
    // Token 30,010 is not nearly token 30,000.
    let default_rtol = if reference.is_plain_integer() { 0.0 } else { 1e-3 };
    let atol = tables.iter().find_map(|keys| keys.atol).unwrap_or_else(|| {
        // Among very small values, the usual one would pass anything.
        let greatest = reference.greatest_magnitude();
        if greatest > 0.0 { USUAL_ATOL.min(greatest / 10.0) } else { USUAL_ATOL }
    });
    Allowance { atol, rtol: tables.iter().find_map(|keys| keys.rtol).unwrap_or(default_rtol) }
}
