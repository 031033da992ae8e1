//! Decides which of the candidate's output tensors answers to which of the reference's.

use indexmap::IndexMap;
use itertools::Itertools;

use crate::value::TensorDigest;

pub struct OutputPairs<'a> {
    /// Each is the reference's tensor, then the candidate's.
    pub pairs: Vec<[&'a TensorDigest; 2]>,
    /// What a reader should know of how the pairing went.
    pub note: Option<String>,
    references_left: Vec<&'a TensorDigest>,
    candidates_left: Vec<&'a TensorDigest>,
}

impl<'a> OutputPairs<'a> {
    /// Pairs tensors as `renamed` says, then by equal names, and then by position. With no
    /// `renamed` at all, the names must be equal.
    pub fn of(
        references: &'a [TensorDigest],
        candidates: &'a [TensorDigest],
        renamed: Option<&IndexMap<String, String>>,
    ) -> Result<Self, String> {
        let both = format!(
            "the reference gives {}, and the candidate {}",
            names(references),
            names(candidates)
        );
        let mut pairing = Self {
            pairs: Vec::new(),
            note: None,
            references_left: references.iter().collect(),
            candidates_left: candidates.iter().collect(),
        };
        for (one, other) in renamed.into_iter().flatten() {
            if !pairing.take(one, other) && !pairing.take(other, one) {
                return Err(format!("`outputs` pairs {one} with {other}, but {both}"));
            }
        }
        let is_all_named = pairing.references_left.is_empty();
        for tensor in references {
            pairing.take(&tensor.name, &tensor.name);
        }
        let references = std::mem::take(&mut pairing.references_left);
        let candidates = std::mem::take(&mut pairing.candidates_left);
        if references.is_empty() && candidates.is_empty() {
            return Ok(pairing);
        }
        let all_left = names(references.iter().chain(&candidates).copied());
        if renamed.is_none() {
            return Err(format!("the outputs' names have changed: only one side has {all_left}"));
        }
        let references_left = names(references.iter().copied());
        if references.len() == candidates.len() {
            let candidates_left = names(candidates.iter().copied());
            pairing.note =
                Some(format!("{references_left} paired with {candidates_left} by position"));
            pairing.pairs.extend(references.into_iter().zip(candidates).map(<[_; 2]>::from));
        } else if is_all_named {
            pairing.note = Some(format!("not compared: {all_left}"));
        } else if references.is_empty() {
            return Err(format!(
                "only the candidate gives {all_left}, so that was not compared: {both}; \
                 if that is meant, name each of the reference's outputs in `outputs`"
            ));
        } else {
            let message = format!("{references_left} has no partner: {both}");
            return Err(message + "; pair them with `outputs`");
        }
        Ok(pairing)
    }

    /// Pairs the tensors of these names, if both are still unpaired.
    fn take(&mut self, reference: &str, candidate: &str) -> bool {
        let reference = self.references_left.iter().position(|tensor| tensor.name == reference);
        let candidate = self.candidates_left.iter().position(|tensor| tensor.name == candidate);
        let Some((reference, candidate)) = reference.zip(candidate) else { return false };
        self.pairs
            .push([self.references_left.remove(reference), self.candidates_left.remove(candidate)]);
        true
    }
}

fn names<'a>(tensors: impl IntoIterator<Item = &'a TensorDigest>) -> String {
    tensors.into_iter().map(|tensor| &tensor.name).join(", ")
}
