//! COCO's file of annotations. Start at [`Coco`].

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::truth::ItemFinder;
use crate::input::labels::{LabelIndex, Labels};
use crate::task::infer::detection::{Corners, Setting};

pub struct Coco {
    /// In the order of their ids.
    pub pictures: Vec<Picture>,
    /// Each category's name, by its id.
    names: BTreeMap<u64, String>,
}

pub struct Picture {
    /// Its index among the input's items.
    pub item: usize,
    pub objects: Vec<Object>,
}

pub struct Object {
    pub category: u64,
    pub corners: Corners,
    pub is_crowd: bool,
}

/// The category of each of a model's classes that has one.
pub type Categories = HashMap<usize, u64>;

#[derive(Deserialize)]
struct WireCoco {
    images: Vec<WireImage>,
    annotations: Vec<WireAnnotation>,
    categories: Vec<WireCategory>,
}

#[derive(Deserialize)]
struct WireImage {
    id: u64,
    file_name: String,
}

#[derive(Deserialize)]
struct WireAnnotation {
    image_id: u64,
    category_id: u64,
    /// Left, top, width and height.
    bbox: [f64; 4],
    #[serde(default)]
    iscrowd: Value,
}

#[derive(Deserialize)]
struct WireCategory {
    id: u64,
    name: String,
}

impl Coco {
    pub fn parse(json: Value, finder: &ItemFinder) -> Result<Self> {
        let wire: WireCoco = serde_path_to_error::deserialize(json)?;
        let names: BTreeMap<_, _> =
            wire.categories.into_iter().map(|category| (category.id, category.name)).collect();
        let mut pictures = BTreeMap::new();
        for WireImage { id, file_name } in wire.images {
            let item = finder.find(&file_name).with_context(|| format!("the image {id}"))?;
            if pictures.insert(id, Picture { item, objects: Vec::new() }).is_some() {
                bail!("two images have the id {id}");
            }
        }
        if !pictures.values().map(|picture| picture.item).all_unique() {
            bail!("two images name the same file");
        }
        for (index, annotation) in wire.annotations.into_iter().enumerate() {
            let WireAnnotation { image_id, category_id, bbox: [x, y, width, height], iscrowd } =
                annotation;
            if !names.contains_key(&category_id) {
                bail!(
                    "annotations[{index}] has the category {category_id}, which is not in `categories`"
                );
            }
            let picture = pictures.get_mut(&image_id).with_context(|| {
                format!("annotations[{index}] is of the image {image_id}, which is not in `images`")
            })?;
            picture.objects.push(Object {
                category: category_id,
                corners: [x, y, x + width, y + height],
                is_crowd: iscrowd == 1 || iscrowd == true,
            });
        }
        if pictures.values().flat_map(|picture| &picture.objects).all(|object| object.is_crowd) {
            bail!("it has no object to find");
        }
        Ok(Self { pictures: pictures.into_values().collect(), names })
    }

    /// Classes go by name where there are labels. Without, YOLO counts the categories in order
    /// from 0, and any other model gives their ids.
    pub fn categories(
        &self,
        labels: Option<&Labels>,
        setting: Option<&Setting>,
    ) -> Result<Categories> {
        let ids = self.names.keys().copied();
        let Some(labels) = labels else {
            return Ok(match setting {
                Some(Setting::Family(_)) => ids.enumerate().collect(),
                _ => ids.map(|id| (id as usize, id)).collect(),
            });
        };
        let index = LabelIndex::new(labels.likeliest());
        let mut categories = Categories::new();
        for (&id, name) in &self.names {
            let classes = index.find(name);
            let mut objects = self.pictures.iter().flat_map(|picture| &picture.objects);
            if classes.is_empty() && objects.any(|object| object.category == id) {
                bail!(
                    "the truth has the category {name:?}, which is not among the labels\n\
                     help: give each class the same name in both files"
                );
            }
            categories.extend(classes.iter().map(|&class| (class, id)));
        }
        Ok(categories)
    }
}
