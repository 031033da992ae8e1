//! The metrics of `infer`.

use crate::score::metrics;
use crate::value::Metric;

pub const FPS: Metric = Metric::rate("fps", "fps");

pub const MAP: Metric = Metric::quality("map", "mAP");
pub const MAP50: Metric = Metric::quality("map50", "mAP at IoU 0.5");

/// Those of boxes, and then those of every other kind of answer.
pub const OF_QUALITY: &[Metric] = &{
    let mut all = [MAP; metrics::ALL.len() + 2];
    all[1] = MAP50;
    let mut at = 0;
    while at < metrics::ALL.len() {
        all[at + 2] = metrics::ALL[at].metric;
        at += 1;
    }
    all
};
