//! The task `infer`: tensors in, tensors out.

mod compare;
mod explain;
pub mod input;
mod keys;
mod layout;
mod metrics;
mod model;
mod output;
mod pass;
mod payload;
mod quality;
mod starter;
mod stretch;
mod tables;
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
use compare::golden::StoredInference;
use compare::rules::Rules;
use compare::tolerance::Tolerance;
use input::items::Items;
use input::picture::LastPicture;
use keys::settings::{InputKeys, Settings};
use keys::wants;
use metrics::FPS;
pub use model::{GraphModel, Instrumented, Model, Profiled};
use output::inference::Inference;
use payload::{InputItems, RawInference};
pub use workload::engine;

pub const NAME: &str = "infer";

pub struct Infer;

impl Task for Infer {
    const INFO: TaskInfo = TaskInfo {
        name: NAME,
        throughput: FPS,
        other_metrics: &[Metric::ITEMS_PER_S],
        quality_metrics: metrics::OF_QUALITY,
        second_qualities: &[],
        served_metrics: &[],
        curves: &[],
        default_counts: Counts::MANY,
        needs_signature: true,
        has_layers: true,
    };

    type InputKeys = InputKeys;
    type Settings = Settings;
    type Tolerance = Tolerance;
    type Payload = InputItems;
    type RawOutput = RawInference;
    type Output = Inference;
    type Golden = StoredInference;

    fn wants(case: &Case<Self>, keys: &Keys) -> Result<Vec<Want>, Problem> {
        wants::wants(&case.input, &case.settings, keys)
    }

    fn files_beside_model(case: &Case<Self>) -> &'static [&'static str] {
        wants::files_beside_model(&case.input, &case.settings)
    }

    fn prepare(case: &Case<Self>, context: &mut Preparation) -> Result<InputItems> {
        let (items, sample) = Items::prepare(&case.input, &case.settings, context)?;
        context.dataset = Dataset::new(items);
        Ok(sample)
    }

    fn digest(_: &InputItems, raw: RawInference, context: &mut Digestion) -> Result<Inference> {
        pass::digest(raw, context)
    }

    fn has_truth(case: &Case<Self>) -> bool {
        case.input.truth.is_some() || case.input.score.is_some()
    }

    fn evaluate(subjects: &[Subject], workers: &dyn Workers) -> Vec<Result<Evaluation>> {
        pass::evaluate(subjects, workers)
    }

    fn rates(output: &Inference, timing: Timing) -> Vec<(Metric, f64)> {
        let items = output.batch.unwrap_or(1) as f64;
        vec![(FPS, 1.0 / timing.call), (Metric::ITEMS_PER_S, items / timing.call)]
    }

    fn same_output(
        reference: &Inference,
        candidate: &Inference,
        tolerances: &[Tolerance],
        blobs: &Blobs,
    ) -> Finding {
        Rules::of_golden(tolerances, blobs).compare(reference, candidate)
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
            let finding = rules.compare(reference, candidate);
            match &candidate.guessed_pairs {
                // The two may have been given other data, which is no fault of the model.
                Some(pairs) if !finding.passed() => Finding::inconclusive(format!(
                    "the outputs differ, but only their position paired the inputs: {pairs}\n\
                     help: pair them on the candidate, as in same_inputs = {{ its_name = \"the reference's\" }}"
                )),
                _ => finding,
            }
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
            tables::conventions(report),
            tables::objects(report),
        ]
    }

    fn summarise(output: &Inference) -> Facts {
        output.summarise()
    }

    fn idle_settings(case: &Case<Self>) -> Vec<&'static str> {
        wants::idle_settings(&case.input, &case.settings)
    }

    /// Sizes are sorted, so that the order of inputs and of channels makes no difference. They are
    /// those of single items, since a batch is another way to do the same work.
    fn describe_work(_: &InputItems, dataset: &Dataset) -> Facts {
        let Ok(Items { shapes: items, .. }) = dataset.get() else { return Facts::new() };
        let mut facts = Facts::from([("the number of items".into(), items.len().to_string())]);
        let shapes = items[0]
            .iter()
            .map(|shape| shape.iter().filter(|&&size| size != 1).sorted().rev().join("×"));
        // A mask or type ids, which only some exports take, have the shape of the ids.
        let shapes = shapes.sorted().dedup().join(", ");
        if !items[0].is_empty() {
            let shapes = if shapes.is_empty() { "1".into() } else { shapes };
            facts.insert("the input's shape".into(), shapes);
        }
        if items.len() > 1 {
            let sizes = items
                .iter()
                .filter_map(|item| item.iter().map(|shape| shape.iter().product::<usize>()).max());
            facts.insert("the size of all timed items".into(), sizes.sum::<usize>().to_string());
        }
        facts
    }

    fn bulk(output: &Inference) -> Vec<&str> {
        let of_items = output.items.iter().flat_map(|item| &item.tensors);
        let tensors = output.tensors.iter().chain(of_items);
        let lists = output.items.iter().map(|item| &item.all_detections);
        let lists = lists.chain([&output.all_detections]).flatten();
        tensors.map(|tensor| &tensor.sha256).chain(lists).map(String::as_str).collect()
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
        Some(starter::advice::starter())
    }
}
