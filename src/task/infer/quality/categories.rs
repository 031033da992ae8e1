//! Which of a truth's categories each of a detector's classes is. Start at [`Numbering`].

use std::collections::HashMap;

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::input::labels::Labels;
use crate::task::infer::input::truth::coco::{Category, Coco, Id};
use crate::task::infer::output::detection::boxes::iou;
use crate::task::infer::output::detection::detector::fitting_names;
use crate::task::infer::output::inference::Item;
use crate::value::{DoubtName, Notice};

const SET_LABELS: &str = "help: set `labels` to the model's class names, in its own order";

pub struct Numbering {
    /// The index in [`Coco::categories`] of each class that has one.
    pub categories: HashMap<usize, usize>,
    is_by_name: bool,
}

impl Numbering {
    /// `classes` is the model's number of them, if its outputs show that.
    pub fn by_name(coco: &Coco, labels: &Labels, classes: Option<usize>) -> Result<Self> {
        let Some(names) = fitting_names(labels, classes) else {
            let mut indices = labels.likeliest().keys();
            bail!(
                "the model's classes run from 0 to {}, and its labels from {} to {}\n{SET_LABELS}",
                classes.unwrap_or(1) - 1,
                indices.clone().next().unwrap_or(&0),
                indices.next_back().unwrap_or(&0)
            );
        };
        let index = labels.index(names);
        let mut categories = HashMap::new();
        for (at, Category { name, has_objects, .. }) in coco.categories.iter().enumerate() {
            // mAP leaves out a category that has no objects, whatever the model says of it.
            if !has_objects {
                continue;
            }
            if index.find(name).is_empty() {
                bail!(
                    "the truth has the category {name:?}, which is not among the labels\n\
                     help: give each class the same name in `labels` and in the truth"
                );
            }
            for &class in index.find(name) {
                if let Some(other) = categories.insert(class, at) {
                    bail!(
                        "the categories {:?} and {name:?} are both the model's class {class}\n\
                         help: give each a name of its own, in `labels` and in the truth",
                        coco.categories[other].name
                    );
                }
            }
        }
        Ok(Self { categories, is_by_name: true })
    }

    /// A model counts the categories in order, or gives their ids. Its number of classes tells
    /// which; without that, it is as its family `counts_categories`.
    pub fn by_number(coco: &Coco, classes: Option<usize>, counts_categories: bool) -> Result<Self> {
        let all = (0..coco.categories.len()).collect_vec();
        let real = coco.categories.iter().positions(|own| !own.is_parent).collect_vec();
        let ids = coco.categories.iter().map(|category| match category.id {
            Id::Number(id) => usize::try_from(id).ok(),
            Id::Text(_) => None,
        });
        let ids: Option<Vec<usize>> = ids.collect();
        let categories = match (classes, ids) {
            (Some(classes), _) if classes == real.len() => real.into_iter().enumerate().collect(),
            (Some(classes), _) if classes == all.len() => all.into_iter().enumerate().collect(),
            (None, _) if counts_categories => real.into_iter().enumerate().collect(),
            (_, Some(ids))
                if !counts_categories
                    && ids.iter().all(|&id| id < classes.unwrap_or(usize::MAX)) =>
            {
                ids.into_iter().zip(all).collect()
            }
            (Some(classes), _) => bail!(
                "the model has {classes} classes and the truth {} categories, \
                 and nothing says which is which\n{SET_LABELS}",
                real.len()
            ),
            (None, _) => bail!("the truth's categories have ids that are no numbers\n{SET_LABELS}"),
        };
        Ok(Self { categories, is_by_name: false })
    }

    /// Holds the numbering against the boxes that lie on an object, whatever their class. If another
    /// numbering suits those far better, an mAP would measure the mix-up and not the model.
    pub fn check(&self, coco: &Coco, items: &[Item], notices: &mut Vec<Notice>) -> Result<()> {
        let counts = classes_on_objects(coco, items).into_iter().counts();
        let agreeing = |(&(class, category), count): (&(usize, usize), &usize)| {
            if self.categories.get(&class) == Some(&category) { *count } else { 0 }
        };
        let agreeing: usize = counts.iter().map(agreeing).sum();
        let by_class = counts.iter().map(|(&(class, category), &count)| (class, (count, category)));
        let commonest = by_class.into_grouping_map().max();
        let best: usize = commonest.values().map(|(count, _)| count).sum();
        let gain = best - agreeing;
        if gain == 0 || (agreeing > 0 && gain <= (best / 5).max(2)) {
            return Ok(());
        }
        let strays =
            commonest.iter().filter(|(class, (_, own))| self.categories.get(class) != Some(own));
        let Some((class, (_, category))) =
            strays.max_by_key(|&(class, commonest)| (commonest, class))
        else {
            return Ok(());
        };
        let seen = format!(
            "the boxes of its class {class} mostly lie on objects of the category {:?}",
            coco.categories[*category].name
        );
        if !self.is_by_name {
            bail!("the model's classes may be numbered in two ways: {seen}\n{SET_LABELS}");
        }
        notices.push(
            DoubtName::Guessing.because(format!("{seen}: check the order of `labels`")).into(),
        );
        Ok(())
    }
}

/// For each object that a confident box covers: the best such box's class, and its own category.
fn classes_on_objects(coco: &Coco, items: &[Item]) -> Vec<(usize, usize)> {
    let mut pairs = Vec::new();
    for picture in &coco.pictures {
        let boxes = items[picture.item].detections.as_deref().unwrap_or_default();
        for object in picture.objects.iter().filter(|object| !object.is_crowd) {
            let mut confident = boxes.iter().take_while(|own| own.score.0 >= 0.3);
            let covering = confident.find(|own| iou(own.corners(), object.corners) >= 0.5);
            pairs.extend(covering.map(|own| (own.index, object.category)));
        }
    }
    pairs
}
