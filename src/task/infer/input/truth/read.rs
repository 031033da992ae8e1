//! Reads an input's `truth`, and gives each item its own. Start at [`Truth::read`].

use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::answers::{Answers, non_empty};
use super::coco::Coco;
use super::finder::ItemFinder;
use crate::task::infer::input::feed::{Feed, Origin};
use crate::task::infer::keys::settings::InputKeys;
use crate::task::{Found, Preparation};
use crate::value::Remark;

pub enum Truth {
    Answers(Answers),
    Boxes(Coco),
}

impl Truth {
    pub fn read(keys: &InputKeys, feed: &Feed, context: &mut Preparation) -> Result<Option<Self>> {
        let truth = match (&feed.origin, context.sources.file("truth")) {
            _ if keys.truth.is_none() => return Ok(None),
            (Origin::Random { .. }, _) => return Ok(None),
            (Origin::Text(text), _) => Self::Answers(Answers {
                source: "the column `truth` names".into(),
                answers: text.answers.iter().map(|answer| non_empty(answer)).collect(),
                places: text
                    .names
                    .iter()
                    .step_by(1 + usize::from(text.has_split_pairs))
                    .cloned()
                    .collect(),
                are_folders: false,
            }),
            (Origin::Files { items, .. }, None) => Self::Answers(Answers::of_folders(items)),
            (Origin::Files { items, .. }, Some(path)) => Self::of_file(path, items, keys, feed)?,
        };
        let (lacking, all) = truth.items_without(feed);
        if lacking.len() == all {
            bail!(
                "none of the {all} items has a truth\n\
                 help: \"folders\" needs a folder for each class; a table needs `file` and `label`"
            );
        }
        if let Some(first) = lacking.first() {
            let count = lacking.len();
            if !keys.skip_unlabelled {
                bail!(
                    "{count} of {all} items have no truth, such as {first}\n\
                     help: complete the truth; or, to score only the others, \
                     set `skip_unlabelled = true` on the input"
                );
            }
            context.notices.push(Remark::Unlabelled { count, all }.into());
        }
        Ok(Some(truth))
    }

    fn of_file(path: &Path, items: &Found, keys: &InputKeys, feed: &Feed) -> Result<Self> {
        let mut finder = ItemFinder::new(&items.files, path);
        // Any other JSON, whole or not, is a table, whose reader says what is wrong with it.
        if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
            && let Some(coco) = Coco::read(path, &mut finder, keys.image.is_some())
                .with_context(|| path.display().to_string())?
        {
            return Ok(Self::Boxes(coco));
        }
        Answers::of_table(path, &mut finder, feed.settings.quoting).map(Self::Answers)
    }

    /// The names of the items or rows that it leaves out, and how many there are in all.
    fn items_without<'a>(&'a self, feed: &'a Feed) -> (Vec<&'a str>, usize) {
        match self {
            Self::Answers(Answers { answers, places, .. }) => {
                let lacking = answers.iter().positions(Option::is_none);
                (lacking.map(|at| places[at].as_str()).collect(), answers.len())
            }
            Self::Boxes(coco) => {
                let known = coco.pictures.iter().map(|picture| picture.item).sorted().collect_vec();
                let lacking = (0..feed.count()).filter(|item| known.binary_search(item).is_err());
                (lacking.map(|item| feed.name(item)).collect(), feed.count())
            }
        }
    }
}
