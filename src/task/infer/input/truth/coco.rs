//! COCO's file of annotations. Start at [`Coco::read`].

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::finder::ItemFinder;
use super::frames::Frame;
use crate::files;
use crate::input::image;

/// The file is read as a stream, and only its boxes are kept. Objects365's is about 8 GB.
const MAX_BYTES: u64 = 16 << 30;

const LISTS: [&str; 3] = ["images", "annotations", "categories"];

pub struct Coco {
    /// In the order of their ids.
    pub pictures: Vec<Picture>,
    /// In the order of their ids.
    pub categories: Vec<Category>,
}

#[derive(Clone)]
pub struct Picture {
    /// Its index among the input's items.
    pub item: usize,
    pub objects: Vec<Object>,
}

#[derive(Clone)]
pub struct Object {
    /// Its index in [`Coco::categories`].
    pub category: usize,
    /// Left, top, right and bottom, in the upright picture.
    pub corners: [f64; 4],
    pub is_crowd: bool,
}

#[derive(Clone)]
pub struct Category {
    pub id: Id,
    pub name: String,
    pub has_objects: bool,
    /// Whether it only stands above others, as the first of a file from Roboflow does.
    pub is_parent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Value")]
pub enum Id {
    Number(i64),
    Text(String),
}

impl TryFrom<Value> for Id {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let whole = value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e15);
        match (value.as_i64().or(whole.map(|number| number as i64)), value) {
            (Some(number), _) => Ok(Self::Number(number)),
            (None, Value::String(text)) => Ok(Self::Text(text)),
            (None, Value::Number(large)) if large.is_u64() => Ok(Self::Text(large.to_string())),
            (None, other) => Err(format!("{other} is no id: expected a whole number, or text")),
        }
    }
}

impl Id {
    /// Categories are counted in order, so there "10" must come after "9".
    fn by_value(self) -> Self {
        match &self {
            Self::Text(text) => text.parse().map_or(self, Self::Number),
            Self::Number(_) => self,
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}

#[derive(Deserialize)]
struct WireCoco {
    images: Option<Vec<WireImage>>,
    annotations: Option<Vec<WireAnnotation>>,
    categories: Option<Vec<WireCategory>>,
}

#[derive(Deserialize)]
struct WireImage {
    id: Id,
    file_name: String,
    #[serde(default)]
    width: Value,
    #[serde(default)]
    height: Value,
}

#[derive(Deserialize)]
struct WireAnnotation {
    image_id: Id,
    category_id: Id,
    /// Left, top, width and height.
    bbox: [f64; 4],
    #[serde(default, deserialize_with = "is_set")]
    iscrowd: bool,
}

#[derive(Deserialize)]
struct WireCategory {
    id: Id,
    name: String,
    #[serde(default)]
    supercategory: Value,
}

/// Converters write a flag as a number, a boolean or text.
fn is_set<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let value = Value::deserialize(deserializer)?;
    Ok(value == true || number(&value).is_some())
}

/// A number above 0, which may be written as text.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|&number| number > 0.0)
}

impl Coco {
    /// Gives `None` for any other JSON. With `has_pictures`, boxes are moved to where they lie in
    /// each picture as it is read.
    pub fn read(path: &Path, finder: &mut ItemFinder, has_pictures: bool) -> Result<Option<Self>> {
        let file = File::open(path).context("it cannot be read")?;
        ensure!(
            file.metadata()?.len() <= MAX_BYTES,
            "it is over the limit of {} for a truth\nhelp: keep only the annotations of this input's pictures",
            bytesize::ByteSize(MAX_BYTES)
        );
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(files::decoder(file)));
        let wire: WireCoco = match serde_path_to_error::deserialize(&mut json) {
            Ok(wire) => wire,
            Err(error) if LISTS.iter().any(|list| error.path().to_string().starts_with(list)) => {
                return Err(error.into());
            }
            Err(_) => return Ok(None),
        };
        let Some(annotations) = wire.annotations else { return Ok(None) };
        json.end()?;
        let images = wire.images.context("it has no `images`")?;
        let categories = categories(wire.categories.context("it has no `categories`")?)?;
        let mut coco = Self { pictures: Vec::new(), categories };
        let images = coco.add_pictures(images, finder)?;
        coco.add_objects(annotations, &images)?;
        if has_pictures {
            coco.place_boxes(&images, finder)?;
        }
        Ok(Some(coco))
    }

    /// Returns the images in the order of the pictures.
    fn add_pictures(
        &mut self,
        mut images: Vec<WireImage>,
        finder: &mut ItemFinder,
    ) -> Result<Vec<WireImage>> {
        images.sort_by(|one, other| one.id.cmp(&other.id));
        if let Some(pair) = images.windows(2).find(|pair| pair[0].id == pair[1].id) {
            bail!("two images have the id {}", pair[0].id);
        }
        for WireImage { id, file_name, .. } in &images {
            let item = finder.find(file_name).with_context(|| format!("the image {id}"))?;
            self.pictures.push(Picture { item, objects: Vec::new() });
        }
        ensure!(
            self.pictures.iter().map(|picture| picture.item).all_unique(),
            "two images name the same file"
        );
        Ok(images)
    }

    fn add_objects(
        &mut self,
        annotations: Vec<WireAnnotation>,
        images: &[WireImage],
    ) -> Result<()> {
        for (index, annotation) in annotations.into_iter().enumerate() {
            let WireAnnotation { image_id, category_id, bbox: [x, y, width, height], iscrowd } =
                annotation;
            let category_id = category_id.by_value();
            let Ok(category) = self.categories.binary_search_by(|own| own.id.cmp(&category_id))
            else {
                bail!(
                    "annotations[{index}] has the category {category_id}, which is not in `categories`"
                );
            };
            let Ok(picture) = images.binary_search_by(|image| image.id.cmp(&image_id)) else {
                bail!("annotations[{index}] is of the image {image_id}, which is not in `images`");
            };
            self.categories[category].has_objects = true;
            self.categories[category].is_parent = false;
            let corners = [x, y, x + width, y + height];
            self.pictures[picture].objects.push(Object { category, corners, is_crowd: iscrowd });
        }
        let mut objects = self.pictures.iter().flat_map(|picture| &picture.objects);
        ensure!(objects.any(|object| !object.is_crowd), "it has no object to find");
        Ok(())
    }

    fn place_boxes(&mut self, images: &[WireImage], finder: &ItemFinder) -> Result<()> {
        let mut frames = Vec::new();
        for (image, picture) in images.iter().zip(&mut self.pictures) {
            if let (Some(width), Some(height)) = (number(&image.width), number(&image.height)) {
                let (stored, orientation) = image::stored_form(&finder.files[picture.item].path)?;
                frames.push((
                    image,
                    picture,
                    Frame { stated: [width, height], stored, orientation },
                ));
            }
        }
        // One tool drew all the boxes, so one picture tells whether it turned them first.
        let is_stored = frames.iter().any(|(_, _, frame)| frame.is_of_stored_pixels());
        for (image, picture, frame) in frames {
            frame.check(is_stored).with_context(|| image.file_name.clone())?;
            for object in &mut picture.objects {
                object.corners = frame.place(object.corners, is_stored);
            }
        }
        Ok(())
    }
}

fn categories(wire: Vec<WireCategory>) -> Result<Vec<Category>> {
    let mut by_id = BTreeMap::new();
    for own in &wire {
        let mut others = wire.iter().filter(|other| other.id != own.id);
        let category = Category {
            id: own.id.clone().by_value(),
            name: own.name.clone(),
            has_objects: false,
            is_parent: others.any(|other| other.supercategory == own.name.as_str()),
        };
        if let Some(twin) = by_id.insert(category.id.clone(), category) {
            ensure!(twin.name == own.name, "two categories have the id {}", own.id);
        }
    }
    Ok(by_id.into_values().collect())
}
