//! Which of a folder's files a source stands for.

use anyhow::{Context, Result, bail};

use super::{WrongFile, local};
use crate::spec::{Form, ModelForm};
use crate::value::{Notice, Remark};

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
                if !others.is_empty() {
                    let more = if others.len() > 5 { ", …" } else { "" };
                    let remark = Remark::FilesPassedOver {
                        count: others.len(),
                        all: others.len() + names.len(),
                        folder: folder.into(),
                        names: others[..others.len().min(5)].join(", ") + more,
                    };
                    notices.push(remark.into());
                }
                Ok(Self::Many(names))
            }
            Form::Bundle(pick) | Form::Model(&ModelForm { pick, .. }) => {
                pick(&names).map(Self::Many).with_context(|| folder.to_owned())
            }
        }
    }
}
