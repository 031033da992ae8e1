//! timm's `pretrained_cfg`.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::keys::FileKeys;
use super::recipe::Recipe;
use crate::input::fitting::{Fill, Geometry, Step};
use crate::input::resize::{Filter, Interpolation};
use crate::input::sizing::{Rounding, Size, Sizing};

/// These say where the weights came from, or how the network is built.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "architecture", "classifier", "custom_load", "description", "file", "first_conv",
    "fixed_input_size", "hf_hub_filename", "hf_hub_id", "label_descriptions", "label_names",
    "label_offset", "labels", "license", "min_input_size", "notes", "num_classes", "num_features",
    "origin_url", "paper_ids", "paper_name", "pool_size", "source", "tag", "test_pool_size", "url",
];

/// The settings in a `config.json`, if it is timm's. Older files have them at the top.
pub fn settings(json: &Value) -> Option<&Map<String, Value>> {
    let settings = json.get("pretrained_cfg").unwrap_or(json).as_object()?;
    (settings.contains_key("input_size") && settings.contains_key("mean")).then_some(settings)
}

pub fn recipe(settings: &Map<String, Value>, file: &str) -> Result<Recipe> {
    let mut keys = FileKeys::new(settings);
    keys.pass_over(HARMLESS);
    let mode = keys.take_or("crop_mode", "center".to_owned())?;
    let [mean, std] = ["mean", "std"].map(|key| -> Result<Vec<f64>> {
        let values: Vec<f64> = keys.take(key)?.with_context(|| format!("it has no `{key}`"))?;
        Ok(values.iter().map(|value| 255.0 * value).collect())
    });
    let [mean, std] = [mean?, std?];
    let fraction = keys.take_or("crop_pct", 0.875)?;
    let size = take_size(&mut keys, "input_size")?.context("it has no `input_size`")?;
    let test_fraction = keys.take_or("test_crop_pct", fraction)?;
    let mut variants = vec![steps(&mode, size, fraction, &mean)?];
    match take_size(&mut keys, "test_input_size")? {
        Some(test_size) if test_size != size => {
            variants.push(steps(&mode, test_size, test_fraction, &mean)?);
        }
        // With one size there is nothing to tell the two crops apart, and timm validates on this.
        _ => variants[0] = steps(&mode, size, test_fraction, &mean)?,
    }
    let interpolation = keys.take_or("interpolation", Interpolation::Bicubic)?;
    keys.finish()?;
    Ok(Recipe {
        source: format!("{file} (timm)"),
        variants,
        geometry: geometry(&mode, fraction),
        filter: Filter { interpolation, antialias: true, is_of_pillow: true },
        mean,
        std,
        is_bgr: false,
    })
}

fn take_size(keys: &mut FileKeys, key: &str) -> Result<Option<Size>> {
    let shape: Option<[NonZeroUsize; 3]> = keys.take(key)?;
    Ok(shape.map(|[_, height, width]| [width.get(), height.get()]))
}

fn geometry(mode: &str, fraction: f64) -> Option<Geometry> {
    let keeps_aspect = match mode {
        "center" => true,
        "squash" => false,
        _ => return None,
    };
    Some(Geometry::Crop { fraction, keeps_aspect, margin: Rounding::HalfToEven })
}

fn steps(mode: &str, size: Size, fraction: f64, mean: &[f64]) -> Result<Vec<Step>> {
    ensure!(
        (0.01..=2.0).contains(&fraction),
        "its `crop_pct` of {fraction} is no share of a picture"
    );
    if let Some(geometry) = geometry(mode, fraction) {
        return Ok(geometry.steps(size));
    }
    let ("border", &[red, green, blue]) = (mode, mean) else {
        bail!("runner does not follow its `crop_mode`, {mode:?}");
    };
    let scaled = size.map(|side| (side as f64 / fraction) as usize);
    let fill = Fill::Colour([red, green, blue].map(|level| level.round_ties_even() as u8));
    Ok(vec![
        Step::resize(Sizing::Within(scaled, Rounding::HalfToEven)),
        Step::Crop { size, margin: Rounding::HalfToEven, fill },
    ])
}
