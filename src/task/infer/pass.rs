//! The untimed pass: every item that the sample lacks goes through each model once.
//! Start at [`evaluate`].
//!
//! Items go a chunk at a time. The next chunk is built, and the last outputs are read, while the models run.
//! So the disk never holds more than two, however many items there are.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::resume_unwind;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use anyhow::{Result, anyhow};
use itertools::Itertools;
use serde_json::json;

use super::input::chunks::{self, Call, Grouping, Stream};
use super::input::items::Items;
use super::output::inference::{Inference, Item};
use super::output::meaning::Meaning;
use super::output::reader::Reader;
use super::output::tensor::OutputTensor;
use super::payload::{InputItems, RawInference};
use super::quality::scorer::Scorer;
use super::stretch::{Stretch, Unread};
use crate::machine;
use crate::score::Portion;
use crate::task::{Diary, Digestion, Evaluation, Subject, Workers};
use crate::value::{DoubtName, Notice, Output, Payload, Tensor};

const CHUNK_BYTES: usize = 96 << 20;

/// This bounds the outputs of a chunk.
const MOST_IN_A_CHUNK: usize = 4096;

/// Where a further request costs little, progress shows about this often.
const CHUNK_SECONDS: f64 = 5.0;

/// Reads a timed process's outputs, which are of the input's sample.
pub fn digest(raw: RawInference, context: &mut Digestion) -> Result<Inference> {
    let items: &Items = context.dataset.get()?;
    let batch = items.feed.settings.batch();
    raw.check_count(items.sample.len().div_ceil(batch.unwrap_or(1)))?;
    if raw.has_no_numbers {
        return Ok(Inference { batch, ..Inference::default() });
    }
    let reader = Reader::new(items, context.sources, context.blobs)?;
    let mut read = Vec::new();
    for (members, outputs) in items.sample.chunks(batch.unwrap_or(1)).zip(raw.items) {
        let outputs = OutputTensor::read_all(outputs)?;
        let rows = match batch {
            Some(size) => OutputTensor::split(&outputs, size, Tensor::row)?,
            None => vec![outputs],
        };
        for (&member, outputs) in members.iter().zip(rows) {
            read.push(reader.item(member, outputs, &mut context.notices)?);
        }
    }
    // A truth that does not suit the model is refused now, and not after all the timing.
    Scorer::new(&reader, &read[0])?;
    Ok(Inference {
        batch,
        layout: items.feed.settings.layout,
        conventions: reader.handling(),
        meaning: Meaning::new(reader.labels.as_ref(), items.feed.sentences().map(|own| &own.rules)),
        guessed_pairs: items.feed.guessed_pairs.clone(),
        class_names: reader.names_of_parts(&read[0]),
        has_tokens: items.feed.sentences().is_some() || items.keys.audio.is_some(),
        ..Inference::of(read)
    })
}

/// Gives a result for each subject. One model's failure does not stop the others.
pub fn evaluate(subjects: &[Subject], workers: &dyn Workers) -> Vec<Result<Evaluation>> {
    let start = |(number, subject)| Pass::new(number, subject, workers);
    let mut passes = subjects.iter().enumerate().map(start).collect_vec();
    while let Some(first) = passes.iter().flatten().find(|pass| pass.has_items_left()) {
        let (batch, indices) = (first.batch(), Rc::clone(&first.indices));
        let is_alike =
            |pass: &Pass| pass.has_items_left() && pass.batch() == batch && pass.indices == indices;
        let together =
            passes.iter().positions(|pass| pass.as_ref().is_ok_and(is_alike)).collect_vec();
        if let Err(error) = run_together(&mut passes, &together, &indices, workers) {
            return subjects.iter().map(|_| Err(anyhow!("{error:#}"))).collect();
        }
    }
    passes.into_iter().map(|pass| pass?.finish(workers)).collect()
}

/// Takes the items at `indices` through the passes at the places `together`, which have one `batch`.
fn run_together(
    passes: &mut [Result<Pass>],
    together: &[usize],
    indices: &[usize],
    workers: &dyn Workers,
) -> Result<()> {
    let open = together.iter().flat_map(|&at| &passes[at]).collect_vec();
    let mut streams = Vec::new();
    for pass in &open {
        if !streams.contains(&pass.stream) {
            streams.push(pass.stream);
        }
    }
    let first = open.iter().map(|pass| pass.reached).min().unwrap_or(0);
    let total = indices.len();
    let step = chunk_size(&open, &streams, workers);
    machine::keep_freed_memory();
    let builders = chunks::builders()?;
    let build = |range: Range<usize>, folder: &Path| {
        let is_left = |items: &Items, index| !items.is_sampled(index);
        builders.install(|| chunks::build(&streams, &indices[range], is_left, folder))
    };
    let folders = [workers.empty_folder("chunk-0")?, workers.empty_folder("chunk-1")?];
    let mut chunk = build(first..(first + step).min(total), &folders[0]);
    let mut unread = Vec::new();
    for (number, start) in (first..total).step_by(step).enumerate() {
        let end = (start + step).min(total);
        let calls_of = |at: usize| {
            let pass = passes[at].as_ref().ok().filter(|pass| pass.reached < end)?;
            Some((at, &chunk[streams.iter().position(|own| *own == pass.stream)?]))
        };
        let turns = together.iter().copied().filter_map(calls_of).collect_vec();
        let (ran, next) = thread::scope(|scope| {
            let next =
                scope.spawn(|| build(end..(end + step).min(total), &folders[(number + 1) % 2]));
            (advance(passes, &turns, end, &mut unread, workers), next.join())
        });
        ran?;
        chunk = next.map_err(|_| anyhow!("building the input failed"))?;
        if together.iter().all(|&at| passes[at].is_err()) {
            break;
        }
        workers.show_progress(end, total);
    }
    advance(passes, &[], total, &mut unread, workers)
}

fn chunk_size(passes: &[&Pass], streams: &[Stream], workers: &dyn Workers) -> usize {
    let batch = passes[0].batch().unwrap_or(1);
    let input_bytes: usize = streams.iter().map(|stream| stream.items.item_bytes).sum();
    let output_bytes: usize = passes.iter().map(|pass| pass.output_bytes).sum();
    let mut size = CHUNK_BYTES / (input_bytes + output_bytes).max(1);
    if workers.keeps_loaded() && passes.iter().all(|pass| pass.subject.stays) {
        let seconds: f64 = passes.iter().map(|pass| pass.subject.call_seconds / batch as f64).sum();
        size = size.min(((CHUNK_SECONDS / seconds) as usize).max(8));
    }
    size.clamp(1, MOST_IN_A_CHUNK).next_multiple_of(batch)
}

/// A model's place, and its calls for a chunk.
type Turn<'c> = (usize, &'c Result<Vec<Call>>);

/// Takes the models up to the item before `end`. Meanwhile it reads what the chunk before left `unread`.
fn advance<'a>(
    passes: &mut [Result<Pass<'a>>],
    turns: &[Turn],
    end: usize,
    unread: &mut Vec<(usize, Unread<'a>)>,
    workers: &dyn Workers,
) -> Result<()> {
    let with_diary =
        |(at, own): (usize, _)| Some((at, own, &passes[at].as_ref().ok()?.subject.diary));
    let before = unread.drain(..).filter_map(with_diary).collect_vec();
    let read = |(at, own, diary): (usize, Unread, &Diary)| {
        (at, own.read().inspect(|stretch| diary.add(stretch)))
    };
    let (ran, stretches) = thread::scope(|scope| {
        let reading = scope.spawn(|| before.into_iter().map(read).collect_vec());
        let ran = run_chunk(passes, turns, end, workers);
        (ran, reading.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    for (at, stretch) in stretches {
        match (stretch, &mut passes[at]) {
            (Ok(stretch), Ok(pass)) => pass.take(stretch),
            (Ok(_), Err(_)) => {}
            (Err(error), outcome) => *outcome = Err(error),
        }
    }
    *unread = ran?;
    Ok(())
}

/// Gives what each model left to be read. One that fails is out of the pass.
fn run_chunk<'a>(
    passes: &mut [Result<Pass<'a>>],
    turns: &[Turn],
    end: usize,
    workers: &dyn Workers,
) -> Result<Vec<(usize, Unread<'a>)>> {
    let mut payloads = Vec::new();
    for &(at, calls) in turns {
        if let (Ok(pass), Ok(calls @ [_, ..])) = (&passes[at], calls.as_deref()) {
            payloads.push((at, pass.payload(calls)?));
        }
    }
    let places = payloads.iter().map(|(at, _)| *at);
    let mut outputs: HashMap<_, _> = places.zip(workers.run_each(&payloads)?).collect();
    let mut unread = Vec::new();
    for &(at, calls) in turns {
        let Ok(pass) = &mut passes[at] else { continue };
        // A chunk that the sample covers has no calls.
        match (calls, outputs.remove(&at).unwrap_or(Ok(json!({ "items": [] })))) {
            (Ok(calls), Ok(output)) => {
                let range = (pass.reached..end, pass.indices[pass.reached]);
                unread.push((at, Unread::new(Arc::clone(&pass.reader), range, calls, output)));
                pass.reached = end;
            }
            (Err(error), _) => passes[at] = Err(anyhow!("{error:#}")),
            (_, Err(error)) => passes[at] = Err(error),
        }
    }
    Ok(unread)
}

/// One model on its way through the items.
struct Pass<'a> {
    /// Its place among the subjects.
    number: usize,
    subject: &'a Subject<'a>,
    stream: Stream<'a>,
    reader: Arc<Reader<'a>>,
    has_numbers: bool,
    /// The size of its outputs on the first item.
    output_bytes: usize,
    /// The items of its portion.
    indices: Rc<[usize]>,
    /// It has had so many of those.
    reached: usize,
    /// Its outputs on those that the sample lacks, each with its index.
    others: Vec<(usize, Item)>,
    notices: Vec<Notice>,
}

impl<'a> Pass<'a> {
    fn new(number: usize, subject: &'a Subject<'a>, workers: &'a dyn Workers) -> Result<Self> {
        let items: &Items = subject.dataset.get()?;
        let tensors = &subject.outputs[0].get::<Inference>()?.tensors;
        let sizes = tensors.iter().map(|tensor| tensor.dtype.bytes_for(&tensor.shape));
        let grouping = match items.feed.settings.batch() {
            Some(size) => Grouping::Fixed(size),
            None if subject.stays => Grouping::Stacked,
            None => Grouping::Single,
        };
        let mut pass = Self {
            number,
            subject,
            stream: Stream { items, grouping },
            reader: Reader::new(items, subject.sources, workers.blobs())?.into(),
            has_numbers: !tensors.is_empty(),
            output_bytes: sizes.sum::<Result<_>>()?,
            indices: items.in_portion(subject.portion).into(),
            reached: 0,
            others: Vec::new(),
            notices: Vec::new(),
        };
        for stretch in subject.diary.read::<Stretch>() {
            let is_whole = stretch.items.iter().all(|(_, item)| item.is_in(workers.blobs()));
            if stretch.range.start == pass.reached && is_whole {
                pass.reached = stretch.range.end;
                pass.take(stretch);
            }
        }
        Ok(pass)
    }

    fn has_items_left(&self) -> bool {
        let items = self.stream.items;
        self.has_numbers
            && items.sample.len() < items.feed.count()
            && self.reached < self.indices.len()
    }

    fn batch(&self) -> Option<usize> {
        self.stream.items.feed.settings.batch()
    }

    fn take(&mut self, stretch: Stretch) {
        // A fixed batch has the sample's items too, whose outputs are the timed calls'.
        let items = self.stream.items;
        self.others
            .extend(stretch.items.into_iter().filter(|(index, _)| !items.is_sampled(*index)));
        self.notices.extend(stretch.notices);
    }

    fn payload(&self, calls: &[Call]) -> Result<Payload> {
        let items = calls.iter().map(|call| call.input.clone()).collect();
        Payload::new(&InputItems { items, layout: self.stream.items.feed.settings.layout })
    }

    /// Each of its outputs on the sample, now with the items of its portion.
    fn whole_outputs(&mut self) -> Result<Vec<Output>> {
        if !self.has_numbers || (self.others.is_empty() && self.subject.portion == Portion::All) {
            return Ok(self.subject.outputs.to_vec());
        }
        self.others.sort_by_key(|(index, _)| *index);
        let timed = self.subject.outputs;
        let copies = std::iter::repeat_n(std::mem::take(&mut self.others), timed.len());
        let outputs = timed.iter().zip(copies).map(|(output, others)| {
            let mut whole: Inference = output.get::<Inference>()?.clone();
            let sample = self.stream.items.sample.iter().map(|(index, _)| *index);
            let sampled = sample.zip(std::mem::take(&mut whole.items));
            let all = sampled.merge_by(others, |one, other| one.0 < other.0);
            let all = all.filter(|(index, _)| self.indices.binary_search(index).is_ok());
            Output::new(whole.with_items(all.map(|(_, item)| item).collect()))
        });
        outputs.collect()
    }

    fn finish(mut self, workers: &dyn Workers) -> Result<Evaluation> {
        let outputs = self.whole_outputs()?;
        let all = outputs[0].get::<Inference>()?.all_items();
        let is_varied = self.stream.items.is_varied;
        if is_varied && all.len() > 1 && all.iter().map(|item| &item.tensors).all_equal() {
            let message = format!(
                "all {} items gave the same output: check the preprocessing, and that the model \
                 reads its input",
                all.len()
            );
            self.notices.push(DoubtName::ConstantOutput.because(message).into());
        }
        let scorer = Scorer::new(&self.reader, &all[0])?;
        let scores = scorer.map(|own| {
            own.score_all(&outputs, self.subject.portion, (self.number, workers), &mut self.notices)
        });
        drop(all);
        Ok(Evaluation { scores: scores.transpose()?, outputs, notices: self.notices })
    }
}
