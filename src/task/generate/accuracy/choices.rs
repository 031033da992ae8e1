//! A question's choices, and which of them its truth names. Start at [`Choices`] and [`Readings`].

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wording::{Row, cell_text};
use crate::task::generate::keys::Names;
use crate::text::clipped;

#[derive(Default, Hash, Serialize, Deserialize)]
pub struct Choices {
    pub texts: Vec<String>,
    /// What the data set itself calls each, if it does.
    labels: Vec<String>,
}

impl Choices {
    pub fn of_row(row: &Row, columns: &Names) -> Result<Self> {
        let mut choices = Self::default();
        match columns {
            Names::One(column) => {
                let cell = row.get(column)?;
                let parsed = cell.as_str().and_then(|text| serde_json::from_str(text).ok());
                let cell: &Value = parsed.as_ref().unwrap_or(cell);
                // The hub's ARC, OpenBookQA and CommonsenseQA have a table of two lists.
                choices.labels = texts(&cell["label"]).unwrap_or_default();
                choices.texts = texts(cell.get("text").unwrap_or(cell)).with_context(|| {
                    format!(
                        "`{column}` is no list of texts\n\
                         help: write it as JSON, or give `choices` a column for each choice"
                    )
                })?;
            }
            Names::Several(columns) => {
                for column in columns {
                    choices.texts.push(row.get(column).map(cell_text)?);
                }
                // A question with fewer choices leaves its last columns empty.
                while choices.texts.pop_if(|text| text.trim().is_empty()).is_some() {}
            }
        }
        if let Some(at) = choices.texts.iter().position(|text| text.trim().is_empty()) {
            bail!("its choice {} is empty\nhelp: fill it in, or remove it", at + 1);
        }
        ensure!(
            choices.texts.len() > 1,
            "it has fewer than two choices\nhelp: add some, or remove the row"
        );
        Ok(choices)
    }
}

fn texts(list: &Value) -> Option<Vec<String>> {
    let is_plain = |entry: &Value| !entry.is_array() && !entry.is_object();
    list.as_array()?.iter().map(|entry| is_plain(entry).then(|| cell_text(entry))).collect()
}

/// One way in which a truth can name a choice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Label,
    Index,
    Letter,
    Text,
}

impl Reading {
    pub fn find(self, truth: &str, choices: &Choices) -> Option<usize> {
        let truth = truth.trim();
        let found = match (self, truth.as_bytes()) {
            (Self::Label, _) => choices.labels.iter().position(|label| label == truth)?,
            // A spreadsheet, or a column with a gap, makes 2 into 2.0.
            (Self::Index, _) => truth.strip_suffix(".0").unwrap_or(truth).parse().ok()?,
            (Self::Letter, [letter]) if letter.is_ascii_alphabetic() => {
                usize::from(letter.to_ascii_lowercase() - b'a')
            }
            (Self::Letter, _) => return None,
            (Self::Text, _) => choices.texts.iter().position(|text| text.trim() == truth)?,
        };
        (found < choices.texts.len()).then_some(found)
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Label => "a choice's label",
            Self::Index => "an index from 0",
            Self::Letter => "a letter",
            Self::Text => "a choice's text",
        }
    }
}

/// The readings that have fitted every row so far. One row alone cannot tell whether `2` is the
/// third choice or the choice "2".
pub struct Readings {
    fitting: Vec<Reading>,
    /// For each two that name different choices, the first row in which they do.
    disputes: Vec<([Reading; 2], String)>,
}

impl Readings {
    pub fn new() -> Self {
        let fitting = vec![Reading::Label, Reading::Index, Reading::Letter, Reading::Text];
        Self { fitting, disputes: Vec::new() }
    }

    pub fn add(&mut self, place: &str, truth: &str, choices: &Choices) -> Result<()> {
        let before = self.fitting.clone();
        self.fitting.retain(|reading| reading.find(truth, choices).is_some());
        if self.fitting.is_empty() {
            bail!(
                "its truth {:?} is not {}, among its {} choices\n\
                 help: write every truth in one way: as an index from 0, a letter, or the choice's text",
                clipped(truth, 80),
                before.iter().map(|reading| reading.describe()).join(" or "),
                choices.texts.len()
            );
        }
        for (&one, &other) in self.fitting.iter().tuple_combinations() {
            let is_new = self.disputes.iter().all(|(pair, _)| *pair != [one, other]);
            if is_new && one.find(truth, choices) != other.find(truth, choices) {
                self.disputes.push(([one, other], place.into()));
            }
        }
        Ok(())
    }

    pub fn settle(self) -> Result<Reading> {
        // A data set that labels its choices has said what its truths mean.
        if self.fitting[0] == Reading::Label {
            return Ok(Reading::Label);
        }
        for ([one, other], place) in &self.disputes {
            if self.fitting.contains(one) && self.fitting.contains(other) {
                bail!(
                    "{place}: its truth could be {} or {}, which are different choices\n\
                     help: write the truths in a way that has one meaning, such as letters for choices that are numbers",
                    one.describe(),
                    other.describe()
                );
            }
        }
        Ok(self.fitting[0])
    }
}
