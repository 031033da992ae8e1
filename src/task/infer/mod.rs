//! The task `infer`: tensors in, tensors out.

mod chunks;
mod compare;
mod convert;
mod detection;
mod explain;
mod feed;
mod golden;
mod items;
mod keys;
mod layout;
mod output;
mod pairing;
mod partners;
mod pass;
mod picture;
mod pooling;
mod quality;
mod reader;
mod sentences;
mod slots;
mod starter;
mod tables;
mod tolerance;
mod top;
mod workload;

use anyhow::Result;
use itertools::Itertools;

use super::{
    Case, Dataset, Digestion, Evaluation, Preparation, SaveTensor, Starter, Subject, Task,
    TaskInfo, Timing, Traceable, Workers,
};
use crate::check::parity::Pair;
use crate::explain::layers::Item;
use crate::report::difference::Facts;
use crate::report::{Finding, Report};
use crate::spec::{Counts, Keys, Problem, Want};
use crate::table::{Table, overall};
use crate::value::{Blobs, Metric};
use compare::Rules;
pub use explain::{GraphModel, Instrumented, Profiled};
use feed::LastPicture;
use items::{InputItems, Items};
use output::{Inference, RawInference};
use tolerance::Tolerance;
pub use workload::{Model, engine};

pub const NAME: &str = "infer";

const FPS: Metric = Metric::rate("fps", "fps");

pub struct Infer;

impl Task for Infer {
    const INFO: TaskInfo = TaskInfo {
        name: NAME,
        throughput: FPS,
        other_metrics: &[],
        quality_metrics: quality::METRICS,
        served_metrics: &[],
        curves: &[],
        default_counts: Counts::MANY,
        needs_signature: true,
        has_layers: true,
    };

    type InputKeys = keys::InputKeys;
    type Settings = keys::Settings;
    type Tolerance = Tolerance;
    type Payload = InputItems;
    type RawOutput = RawInference;
    type Output = Inference;
    type Golden = golden::StoredInference;

    fn wants(case: &Case<Self>, keys: &Keys) -> Result<Vec<Want>, Problem> {
        keys::wants(&case.input, &case.settings, keys)
    }

    fn prepare(case: &Case<Self>, context: &mut Preparation) -> Result<InputItems> {
        let (items, sample) = Items::prepare(&case.input, &case.settings, context)?;
        context.dataset = Dataset::new(items);
        Ok(sample)
    }

    fn digest(_: &InputItems, raw: RawInference, context: &mut Digestion) -> Result<Inference> {
        Inference::digest(raw, context)
    }

    fn has_truth(case: &Case<Self>) -> bool {
        case.input.truth.is_some()
    }

    fn evaluate(subjects: &[Subject], workers: &dyn Workers) -> Vec<Result<Evaluation>> {
        pass::evaluate(subjects, workers)
    }

    fn rates(_: &Inference, timing: Timing) -> Vec<(Metric, f64)> {
        vec![(FPS, 1.0 / timing.call)]
    }

    /// A golden makes no allowance for renamed outputs or stray items.
    fn same_output(
        reference: &Inference,
        candidate: &Inference,
        tolerances: &[Tolerance],
        blobs: &Blobs,
    ) -> Finding {
        let rules =
            Rules { tolerances, blobs, renamed: None, min_pass_rate: 1.0, layouts: [None; 2] };
        rules.compare(reference, candidate)
    }

    fn parity(pair: &Pair<Inference>, tolerances: &[Tolerance]) -> Finding {
        pair.compare_each(|reference, candidate| {
            let rules = Rules {
                tolerances,
                blobs: pair.blobs,
                renamed: Some(&pair.keys.outputs),
                min_pass_rate: pair.keys.min_pass_rate.unwrap_or(1.0),
                layouts: [reference.layout, candidate.layout],
            };
            rules.compare(reference, candidate)
        })
    }

    fn worst_items(pair: &Traceable<Inference>, tolerances: &[Tolerance]) -> Result<Vec<Item>> {
        let rules = Rules {
            tolerances,
            blobs: pair.blobs,
            renamed: Some(&pair.keys.outputs),
            min_pass_rate: 1.0,
            layouts: pair.outputs.map(|output| output.layout),
        };
        explain::worst_items(&rules, pair.outputs, pair.datasets, pair.folder)
    }

    fn tables(report: &Report) -> Vec<Option<Table>> {
        vec![
            tables::latency(report),
            overall::summary(report, |table| table),
            overall::pinned(report),
            tables::outputs(report),
            tables::objects(report),
        ]
    }

    fn summarise(output: &Inference) -> Facts {
        output.summarise()
    }

    fn idle_settings(case: &Case<Self>) -> Vec<&'static str> {
        keys::idle_settings(&case.input)
    }

    /// Sizes are sorted, so that the order of inputs and of channels makes no difference.
    fn describe_work(inputs: &InputItems) -> Facts {
        let mut facts =
            Facts::from([("the number of items".into(), inputs.items.len().to_string())]);
        let shapes = inputs.items[0]
            .tensors
            .iter()
            .map(|tensor| tensor.shape.iter().filter(|&&size| size != 1).sorted().rev().join("×"));
        // A mask or type ids, which only some exports take, have the shape of the ids.
        let shapes = shapes.sorted().dedup().join(", ");
        if !inputs.items[0].tensors.is_empty() {
            let shapes = if shapes.is_empty() { "1".into() } else { shapes };
            facts.insert("the input's shape".into(), shapes);
        }
        if inputs.items.len() > 1 {
            let sizes = inputs.items.iter().filter_map(|item| {
                item.tensors.iter().map(|tensor| tensor.shape.iter().product::<usize>()).max()
            });
            facts.insert("the size of all timed items".into(), sizes.sum::<usize>().to_string());
        }
        facts
    }

    fn bulk(output: &Inference) -> Vec<&str> {
        let of_items = output.items.iter().flat_map(|item| &item.tensors);
        let tensors = output.tensors.iter().chain(of_items);
        tensors.map(|tensor| tensor.sha256.as_str()).collect()
    }

    fn output_names(output: &Inference) -> Vec<&str> {
        output.tensors.iter().map(|tensor| tensor.name.as_str()).collect()
    }

    fn calls_differ(output: &Inference) -> bool {
        output.items.len() > 1
    }

    fn export_input(_: &InputItems, dataset: &Dataset, save: SaveTensor) -> Result<()> {
        let Items { feed, .. } = dataset.get()?;
        for item in 0..feed.count() {
            let built = feed.build(item, &mut LastPicture::default())?;
            for (info, tensor) in feed.inputs.iter().zip(built.tensors) {
                save(feed.name(item), &info.name, tensor)?;
            }
        }
        Ok(())
    }

    fn export_output(output: &Inference, blobs: &Blobs, save: SaveTensor) -> Result<()> {
        for item in output.all_items().iter() {
            for digest in &item.tensors {
                save(&item.name, &digest.name, blobs.tensor(digest)?)?;
            }
        }
        Ok(())
    }

    fn starter() -> Option<Starter> {
        Some(starter::starter())
    }
}
