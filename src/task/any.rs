//! A [`Task`] with its types hidden, so that the registry can hold them all. Start at [`AnyTask`].

use std::rc::Rc;

use anyhow::{Context, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Attachments, Case, Dataset, Digestion, Evaluation, GoldenForm, Preparation, SaveTensor,
    Starter, Subject, Task, TaskInfo, Timing, Traceable, Workers,
};
use crate::check::Rule;
use crate::check::parity::{Pair, Side};
use crate::explain::layers::Item;
use crate::report::difference::Facts;
use crate::report::{Finding, Report};
use crate::spec::{Key, Keys, Problem, ToleranceKeys, Want};
use crate::table::Table;
use crate::value::{Blobs, Metric, Output, Payload, Remark};

/// Every [`Task`] is one. A method that has a namesake there does what that does.
pub trait AnyTask {
    fn info(&self) -> TaskInfo;
    fn schemas(&self) -> TaskSchemas;
    /// Parses and validates one cell's keys, and lists the files that they name.
    fn read_case(
        &self,
        keys: &Keys,
        is_served: bool,
    ) -> Result<(Rc<dyn AnyCase>, Vec<Want>), Problem>;
    /// Parses tolerance tables, the most specific first, each with the key that it was written at.
    fn read_rule(&self, tables: &[(&ToleranceKeys, Key)]) -> Result<Rc<dyn Rule>, Problem>;
    /// Checks an output from a saved report, and returns it as a run would have made it.
    fn read_output(&self, saved: &Output) -> Result<Output>;
    fn digest(&self, payload: &Payload, raw: Value, context: &mut Digestion) -> Result<Output>;
    fn evaluate(&self, subjects: &[Subject], workers: &dyn Workers) -> Vec<Result<Evaluation>>;
    fn worst_items(
        &self,
        pair: &Traceable<Output>,
        tables: &[(&ToleranceKeys, Key)],
    ) -> Result<Vec<Item>>;
    fn rates(&self, output: &Output, timing: Timing) -> Vec<(Metric, f64)>;
    fn tables(&self, report: &Report) -> Vec<Table>;
    fn summarise(&self, output: &Output) -> Facts;
    fn describe_work(&self, payload: &Payload, dataset: &Dataset) -> Facts;
    fn work_done(&self, output: &Output) -> Option<f64>;
    fn bulk<'a>(&self, output: &'a Output) -> Vec<&'a str>;
    fn output_names<'a>(&self, output: &'a Output) -> Vec<&'a str>;
    fn calls_differ(&self, output: &Output) -> bool;
    fn blessing_warning(&self, output: &Output) -> Option<Remark>;
    fn export_input(&self, payload: &Payload, dataset: &Dataset, save: SaveTensor) -> Result<()>;
    fn export_output(&self, output: &Output, blobs: &Blobs, save: SaveTensor) -> Result<()>;
    fn starter(&self) -> Option<Starter>;
    /// An output as a golden file holds it.
    fn store_golden(&self, output: &Output, blobs: &Blobs, files: &Attachments) -> Result<Value>;
    /// The reverse of that.
    fn restore_golden(&self, golden: &Value, blobs: &Blobs, files: &Attachments) -> Result<Output>;
    /// The attachments that a golden output names. It fails if that is not of this task's form.
    fn golden_attachments(&self, golden: &Value) -> Result<Vec<String>>;
}

/// A [`Case`] of any task.
pub trait AnyCase {
    fn files_beside_model(&self) -> &'static [&'static str];
    fn idle_settings(&self) -> Vec<&'static str>;
    fn callers(&self) -> Option<usize>;
    fn has_truth(&self) -> bool;
    fn prepare(&self, context: &mut Preparation) -> Result<Payload>;
}

/// Makes the schema of one type.
pub type MakeSchema = fn(&mut SchemaGenerator) -> Schema;

/// How to make the schema of each of a task's types.
pub struct TaskSchemas {
    pub input_keys: MakeSchema,
    pub settings: MakeSchema,
    pub tolerance: MakeSchema,
    pub payload: MakeSchema,
    pub output: MakeSchema,
    pub golden: MakeSchema,
    pub questions: fn(&mut SchemaGenerator) -> Vec<Schema>,
}

impl<T: Task> AnyTask for T {
    fn info(&self) -> TaskInfo {
        T::INFO
    }

    fn schemas(&self) -> TaskSchemas {
        TaskSchemas {
            input_keys: T::InputKeys::json_schema,
            settings: T::Settings::json_schema,
            tolerance: T::Tolerance::json_schema,
            payload: SchemaGenerator::subschema_for::<T::Payload>,
            output: SchemaGenerator::subschema_for::<T::Output>,
            golden: SchemaGenerator::subschema_for::<T::Golden>,
            questions: T::question_schemas,
        }
    }

    fn read_case(
        &self,
        keys: &Keys,
        is_served: bool,
    ) -> Result<(Rc<dyn AnyCase>, Vec<Want>), Problem> {
        let case = Case::<T> { input: keys.parse()?, settings: keys.parse()?, is_served };
        let wants = T::wants(&case, keys)?;
        Ok((Rc::new(case), wants))
    }

    fn read_rule(&self, tables: &[(&ToleranceKeys, Key)]) -> Result<Rc<dyn Rule>, Problem> {
        let tolerances = tables.iter().map(|(table, home)| table.for_task(home));
        Ok(Rc::new(TaskRule::<T> { tolerances: tolerances.collect::<Result<_, _>>()? }))
    }

    fn read_output(&self, saved: &Output) -> Result<Output> {
        let json = serde_json::to_value(saved)?;
        Output::new(serde_path_to_error::deserialize::<_, T::Output>(json)?)
    }

    fn digest(&self, payload: &Payload, raw: Value, context: &mut Digestion) -> Result<Output> {
        let raw = serde_path_to_error::deserialize(raw)
            .context("the worker's output is not of this task's form")?;
        Output::new(T::digest(&payload.parse()?, raw, context)?)
    }

    fn evaluate(&self, subjects: &[Subject], workers: &dyn Workers) -> Vec<Result<Evaluation>> {
        T::evaluate(subjects, workers)
    }

    fn worst_items(
        &self,
        pair: &Traceable<Output>,
        tables: &[(&ToleranceKeys, Key)],
    ) -> Result<Vec<Item>> {
        let tolerances = tables.iter().filter_map(|(table, home)| table.for_task(home).ok());
        let Traceable { outputs: [reference, candidate], datasets, keys, blobs, folder } = *pair;
        let outputs = [reference.get()?, candidate.get()?];
        T::worst_items(
            &Traceable { outputs, datasets, keys, blobs, folder },
            &tolerances.collect::<Vec<_>>(),
        )
    }

    fn rates(&self, output: &Output, timing: Timing) -> Vec<(Metric, f64)> {
        output.get().map(|output| T::rates(output, timing)).unwrap_or_default()
    }

    fn tables(&self, report: &Report) -> Vec<Table> {
        T::tables(report).into_iter().flatten().collect()
    }

    fn summarise(&self, output: &Output) -> Facts {
        output.get().map(T::summarise).unwrap_or_default()
    }

    fn describe_work(&self, payload: &Payload, dataset: &Dataset) -> Facts {
        payload.parse().map(|payload| T::describe_work(&payload, dataset)).unwrap_or_default()
    }

    fn work_done(&self, output: &Output) -> Option<f64> {
        T::work_done(output.get().ok()?)
    }

    fn bulk<'a>(&self, output: &'a Output) -> Vec<&'a str> {
        output.get().map(T::bulk).unwrap_or_default()
    }

    fn output_names<'a>(&self, output: &'a Output) -> Vec<&'a str> {
        output.get().map(T::output_names).unwrap_or_default()
    }

    fn calls_differ(&self, output: &Output) -> bool {
        output.get().is_ok_and(T::calls_differ)
    }

    fn blessing_warning(&self, output: &Output) -> Option<Remark> {
        T::blessing_warning(output.get().ok()?)
    }

    fn export_input(&self, payload: &Payload, dataset: &Dataset, save: SaveTensor) -> Result<()> {
        T::export_input(&payload.parse()?, dataset, save)
    }

    fn export_output(&self, output: &Output, blobs: &Blobs, save: SaveTensor) -> Result<()> {
        T::export_output(output.get()?, blobs, save)
    }

    fn starter(&self) -> Option<Starter> {
        T::starter()
    }

    fn store_golden(&self, output: &Output, blobs: &Blobs, files: &Attachments) -> Result<Value> {
        Ok(serde_json::to_value(T::Golden::store(output.get()?, blobs, files)?)?)
    }

    fn restore_golden(&self, golden: &Value, blobs: &Blobs, files: &Attachments) -> Result<Output> {
        Output::new(T::Golden::deserialize(golden)?.restore(blobs, files)?)
    }

    fn golden_attachments(&self, golden: &Value) -> Result<Vec<String>> {
        Ok(T::Golden::deserialize(golden)?.attachments())
    }
}

impl<T: Task> AnyCase for Case<T> {
    fn files_beside_model(&self) -> &'static [&'static str] {
        T::files_beside_model(self)
    }

    fn idle_settings(&self) -> Vec<&'static str> {
        T::idle_settings(self)
    }

    fn callers(&self) -> Option<usize> {
        T::callers(self)
    }

    fn has_truth(&self) -> bool {
        T::has_truth(self)
    }

    fn prepare(&self, context: &mut Preparation) -> Result<Payload> {
        Payload::new(&T::prepare(self, context)?)
    }
}

struct TaskRule<T: Task> {
    tolerances: Vec<T::Tolerance>,
}

impl<T: Task> TaskRule<T> {
    fn typed_side<'a>(side: &Side<'a, Output>) -> Result<Side<'a, T::Output>> {
        let outputs = side.outputs.iter().map(|output| output.get()).collect::<Result<_>>()?;
        Ok(Side { label: side.label, outputs })
    }
}

impl<T: Task> Rule for TaskRule<T> {
    fn same_output(&self, reference: &Output, candidate: &Output, blobs: &Blobs) -> Finding {
        match (reference.get(), candidate.get()) {
            (Ok(reference), Ok(candidate)) => {
                T::same_output(reference, candidate, &self.tolerances, blobs)
            }
            (Err(damage), _) | (_, Err(damage)) => Finding::fail(format!("{damage:#}")),
        }
    }

    fn parity(&self, pair: &Pair<Output>) -> Finding {
        let Pair { keys, blobs, workers, .. } = *pair;
        match (Self::typed_side(&pair.reference), Self::typed_side(&pair.candidate)) {
            (Ok(reference), Ok(candidate)) => {
                T::parity(&Pair { reference, candidate, keys, blobs, workers }, &self.tolerances)
            }
            (Err(damage), _) | (_, Err(damage)) => Finding::fail(format!("{damage:#}")),
        }
    }

    fn asks_workers(&self) -> bool {
        !T::question_schemas(&mut SchemaGenerator::default()).is_empty()
    }
}
