//! The metadata that Ultralytics writes into the files that it exports.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::home::Home;
use super::recipe::Recipe;
use crate::input::fitting::{Geometry, LETTERBOX_GREY, Padded, Step};
use crate::input::resize::{Filter, Interpolation};
use crate::input::sizing::{Rounding, Size, Sizing};

const TASKS: [&str; 6] = ["detect", "classify", "segment", "pose", "obb", "semantic"];

#[derive(Clone, Debug)]
pub struct Ultralytics {
    /// One of [`TASKS`].
    pub task: String,
    pub is_rtdetr: bool,
    /// Whether it says that its boxes need no suppression. Older files do not.
    pub gives_final_boxes: bool,
    size: Size,
}

impl Ultralytics {
    /// Other tools add entries of their own to a file's metadata, so those are let be.
    pub(super) fn read(home: &Home) -> Result<Option<Self>> {
        let entry = |key: &str| home.metadata.get(key).map(String::as_str);
        let (Some("Ultralytics"), Some(task)) = (entry("author"), entry("task")) else {
            return Ok(None);
        };
        if !TASKS.contains(&task) {
            bail!(
                "the model's metadata has the `task` {task:?}, and runner follows only {}",
                TASKS.iter().join(", ")
            );
        }
        let [height, width]: [NonZeroUsize; 2] = parse(entry("imgsz").unwrap_or_default())
            .context("the model's metadata has no usable `imgsz`")?;
        let is_rtdetr = match entry("head") {
            Some(head) => head == "RTDETRDecoder",
            None => {
                let description = entry("description").unwrap_or_default();
                description.to_lowercase().replace('-', "").contains("rtdetr")
            }
        };
        let arguments: serde_json::Value = parse(entry("args").unwrap_or("{}")).unwrap_or_default();
        let gives_final_boxes = arguments["nms"] == true
            || entry("end2end").is_some_and(|text| text.eq_ignore_ascii_case("true"));
        let size = [width.get(), height.get()];
        Ok(Some(Self { task: task.into(), is_rtdetr, gives_final_boxes, size }))
    }

    /// That of its validator, with `rect=False`.
    pub(super) fn recipe(&self) -> Recipe {
        let size = self.size;
        let is_classifier = self.task == "classify";
        let geometry = if is_classifier {
            let keeps_aspect = size[0] == size[1];
            Geometry::Crop { fraction: 1.0, keeps_aspect, margin: Rounding::HalfToEven }
        } else if self.is_rtdetr {
            Geometry::Stretch
        } else {
            Geometry::Letterbox
        };
        let mut steps = geometry.steps(size);
        if geometry == Geometry::Letterbox {
            // The validator's loader rounds up, where the letterbox alone rounds to the nearest.
            let longer = size[0].max(size[1]);
            steps = vec![Step::resize(Sizing::Within([longer; 2], Rounding::Up))];
            if size[0] != size[1] {
                steps.push(Step::resize(Sizing::ShrunkInto(size)));
            }
            steps.push(Step::Pad {
                to: Padded::Exact(size),
                is_centred: true,
                fill: LETTERBOX_GREY,
            });
        }
        Recipe {
            source: "the model's metadata (Ultralytics)".into(),
            variants: vec![steps],
            geometry: Some(geometry),
            // A classifier's pictures go through torchvision, and the others through OpenCV.
            filter: Filter::new(Interpolation::Bilinear, is_classifier),
            mean: vec![0.0],
            std: vec![255.0],
            is_bgr: false,
        }
    }
}

/// An entry is JSON, or a value as Python prints it. YAML reads both.
pub fn parse<T: DeserializeOwned>(entry: &str) -> Result<T> {
    let value: serde_norway::Value = serde_norway::from_str(entry)?;
    // This turns the numbers that Python has as keys into text.
    Ok(serde_json::from_value(serde_json::to_value(value)?)?)
}
