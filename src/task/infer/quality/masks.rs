//! Holds a segmenter's classes against each mask, at the mask's own size. Start at [`count_all`].

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rayon::prelude::*;

use crate::score::sheet::ClassPixels;
use crate::task::infer::input::feed::Feed;
use crate::task::infer::input::picture::LastPicture;
use crate::task::infer::input::truth::masks::Masks;
use crate::task::infer::output::inference::Item;
use crate::task::infer::output::map::{ClassMap, Known};
use crate::task::infer::output::tensor::OutputTensor;
use crate::value::Blobs;

/// The names under which `transformers` and torchvision give a segmenter's main output.
const MAIN_OUTPUTS: [&str; 2] = ["logits", "out"];

pub fn class_map(item: &Item, feed: &Feed, blobs: &Blobs) -> Result<ClassMap> {
    let main = item.tensors.iter().find(|own| MAIN_OUTPUTS.contains(&own.name.as_str()));
    let main = main.or(item.tensors.iter().exactly_one().ok());
    let main = main.context(
        "it is not clear which output has the pixels' classes\nhelp: name that one `logits`",
    )?;
    ClassMap::of(&OutputTensor::of(main, blobs)?, feed.picture_layout(), Known::OfPicture)
}

/// The counts of each picture that has a mask.
pub fn count_all(
    masks: &Masks,
    items: &[Item],
    feed: &Feed,
    blobs: &Blobs,
) -> Result<Vec<Vec<ClassPixels>>> {
    let paired = masks.files.iter().enumerate().filter_map(|(at, path)| Some((at, path.as_ref()?)));
    let each = paired
        .collect_vec()
        .into_par_iter()
        .map(|(at, path)| count(masks, path, at, &class_map(&items[at], feed, blobs)?, feed));
    let pictures: Vec<Vec<ClassPixels>> = each.collect::<Vec<_>>().into_iter().try_collect()?;
    if pictures.iter().flatten().filter(|own| own.truth > 0).map(|own| own.class).all_equal() {
        bail!(
            "the masks have one class at most, beside {}, which is ignored\n\
             help: if that marks the object, save it as 1; else set `ignore_index`",
            masks.ignored
        );
    }
    Ok(pictures)
}

fn count(
    masks: &Masks,
    path: &Path,
    item: usize,
    map: &ClassMap,
    feed: &Feed,
) -> Result<Vec<ClassPixels>> {
    let place = path.display();
    let mask = masks.read(path)?;
    let placement = feed
        .build(item, &mut LastPicture::default())?
        .facts
        .placement
        .context("it has no picture")?;
    if mask.size != placement.picture_size {
        let [own, wanted] = [mask.size, placement.picture_size].map(|size| size.iter().join("×"));
        bail!(
            "the mask {place} has {own} pixels, and its picture {wanted}\nhelp: save each mask at its picture's size"
        );
    }
    let [across, down] = [0, 1].map(|axis| {
        let scale = map.size[axis] as f64 / placement.tensor_size[axis] as f64;
        (0..mask.size[axis])
            .map(|at| placement.in_tensor(at as f64 + 0.5, axis) * scale)
            .collect_vec()
    });
    let mut counts: BTreeMap<usize, ClassPixels> = BTreeMap::new();
    let points = down.iter().cartesian_product(&across).map(|(&y, &x)| [x, y]);
    let scored = mask.classes.iter().zip(points).filter(|(truth, _)| **truth != masks.ignored);
    let pairs = scored.map(|(&truth, point)| {
        let is_seen = (0..2).all(|axis| (0.0..=map.size[axis] as f64).contains(&point[axis]));
        (usize::from(truth), is_seen.then(|| map.class_at(point)))
    });
    for (pixels, (truth, answer)) in pairs.dedup_with_count() {
        let answer = answer.with_context(|| {
            format!("the picture of {place} is cropped, so the model sees only a part of the mask\nhelp: set `fit` to \"stretch\" or \"letterbox\"")
        })?;
        let answer = u16::try_from(answer)
            .ok()
            .map(usize::from)
            .with_context(|| format!("for {place}, it gave the class {answer}"))?;
        if let Some(classes) = map.class_count().filter(|&classes| truth >= classes) {
            bail!(
                "the mask {place} has the class {truth}, and the model's run from 0 to {}\n\
                 help: number the classes as the model does, or set `ignore_index`",
                classes - 1
            );
        }
        let pixels = pixels as u64;
        counts.entry(answer).or_default().answer += pixels;
        let own = counts.entry(truth).or_default();
        own.truth += pixels;
        own.both += pixels * u64::from(truth == answer);
    }
    Ok(counts.into_iter().map(|(class, own)| ClassPixels { class, ..own }).collect())
}
