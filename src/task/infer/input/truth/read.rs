//! Reads an input's `truth`, and gives each item its own. Start at [`Truth::read`].

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::answers::Answers;
use super::coco::Coco;
use super::finder::ItemFinder;
use super::masks::Masks;
use super::queries::Queries;
use crate::input::image;
use crate::score::sheet::check_slices;
use crate::task::infer::input::feed::{Feed, Origin};
use crate::task::infer::input::recordings::Recordings;
use crate::task::infer::input::texts::TextTruth;
use crate::task::infer::keys::settings::InputKeys;
use crate::task::{Found, Preparation};
use crate::value::Remark;

pub enum Truth {
    Answers(Answers),
    Boxes(Coco),
    Masks(Masks),
    Queries(Queries),
}

impl Truth {
    pub fn read(keys: &InputKeys, feed: &Feed, context: &mut Preparation) -> Result<Option<Self>> {
        let truth = match &feed.origin {
            _ if keys.truth.is_none() => return Ok(None),
            Origin::Random { .. } => return Ok(None),
            Origin::Table(rows) => Self::Answers(rows.answers.clone()),
            Origin::Text(text) => match &text.truth {
                TextTruth::Answers(answers) => Self::Answers(answers.clone()),
                TextTruth::Queries(queries) => Self::Queries(queries.clone()),
            },
            Origin::Files { items, .. } | Origin::Audio(Recordings { items, .. }) => {
                match context.sources.0.get("truth") {
                    Some(source) => Self::of_files(source, items, keys, feed)?,
                    None => Self::Answers(Answers::of_folders(items)),
                }
            }
        };
        let slices = match &truth {
            Self::Answers(answers) => answers.slices.iter().collect(),
            Self::Queries(all) => all.queries.iter().flat_map(|own| &own.slice).collect(),
            Self::Boxes(_) | Self::Masks(_) => Vec::new(),
        };
        if keys.by.is_some() && slices.is_empty() {
            bail!(
                "`by` names a column, and this truth has none\nhelp: give the truth as a table, or make an input of each part"
            );
        }
        check_slices(slices.into_iter())?;
        if keys.ignore_index.is_some() && !matches!(truth, Self::Masks(_)) {
            bail!("`ignore_index` is for masks, and this truth has none\nhelp: remove it");
        }
        let (lacking, all) = truth.items_without(feed);
        if lacking.len() == all {
            bail!(
                "none of the {all} items has a truth\n\
                 help: \"folders\" needs a folder for each class; a table needs `file` and `label`; \
                 a mask needs its picture's stem"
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

    fn of_files(source: &Found, items: &Found, keys: &InputKeys, feed: &Feed) -> Result<Self> {
        let path = &source.files[0].path;
        let is_mask = keys.image.is_some() && image::is_named_as_one(path);
        if is_mask {
            let reduces =
                feed.homes.named_first().reduces_labels()? && !feed.settings.forbids_preprocess();
            return Masks::pair(source, items, keys.ignore_index, reduces).map(Self::Masks);
        }
        if source.files.len() > 1 {
            bail!("`truth` names {} files\nhelp: name one table", source.files.len());
        }
        let mut finder = ItemFinder::new(&items.files, path);
        // Any other JSON, whole or not, is a table, whose reader says what is wrong with it.
        if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
            && let Some(coco) = Coco::read(path, &mut finder, keys.image.is_some())
                .with_context(|| path.display().to_string())?
        {
            return Ok(Self::Boxes(coco));
        }
        Answers::of_table(path, &mut finder, keys.by.as_deref(), feed.settings.quoting)
            .map(Self::Answers)
    }

    /// The names of the items or rows that it leaves out, and how many there are in all.
    fn items_without<'a>(&'a self, feed: &'a Feed) -> (Vec<&'a str>, usize) {
        match self {
            Self::Answers(Answers { answers, places, .. }) => {
                let lacking = answers.iter().positions(Option::is_none);
                (lacking.map(|at| places[at].as_str()).collect(), answers.len())
            }
            Self::Masks(Masks { files, .. }) => (
                files.iter().positions(Option::is_none).map(|item| feed.name(item)).collect(),
                files.len(),
            ),
            Self::Queries(all) => (Vec::new(), all.queries.len()),
            Self::Boxes(coco) => {
                let known = coco.pictures.iter().map(|picture| picture.item).sorted().collect_vec();
                let lacking = (0..feed.count()).filter(|item| known.binary_search(item).is_err());
                (lacking.map(|item| feed.name(item)).collect(), feed.count())
            }
        }
    }
}
