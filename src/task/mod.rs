//! What is measured. Each task is one folder that implements [`Task`], and one line in [`ALL`].
//!
//! The rest of the program sees a task as an [`AnyTask`], and so names none of its types.

mod any;
mod dataset;
mod engine;
mod functions;
mod golden;
mod service;
mod starter;
mod timing;

pub mod generate;
pub mod infer;
pub mod speech;
pub mod tokenize;

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::check::metric::Metrics;
use crate::check::parity::Pair;
use crate::explain::layers::Item;
use crate::report::difference::Facts;
use crate::report::{Finding, MeasuredCell, Report};
use crate::score::keys::OwnMetric;
use crate::spec::{Counts, Keys, Parity, Problem, Want};
use crate::table::Table;
use crate::value::{Blobs, Metric, Notice, Remark, Signature, Tensor};
pub use any::{AnyCase, AnyTask, MakeSchema, TaskSchemas};
pub use dataset::{Dataset, Diary, Evaluation, Subject, Workers};
pub use engine::{Engine, Work, Workload};
pub use golden::{Attachments, GoldenForm, Whole};
pub use service::{Answer, Service, Usage};
pub use starter::{Companion, DataKind, Starter, StarterData, StarterModel};
pub use timing::Timing;

/// The registry.
#[rustfmt::skip]
pub const ALL: &[&dyn AnyTask] = &[
    &infer::Infer,
    &tokenize::Tokenize,
    &generate::Generate,
    &speech::SpeechTokens,
];

/// Among a cell's [`Sources`], the name of [`Task::files_beside_model`].
pub const BESIDE_MODEL: &str = "beside the model";

/// The task that specs and reports call `name`.
pub fn find(name: &str) -> Option<&'static dyn AnyTask> {
    ALL.iter().copied().find(|task| task.info().name == name)
}

/// What is known of a task without looking at any cell.
#[derive(Clone, Copy)]
pub struct TaskInfo {
    pub name: &'static str,
    /// The metric that speed-ups compare.
    pub throughput: Metric,
    pub other_metrics: &'static [Metric],
    /// What it can score against a truth.
    pub quality_metrics: &'static [Metric],
    /// Those of them that the decision shows beside the first that it has.
    pub second_qualities: &'static [Metric],
    /// What only a model behind a server has.
    pub served_metrics: &'static [Metric],
    /// The rates that get charts of their own along an axis of numbers, each with its title.
    pub curves: &'static [(&'static str, Metric)],
    pub default_counts: Counts,
    /// Whether preparing an input needs to know the model's tensors.
    pub needs_signature: bool,
    /// Whether `runner explain` can open up its built-in backends' models.
    pub has_layers: bool,
}

impl TaskInfo {
    /// The same, with the user's own metrics first among its qualities.
    pub fn with_own(self, own: &[OwnMetric]) -> Self {
        let all = own.iter().map(OwnMetric::metric).chain(self.quality_metrics.iter().copied());
        Self { quality_metrics: Vec::from_iter(all).leak(), ..self }
    }

    /// That of a report's task.
    pub fn of(report: &Report) -> Option<Self> {
        Some(find(&report.task)?.info().with_own(&report.rules.own_metrics))
    }

    /// Every metric that a limit can name.
    pub fn metrics(&self) -> Metrics {
        Metrics {
            throughput: self.throughput,
            others: [self.other_metrics, self.served_metrics, &Metric::COMMON].concat(),
            qualities: self.quality_metrics,
        }
    }
}

/// All that the parent process knows of one task. The worker's side is an [`Engine`].
pub trait Task: Sized + 'static {
    const INFO: TaskInfo;

    /// The keys that say where an input comes from.
    type InputKeys: DeserializeOwned + JsonSchema;
    /// The keys that the task's table, an input or a model may set.
    type Settings: DeserializeOwned + JsonSchema;
    /// Its keys in a `tolerance` table. One that only goldens or only parity reads says so in its
    /// schema, as `x-only`, so that a spec which sets it elsewhere is refused.
    type Tolerance: DeserializeOwned + JsonSchema;
    /// What a worker is given.
    type Payload: Serialize + DeserializeOwned + JsonSchema;
    /// What a worker gives back.
    type RawOutput: DeserializeOwned;
    /// That output, as reports hold it.
    type Output: Serialize + DeserializeOwned + JsonSchema + 'static;
    /// That output, as golden files hold it. For most tasks this is [`Whole`].
    type Golden: GoldenForm<Self::Output>;

    /// Validates a cell's keys, and lists the files that they name. It opens nothing.
    fn wants(case: &Case<Self>, keys: &Keys) -> Result<Vec<Want>, Problem>;

    /// The files that a cell with these keys reads if they lie beside its model. They are found
    /// under the name [`BESIDE_MODEL`].
    fn files_beside_model(_: &Case<Self>) -> &'static [&'static str] {
        &[]
    }

    /// Turns the input into what workers are given.
    fn prepare(case: &Case<Self>, context: &mut Preparation) -> Result<Self::Payload>;

    /// Checks a worker's output, and moves its bulk into the blobs.
    fn digest(
        payload: &Self::Payload,
        raw: Self::RawOutput,
        context: &mut Digestion,
    ) -> Result<Self::Output>;

    /// Its metrics, the throughput first. One that is undefined is left out.
    fn rates(output: &Self::Output, timing: Timing) -> Vec<(Metric, f64)>;

    /// The rule for goldens. `tolerances` has each table that applies, the most specific first.
    fn same_output(
        reference: &Self::Output,
        candidate: &Self::Output,
        tolerances: &[Self::Tolerance],
        blobs: &Blobs,
    ) -> Finding;

    /// Its tables. The first is the one that answers the question.
    fn tables(report: &Report) -> Vec<Option<Table>>;

    /// An output as a few short texts, of which one at least differs if the output does.
    fn summarise(output: &Self::Output) -> Facts;

    /// The rule for two models, where it is not the one for goldens.
    fn parity(pair: &Pair<Self::Output>, tolerances: &[Self::Tolerance]) -> Finding {
        pair.compare_each(|reference, candidate| {
            Self::same_output(reference, candidate, tolerances, pair.blobs)
        })
    }

    /// For `runner explain`: the few items on which a pair differs most, the worst first.
    fn worst_items(_: &Traceable<Self::Output>, _: &[Self::Tolerance]) -> Result<Vec<Item>> {
        Ok(Vec::new())
    }

    /// The arguments of each untimed question that [`Self::parity`] asks of workers.
    fn question_schemas(_: &mut SchemaGenerator) -> Vec<Schema> {
        Vec::new()
    }

    /// The settings that a cell with these keys does not read.
    fn idle_settings(_: &Case<Self>) -> Vec<&'static str> {
        Vec::new()
    }

    /// How many requests a server is sent at once: 1 under a rate, and none where it searches for the load.
    fn callers(_: &Case<Self>) -> Option<usize> {
        Some(1)
    }

    /// Whether a cell with these keys will be scored against a truth.
    fn has_truth(_: &Case<Self>) -> bool {
        false
    }

    /// The untimed pass over one input. It gives a result for each subject, or nothing at all.
    fn evaluate(_: &[Subject], _: &dyn Workers) -> Vec<Result<Evaluation>> {
        Vec::new()
    }

    /// What in an input decides how much work it is. Two cells that differ in any of it have
    /// speeds that cannot be compared. What is the model's own doing, such as how many tokens it
    /// makes of a text, does not belong here.
    fn describe_work(_: &Self::Payload, _: &Dataset) -> Facts {
        Facts::new()
    }

    /// How much work an output took, where that can differ from one call to the next.
    fn work_done(_: &Self::Output) -> Option<f64> {
        None
    }

    /// The sha256 of each piece of an output's bulk.
    fn bulk(_: &Self::Output) -> Vec<&str> {
        Vec::new()
    }

    /// The names that `tolerance.outputs` may use.
    fn output_names(_: &Self::Output) -> Vec<&str> {
        Vec::new()
    }

    /// Whether one call does other work than the next, so that their times differ by themselves.
    fn calls_differ(_: &Self::Output) -> bool {
        false
    }

    /// What makes an output a fragile golden.
    fn blessing_warning(_: &Self::Output) -> Option<Remark> {
        None
    }

    /// For `--save-outputs`: hands over each tensor of an input.
    fn export_input(_: &Self::Payload, _: &Dataset, _: SaveTensor) -> Result<()> {
        Ok(())
    }

    /// For `--save-outputs`: hands over each tensor of an output.
    fn export_output(_: &Self::Output, _: &Blobs, _: SaveTensor) -> Result<()> {
        Ok(())
    }

    /// What `runner init` writes for it.
    fn starter() -> Option<Starter> {
        None
    }

    /// A cell's output, as this task's type.
    fn output(cell: &MeasuredCell) -> Option<&Self::Output> {
        cell.output.get().ok()
    }
}

/// One cell's keys, as its task reads them.
pub struct Case<T: Task> {
    pub input: T::InputKeys,
    pub settings: T::Settings,
    /// Whether its model sits behind a server.
    pub is_served: bool,
}

/// The keys of a task that has none of some kind.
#[derive(Deserialize, JsonSchema)]
pub struct NoKeys {}

/// What each of [`Task::wants`] was found to be, by its name.
#[derive(Clone, Debug, Default)]
pub struct Sources(pub IndexMap<String, Found>);

impl Sources {
    /// The path of a source that is one file, if the cell has that source.
    pub fn file(&self, name: &str) -> Option<&Path> {
        Some(&self.0.get(name)?.files.first()?.path)
    }
}

#[derive(Clone, Debug)]
pub struct Found {
    /// Whether it was a folder or glob.
    pub many: bool,
    pub files: Vec<FoundFile>,
}

#[derive(Clone, Debug)]
pub struct FoundFile {
    /// Its name within the folder or glob.
    pub name: String,
    pub path: PathBuf,
}

/// What [`Task::prepare`] works with.
pub struct Preparation<'a> {
    pub sources: &'a Sources,
    /// This is empty unless the task needs it and the worker describes its model.
    pub signature: &'a Signature,
    /// For a candidate of a parity, where the task needs signatures.
    pub reference: Option<Reference<'a>>,
    pub seed: u64,
    /// For `runner explain`, which needs an output with NaN in it to find where that began.
    pub keeps_nan: bool,
    /// Whether a parity, a golden or an older revision may be held against its outputs.
    pub compares_outputs: bool,
    /// For `--save-outputs`, which needs every output whole.
    pub saves_outputs: bool,
    /// An empty folder for the payload's files.
    pub folder: &'a Path,
    /// The task may leave here what it will need of the input later.
    pub dataset: Dataset,
    pub extent: Extent,
    pub notices: Vec<Notice>,
}

/// How much an input holds.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// About how many items its untimed pass scores or compares.
    pub items: usize,
    /// Where the speeds of unlike batches are compared: so many calls take each timed item once.
    pub calls_a_cycle: Option<usize>,
}

/// The cell whose input a candidate's must match.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    pub sources: &'a Sources,
    pub signature: &'a Signature,
    /// Its input's keys and its settings, with each file as its absolute path.
    pub keys: &'a crate::value::Table,
}

/// What [`Task::digest`] works with.
pub struct Digestion<'a> {
    pub sources: &'a Sources,
    pub dataset: &'a Dataset,
    pub blobs: &'a Blobs,
    pub notices: Vec<Notice>,
}

/// What [`Task::worst_items`] works with. The reference comes first.
pub struct Traceable<'a, O> {
    pub outputs: [&'a O; 2],
    pub datasets: [&'a Dataset; 2],
    pub keys: &'a Parity,
    pub blobs: &'a Blobs,
    /// An empty folder for the items' files.
    pub folder: &'a Path,
}

/// Takes an item's name (empty for a lone one), a tensor's name, and the tensor.
pub type SaveTensor<'a> = &'a mut dyn FnMut(&str, &str, Tensor) -> Result<()>;
