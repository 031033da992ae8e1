//! The untimed pass: every item that the sample lacks goes through each model once.
//! Start at [`evaluate`].
//!
//! Items go a chunk at a time, and the next chunk is built while the models run on this one. So
//! the disk never holds more than two, however many items there are.

use std::ops::Range;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;

use super::input::chunks::{self, Call, Stream};
use super::input::items::Items;
use super::output::inference::{Inference, Item};
use super::output::meaning::Meaning;
use super::output::reader::Reader;
use super::output::tensor::OutputTensor;
use super::payload::{InputItem, InputItems, RawInference};
use super::quality::scorer::Scorer;
use crate::quality::Scores;
use crate::task::{Digestion, Evaluation, Subject, Workers};
use crate::text::short;
use crate::value::{Doubt, DoubtName, Notice, Output, Payload};

const CHUNK_BYTES: usize = 96 << 20;

/// This bounds the outputs of a chunk, and the time for which no progress shows.
const MOST_IN_A_CHUNK: usize = 2048;

/// Kernels that round differently from call to call move a sample's quality by less than this.
const QUALITY_ROUNDING: f64 = 0.005;

/// Reads a timed process's outputs, which are of the input's sample.
pub fn digest(raw: RawInference, context: &mut Digestion) -> Result<Inference> {
    let items: &Items = context.dataset.get()?;
    raw.check_count(items.sample.len())?;
    if raw.has_no_numbers {
        return Ok(Inference::default());
    }
    let reader = Reader::new(items, context.sources, context.blobs)?;
    let mut read = Vec::new();
    for (&member, outputs) in items.sample.iter().zip(raw.items) {
        read.push(reader.item(member, OutputTensor::read_all(outputs)?, &mut context.notices)?);
    }
    // A truth that does not suit the model is refused now, and not after all the timing.
    Scorer::new(&reader, &read[0])?;
    Ok(Inference {
        layout: items.feed.settings.layout,
        conventions: reader.handling(),
        meaning: Meaning::new(reader.labels.as_ref(), items.feed.sentences().map(|own| &own.rules)),
        guessed_pairs: items.feed.guessed_pairs.clone(),
        ..Inference::of(read)
    })
}

/// Gives a result for each subject. One model's failure does not stop the others.
pub fn evaluate(subjects: &[Subject], workers: &dyn Workers) -> Vec<Result<Evaluation>> {
    let start = |(number, subject)| Pass::new(number, subject, workers);
    let mut passes = subjects.iter().enumerate().map(start).collect_vec();
    if let Err(error) = run_all(&mut passes, workers) {
        return subjects.iter().map(|_| Err(anyhow!("{error:#}"))).collect();
    }
    passes.into_iter().map(|pass| pass?.finish()).collect()
}

fn run_all(passes: &mut [Result<Pass>], workers: &dyn Workers) -> Result<()> {
    let mut streams = Vec::new();
    for pass in passes.iter_mut().flatten().filter(|pass| pass.has_items_left()) {
        pass.stream.is_batched = pass.batches_exactly(workers);
        if !streams.contains(&pass.stream) {
            streams.push(pass.stream);
        }
    }
    let Some(total) = streams.iter().map(|stream| stream.items.feed.count()).max() else {
        return Ok(());
    };
    let input_bytes: usize = streams.iter().map(|stream| stream.items.item_bytes).sum();
    let output_bytes = passes.iter().flatten().map(|pass| pass.output_bytes).max().unwrap_or(0);
    let step = (CHUNK_BYTES / (input_bytes + output_bytes).max(1)).clamp(1, MOST_IN_A_CHUNK);
    let builders = chunks::builders()?;
    let build = |range: Range<usize>, folder: &Path| {
        let is_left = |items: &Items, index| !items.is_sampled(index);
        builders.install(|| chunks::build(&streams, &range.collect_vec(), is_left, folder))
    };
    let mut chunk = build(0..step.min(total), &workers.empty_folder("chunk-0")?);
    for (number, start) in (0..total).step_by(step).enumerate() {
        let end = (start + step).min(total);
        let folder = workers.empty_folder(&format!("chunk-{}", (number + 1) % 2))?;
        let next = thread::scope(|scope| {
            let next = scope.spawn(|| build(end..(end + step).min(total), &folder));
            for (stream, calls) in streams.iter().zip(&chunk) {
                give_to_each(passes, stream, calls, workers);
            }
            next.join()
        });
        chunk = next.map_err(|_| anyhow!("building the input failed"))?;
        if !passes.iter().flatten().any(Pass::has_items_left) {
            break;
        }
        workers.show_progress(end, total);
    }
    Ok(())
}

/// Gives one stream's calls to each model that takes it and has not failed.
fn give_to_each(
    passes: &mut [Result<Pass>],
    stream: &Stream,
    calls: &Result<Vec<Call>>,
    workers: &dyn Workers,
) {
    for outcome in passes {
        let Ok(pass) = outcome else { continue };
        if pass.stream != *stream || !pass.has_items_left() {
            continue;
        }
        let calls = calls.as_ref().map_err(|error| anyhow!("{error:#}"));
        match calls.and_then(|calls| pass.run(calls, workers)) {
            Ok(items) => pass.others.extend(items),
            Err(error) => *outcome = Err(error),
        }
    }
}

/// One model on its way through the items.
struct Pass<'a> {
    /// Its place among the subjects.
    number: usize,
    stream: Stream<'a>,
    reader: Reader<'a>,
    /// Its distinct outputs on the sample.
    timed: &'a [Output],
    has_numbers: bool,
    /// The size of its outputs on the first item.
    output_bytes: usize,
    /// Its outputs on the other items, each with its index.
    others: Vec<(usize, Item)>,
    notices: Vec<Notice>,
}

impl<'a> Pass<'a> {
    fn new(number: usize, subject: &Subject<'a>, workers: &'a dyn Workers) -> Result<Self> {
        let items = subject.dataset.get()?;
        let tensors = &subject.outputs[0].get::<Inference>()?.tensors;
        let sizes = tensors.iter().map(|tensor| tensor.dtype.bytes_for(&tensor.shape));
        Ok(Self {
            number,
            stream: Stream { items, is_batched: false },
            reader: Reader::new(items, subject.sources, workers.blobs())?,
            timed: subject.outputs,
            has_numbers: !tensors.is_empty(),
            output_bytes: sizes.sum::<Result<_>>()?,
            others: Vec::new(),
            notices: Vec::new(),
        })
    }

    fn has_items_left(&self) -> bool {
        let items = self.stream.items;
        self.has_numbers && items.sample.len() + self.others.len() < items.feed.count()
    }

    /// Whether the sample gives the very same bytes in batches as it gave an item at a time.
    ///
    /// Many models do not: dynamic quantisation, for one, takes its scale from the whole batch.
    fn batches_exactly(&mut self, workers: &dyn Workers) -> bool {
        let items = self.stream.items;
        let could = items.feed.may_batch() && chunks::batch_size(items.item_bytes) > 1;
        could && self.try_batches(workers).unwrap_or(false)
    }

    fn try_batches(&mut self, workers: &dyn Workers) -> Result<bool> {
        let stream = Stream { is_batched: true, ..self.stream };
        let sample = stream.items.sample.iter().map(|(index, _)| *index).collect_vec();
        let folder = workers.empty_folder("chunk-0")?;
        let calls = chunks::build(&[stream], &sample, |_, _| true, &folder).remove(0)?;
        if calls.len() == sample.len() {
            return Ok(false);
        }
        let notices = self.notices.clone();
        let batched = self.run(&calls, workers);
        self.notices = notices;
        let batched = batched?.into_iter().sorted_by_key(|(index, _)| *index);
        let alone = &self.timed[0].get::<Inference>()?.items;
        Ok(batched.zip(alone).all(|((_, batched), alone)| batched.tensors == alone.tensors))
    }

    /// Has a fresh worker make the calls, and reads each item's outputs.
    fn run(&mut self, calls: &[Call], workers: &dyn Workers) -> Result<Vec<(usize, Item)>> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let inputs: Vec<InputItem> = calls.iter().map(|call| call.input.clone()).collect();
        let layout = self.stream.items.feed.settings.layout;
        let raw =
            workers.run(self.number, &Payload::new(&InputItems { items: inputs, layout })?)?;
        let raw: RawInference = serde_path_to_error::deserialize(raw)
            .context("the worker's output is not of this task's form")?;
        raw.check_count(calls.len())?;
        let mut items = Vec::new();
        for (call, outputs) in calls.iter().zip(raw.items) {
            let parts = split(OutputTensor::read_all(outputs)?, call.members.len())?;
            for (&member, outputs) in call.members.iter().zip(parts) {
                items.push((member.0, self.reader.item(member, outputs, &mut self.notices)?));
            }
        }
        self.notices = self.notices.drain(..).unique().collect();
        Ok(items)
    }

    fn finish(mut self) -> Result<Evaluation> {
        let items = self.stream.items;
        let mut outputs = self.timed.to_vec();
        if !self.others.is_empty() {
            self.others.sort_by_key(|(index, _)| *index);
            for output in &mut outputs {
                let mut whole: Inference = output.get::<Inference>()?.clone();
                let sampled = items.sample.iter().map(|(index, _)| *index).zip(whole.items);
                let all =
                    sampled.merge_by(self.others.iter().cloned(), |one, other| one.0 < other.0);
                whole.items = all.map(|(_, item)| item).collect();
                *output = Output::new(whole)?;
            }
        }
        let all = outputs[0].get::<Inference>()?.all_items();
        if items.is_varied && all.len() > 1 && all.iter().map(|item| &item.tensors).all_equal() {
            let message = format!(
                "all {} items gave the same output: check the preprocessing, and that the model \
                 reads its input",
                all.len()
            );
            self.notices.push(DoubtName::ConstantOutput.because(message).into());
        }
        let mut scores = None;
        if let Some(scorer) = Scorer::new(&self.reader, &all[0])? {
            let first = scorer.score(&all, &mut self.notices)?;
            // The outputs differ only in the sample, which stands for all the items.
            let sampled_share = items.sample.len() as f64 / all.len() as f64;
            let doubt = unstable_quality(&scorer, &first, &outputs[1..], sampled_share)?;
            self.notices.extend(doubt.map(Notice::from));
            scores = Some(first);
        }
        drop(all);
        Ok(Evaluation { outputs, scores, notices: self.notices })
    }
}

/// The quality is that of the first output, so a cell's `others` must score about the same.
fn unstable_quality(
    scorer: &Scorer,
    first: &Scores,
    others: &[Output],
    sampled_share: f64,
) -> Result<Option<Doubt>> {
    for output in others {
        let other = scorer.score(&output.get::<Inference>()?.all_items(), &mut Vec::new())?;
        for ((metric, expected), (_, actual)) in first.metrics.iter().zip(&other.metrics) {
            if (actual.value() - expected.value()).abs() > QUALITY_ROUNDING * sampled_share {
                return Ok(Some(DoubtName::UnstableQuality.because(format!(
                    "its `{}` is {} by one call's outputs, and {} by another's; \
                     look for randomness in the model, or for state that a call leaves behind",
                    metric.name,
                    short(expected.value()),
                    short(actual.value())
                ))));
            }
        }
    }
    Ok(None)
}

/// Parts a batch's outputs into those of each of its items.
fn split(outputs: Vec<OutputTensor>, count: usize) -> Result<Vec<Vec<OutputTensor>>> {
    if count == 1 {
        return Ok(vec![outputs]);
    }
    let mut parts = (0..count).map(|_| Vec::new()).collect_vec();
    for OutputTensor { name, tensor, quantization } in outputs {
        ensure!(tensor.shape().first() == Some(&count), "`{name}` has no row for each item");
        for (row, part) in parts.iter_mut().enumerate() {
            part.push(OutputTensor { name: name.clone(), tensor: tensor.row(row)?, quantization });
        }
    }
    Ok(parts)
}
