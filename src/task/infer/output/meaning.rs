//! What an output's numbers are taken to mean. Start at [`Meaning`].
//!
//! A file beside a model can change its answers and leave every number as it was.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::input::conventions::TextRules;
use crate::input::labels::Labels;
use crate::text::word;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Meaning {
    /// Hashes of the classes' names: sorted, and then in the model's order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    classes: Option<[String; 2]>,
    /// How two of its vectors are compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    vectors: Option<String>,
}

impl Meaning {
    pub fn new(labels: Option<&Labels>, texts: Option<&TextRules>) -> Self {
        let classes = labels.map(|labels| {
            let names = labels.likeliest().values();
            [names.clone().sorted().join("\n"), names.format("\n").to_string()]
                .map(|text| files::sha256(text.as_bytes())[..16].to_owned())
        });
        let vectors = texts.filter(|rules| !rules.pooling.is_empty()).map(|rules| {
            let count = rules.dimensions.map_or("all".into(), |count| format!("the first {count}"));
            let scale = if rules.normalises { ", normalised" } else { "" };
            format!("{} similarity of {count} dimensions{scale}", word(&rules.similarity))
        });
        Self { classes, vectors }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Why equal numbers would be other classes. Other names may only be other words for the same.
    pub fn reordered_classes(&self, reference: &Self) -> Option<String> {
        let ([sorted, ordered], [their_sorted, their_ordered]) =
            (self.classes.as_ref()?, reference.classes.as_ref()?);
        (sorted == their_sorted && ordered != their_ordered).then(|| {
            "the numbers agree, but the classes' names are in another order, so the answers differ\n\
             help: check `labels`, and the names in the model's own files"
                .into()
        })
    }

    pub fn changed_vectors(&self, reference: &Self) -> Option<String> {
        let (now, before) = (self.vectors.as_ref()?, reference.vectors.as_ref()?);
        (now != before).then(|| format!("the vectors were compared by {before}, and now by {now}"))
    }
}
