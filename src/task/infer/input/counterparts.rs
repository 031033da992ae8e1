//! Decides which of a candidate's inputs is which of its reference's. Start at [`pair`].
//!
//! Converters rename and reorder inputs, and parity means nothing unless both get the same data.

use anyhow::{Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::value::{Dim, Remark, TensorInfo};

/// Sets each candidate input's `partner`, and returns a remark if names and shapes left any open.
/// `stated` is the setting `same_inputs`.
pub fn pair(
    references: &[TensorInfo],
    candidates: &mut [TensorInfo],
    stated: &IndexMap<String, String>,
) -> Result<Option<Remark>> {
    let are_as_many = references.len() == candidates.len();
    let mut unpaired = Unpaired::new(references, candidates);
    for (own, other) in stated {
        unpaired.pair_as_stated(own, other)?;
    }
    unpaired.pair_where_unique(have_one_name);
    unpaired.pair_where_unique(have_similar_names);
    // With other numbers of inputs, only names can be trusted.
    if !are_as_many {
        let references = unpaired.references.iter().map(|info| &info.name);
        let mut names = references.chain(unpaired.candidates.iter().map(|info| &info.name));
        return Ok(Some(Remark::InputsUnpaired { inputs: names.join("`, `") }));
    }
    unpaired.pair_where_unique(have_one_form);
    Ok(unpaired.pair_by_position())
}

struct Unpaired<'a> {
    references: Vec<&'a TensorInfo>,
    candidates: Vec<&'a mut TensorInfo>,
}

impl<'a> Unpaired<'a> {
    fn new(references: &'a [TensorInfo], candidates: &'a mut [TensorInfo]) -> Self {
        Self {
            references: references.iter().collect(),
            candidates: candidates.iter_mut().collect(),
        }
    }

    fn pair_as_stated(&mut self, own: &str, other: &str) -> Result<()> {
        let candidate = self.candidates.iter().position(|info| info.is_named(own));
        let reference = self.references.iter().position(|info| info.is_named(other));
        let Some((candidate, reference)) = candidate.zip(reference) else {
            bail!(
                "`same_inputs` pairs `{own}` with `{other}`\n\
                 help: the model has `{}` left, and its reference `{}`",
                self.candidates.iter().map(|info| &info.name).join("`, `"),
                self.references.iter().map(|info| &info.name).join("`, `")
            );
        };
        let name = self.references.remove(reference).name.clone();
        self.candidates.remove(candidate).partner = Some(name);
        Ok(())
    }

    /// Pairs two inputs if they are alike, and neither is like any other.
    fn pair_where_unique(&mut self, are_alike: fn(&TensorInfo, &TensorInfo) -> bool) {
        for index in (0..self.candidates.len()).rev() {
            let candidate = &self.candidates[index];
            let alike = self.references.iter().positions(|one| are_alike(one, candidate));
            let Ok(position) = alike.exactly_one() else { continue };
            let reference = self.references[position];
            if self.candidates.iter().filter(|other| are_alike(reference, other)).count() == 1 {
                self.references.remove(position);
                self.candidates.remove(index).partner = Some(reference.name.clone());
            }
        }
    }

    fn pair_by_position(mut self) -> Option<Remark> {
        // `args_1` is the second argument, wherever the file lists it.
        if self.references.iter().all(|info| number(info).is_some()) {
            self.references.sort_by_key(|info| number(info));
        }
        if self.candidates.iter().all(|info| number(info).is_some()) {
            self.candidates.sort_by_key(|info| number(info));
        }
        let mut pairs = Vec::new();
        for (reference, candidate) in self.references.into_iter().zip(self.candidates) {
            pairs.push(format!("`{}` gets the data of `{}`", candidate.name, reference.name));
            candidate.partner = Some(reference.name.clone());
        }
        (pairs.len() > 1).then(|| Remark::InputsPairedByPosition { pairs: pairs.join(", and ") })
    }
}

fn have_one_name(one: &TensorInfo, other: &TensorInfo) -> bool {
    one.is_named(&other.name) || other.is_named(&one.name)
}

/// As `input_ids` and `serving_default_input_ids:0` have.
fn have_similar_names(one: &TensorInfo, other: &TensorInfo) -> bool {
    let [one, other] = [one, other].map(|info| {
        format!("_{}_", info.name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_"))
    });
    one.contains(&other) || other.contains(&one)
}

/// Whether both hold reals or both plain integers, in the same sizes in any order.
fn have_one_form(one: &TensorInfo, other: &TensorInfo) -> bool {
    one.is_plain_integer() == other.is_plain_integer() && sizes(one) == sizes(other)
}

fn sizes(info: &TensorInfo) -> Vec<usize> {
    let sizes = info.shape.iter().map(|dim| if let Dim::Fixed(size) = dim { *size } else { 1 });
    sizes.sorted().collect()
}

/// The number with which a name ends, apart from TensorFlow's `:0`.
fn number(info: &TensorInfo) -> Option<u64> {
    info.name.trim_end_matches(":0").rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
