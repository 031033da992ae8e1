//! The metrics of `infer`.

use crate::value::Metric;

pub const FPS: Metric = Metric::rate("fps", "fps");

pub const TOP1: Metric = Metric::quality("top1", "top-1");
pub const TOP5: Metric = Metric::quality("top5", "top-5");
pub const MAP: Metric = Metric::quality("map", "mAP");
pub const MAP50: Metric = Metric::quality("map50", "mAP at IoU 0.5");
pub const SPEARMAN: Metric =
    Metric { range: [-1.0, 1.0], ..Metric::quality("spearman", "Spearman") };

pub const OF_QUALITY: &[Metric] = &[TOP1, TOP5, MAP, MAP50, SPEARMAN];
