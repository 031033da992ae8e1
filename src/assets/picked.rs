//! Which of a folder's files a source stands for.

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::{WrongFile, local};
use crate::spec::{Form, ModelForm};
use crate::text::count;
use crate::value::{DoubtName, Notice};

/// The files that a source stands for, relative to their origin.
pub enum Picked {
    One(String),
    Many(Vec<String>),
}

impl Picked {
    /// Chooses among the files of a folder, which is shown as `folder` in errors.
    pub fn from_folder(
        folder: &str,
        mut names: Vec<String>,
        form: Form,
        notices: &mut Vec<Notice>,
    ) -> Result<Self> {
        names.retain(|name| local::is_visible(name));
        names.sort();
        match form {
            Form::File | Form::Library | Form::FileWith(_) => {
                names.truncate(12);
                let names = names.join(", ");
                bail!(WrongFile(format!(
                    "{folder} is a folder\nhelp: name one of its files: {names}"
                )))
            }
            Form::Items(endings) => {
                let is_item = |name: &String| {
                    endings.iter().any(|ending| name.to_lowercase().ends_with(ending))
                };
                let (names, others): (Vec<_>, Vec<_>) = names.into_iter().partition(is_item);
                if names.is_empty() {
                    bail!("{folder} has no file that ends in {}", endings.join(", "));
                }
                let lost =
                    others.into_iter().filter(|name| may_be_data(name, endings)).collect_vec();
                if !lost.is_empty() {
                    let more = if lost.len() > 5 { ", …" } else { "" };
                    let message = format!(
                        "{} in {folder} had to be passed over, for an ending that is not read: {}{more}; \
                         name the ones that are meant with a glob",
                        count(lost.len(), "file"),
                        lost.iter().take(5).join(", ")
                    );
                    notices.push(DoubtName::PartialData.because(message).into());
                }
                Ok(Self::Many(names))
            }
            Form::Bundle(pick) | Form::Model(&ModelForm { pick, .. }) => {
                pick(&names).map(Self::Many).with_context(|| folder.to_owned())
            }
        }
    }
}

/// Whether a file could be an item of a folder whose items have these endings, in another format.
fn may_be_data(name: &str, endings: &[&str]) -> bool {
    const DOCUMENTS: [&str; 6] =
        ["readme", "license", "licence", "notice", "thumbs.db", "desktop.ini"];
    const TEXTS: [&str; 7] = [".txt", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml"];
    let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    let is_document = DOCUMENTS.iter().any(|start| name.starts_with(start));
    // Beside pictures or arrays, a text holds their labels or their truth.
    let describes_items =
        !endings.contains(&".txt") && TEXTS.iter().any(|ending| name.ends_with(ending));
    !is_document && !describes_items
}
