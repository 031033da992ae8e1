//! From a worker's tensors to an [`Item`], with its classes or its objects. Start at [`Reader`].

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::detection::boxes::Detected;
use super::detection::detector::{Detector, fitting_names};
use super::inference::{Handling, Item};
use super::tensor::OutputTensor;
use super::{pooling, top, transcript};
use crate::files;
use crate::input::conventions::Alphabet;
use crate::input::labels::Labels;
use crate::task::Sources;
use crate::task::infer::input::feed::ItemFacts;
use crate::task::infer::input::items::Items;
use crate::task::infer::input::truth::read::Truth;
use crate::value::{Blobs, Notice, Remark, TensorDigest};

/// A report lists about this many of a cell's boxes, and at least one of each item.
const LISTED_BOXES: usize = 8000;

pub struct Reader<'a> {
    pub items: &'a Items,
    /// Those that the spec names, or else those that came with the model.
    pub labels: Option<Labels>,
    pub has_named_labels: bool,
    pub blobs: &'a Blobs,
    pub sources: &'a Sources,
    detector: Option<Detector>,
    /// This is there for a model whose output CTC decodes.
    alphabet: Option<Alphabet>,
}

impl<'a> Reader<'a> {
    pub fn new(items: &'a Items, sources: &'a Sources, blobs: &'a Blobs) -> Result<Self> {
        let homes = &items.feed.homes;
        let named = sources.file("labels").map(Labels::read).transpose()?;
        let has_named_labels = named.is_some();
        // A `preprocess` or a `tokenizer` may be those of another model, with other classes.
        let labels = if has_named_labels { named } else { homes.of_model.labels()? };
        let has_true_boxes = matches!(items.truth, Some(Truth::Boxes(_)));
        let setting = items.feed.settings.detection.as_ref();
        let detector = Detector::new(setting, &homes.model_first(), has_true_boxes)?;
        let files = homes.model_first();
        let mut alphabet = None;
        if items.keys.audio.is_some() && (items.feed.settings.decode.is_some() || files.is_ctc()?) {
            alphabet = Some(files.alphabet()?.context(
                "CTC needs the model's vocab.json\n\
                 help: put it beside the model, or set `preprocess` to a folder that has it",
            )?);
        }
        Ok(Self { items, labels, has_named_labels, blobs, sources, detector, alphabet })
    }

    pub fn handling(&self) -> Option<Handling> {
        let (source, mut steps) = self.items.feed.describe();
        steps.extend(self.detector.as_ref().and_then(Detector::describe));
        steps.extend(self.alphabet.as_ref().map(|_| "greedy CTC decoding".into()));
        if self.items.keys.normalize {
            steps.push("transcripts are compared in lower case, and without punctuation".into());
        }
        (!steps.is_empty()).then_some(Handling { source, steps })
    }

    /// The classes' names, unless an item like this has them already.
    pub fn names_of_parts(&self, item: &Item) -> Vec<String> {
        let labels =
            self.labels.as_ref().filter(|_| item.top.is_empty() && item.detections.is_none());
        let names = labels.into_iter().flat_map(Labels::likeliest).zip(0..);
        names.map_while(|((&index, name), place)| (index == place).then(|| name.clone())).collect()
    }

    /// How many classes a detector has, by an item of the timed sample.
    pub fn detector_classes(&self, item: &Item) -> Result<Option<usize>> {
        let Some(detector) = &self.detector else { return Ok(None) };
        let outputs = item.tensors.iter().map(|digest| OutputTensor::of(digest, self.blobs));
        let outputs: Vec<_> = outputs.try_collect()?;
        Ok(detector.propose(&outputs, self.labels.as_ref(), false)?.and_then(|own| own.classes))
    }

    pub fn counts_categories(&self) -> bool {
        self.detector.as_ref().is_some_and(Detector::counts_categories)
    }

    /// Reads one item's outputs, and moves their bytes into the blobs.
    pub fn item(
        &self,
        (index, facts): (usize, ItemFacts),
        mut outputs: Vec<OutputTensor>,
        notices: &mut Vec<Notice>,
    ) -> Result<Item> {
        let ranks = outputs.iter().map(|output| output.tensor.shape().len()).collect_vec();
        let mut is_embedding = false;
        if let (Some(lengths), Some(sentences)) = (facts.lengths, self.items.feed.sentences()) {
            let rules = &sentences.rules;
            is_embedding = !rules.pooling.is_empty();
            if let (true, Some(module)) = (is_embedding, &rules.other_module) {
                refuse_missing_module(module, &outputs)?;
            }
            let trim = |output| pooling::without_padding(output, lengths, &rules.pooling);
            outputs = outputs.into_iter().map(trim).try_collect()?;
        }
        let mut item = Item { name: self.items.feed.name(index).into(), ..Item::default() };
        item.text = transcript::read(&outputs, self.alphabet.as_ref())?;
        if let Some(detected) = self.detect(&outputs, facts, notices)? {
            self.list_boxes(detected, &mut item)?;
        }
        let keeps_all = self.items.saves_outputs || self.items.is_sampled(index);
        for (OutputTensor { name, tensor, quantization }, rank) in outputs.iter().zip(ranks) {
            let mut digest = TensorDigest {
                name: name.clone(),
                dtype: tensor.dtype(),
                shape: tensor.shape().into(),
                sha256: String::new(),
                quantization: *quantization,
                pooled: tensor.shape().len() < rank,
            };
            digest.sha256 = if keeps_all || !item.has_boxes_in_place_of(&digest) {
                self.blobs.put(tensor.bytes())?
            } else {
                files::sha256(tensor.bytes())
            };
            item.tensors.push(digest);
        }
        if item.detections.is_none() && item.text.is_none() && !is_embedding {
            let row = top::ClassRow::find(&item.tensors, self.labels.as_ref());
            if let (true, Some(labels)) = (self.has_named_labels, &self.labels) {
                notices.extend(top::remark(row, labels).map(Notice::from));
            }
            item.top = row.map(|row| row.best(&outputs[row.position])).unwrap_or_default();
        }
        if !self.items.keeps_nan {
            refuse_nan(&item, &outputs)?;
        }
        Ok(item)
    }

    fn detect(
        &self,
        outputs: &[OutputTensor],
        facts: ItemFacts,
        notices: &mut Vec<Notice>,
    ) -> Result<Option<Detected>> {
        let Some(detector) = &self.detector else { return Ok(None) };
        let labels = self.labels.as_ref();
        let Some(proposals) = detector.propose(outputs, labels, self.items.truth.is_some())? else {
            return Ok(None);
        };
        let names = labels.and_then(|labels| fitting_names(labels, proposals.classes));
        if let (Some(labels), None, Some(classes)) = (labels, names, proposals.classes) {
            notices.push(Remark::LabelsUnfit { classes, labels: labels.likeliest().len() }.into());
        }
        Ok(Some(detector.place(proposals, names, facts.placement)))
    }

    /// The report gets the best boxes, and the blobs all of them.
    fn list_boxes(&self, mut detected: Detected, item: &mut Item) -> Result<()> {
        let room = (LISTED_BOXES / self.items.feed.count()).max(1);
        if detected.detections.len() > room {
            item.all_detections = Some(self.blobs.put(&serde_json::to_vec(&detected.detections)?)?);
            detected.detections.truncate(room);
            detected.detections.shrink_to_fit();
        }
        item.detections = Some(detected.detections);
        item.detection_outputs = detected.outputs;
        Ok(())
    }
}

/// Pooled tokens are not the model's vector if a module comes after them.
fn refuse_missing_module(module: &str, outputs: &[OutputTensor]) -> Result<()> {
    if !outputs.iter().any(|output| output.name == "sentence_embedding") {
        bail!(
            "the model's vector needs the module {module}, and the graph has no output \
             `sentence_embedding` that would hold it\n\
             help: export the whole SentenceTransformer, and not its transformer alone"
        );
    }
    Ok(())
}

/// A detector's unused slots may hold anything, so only the boxes that it gave are looked at.
fn refuse_nan(item: &Item, outputs: &[OutputTensor]) -> Result<()> {
    const HELP: &str = "help: check the model's weights and its input";
    let place = if item.name.is_empty() { String::new() } else { format!(" for {}", item.name) };
    for OutputTensor { name, tensor, .. } in outputs {
        if tensor.dtype().integer_range().is_some() || item.detection_outputs.contains(name) {
            continue;
        }
        let count = tensor.values().filter(|value| value.is_nan()).count();
        if count > 0 {
            let all = tensor.count();
            bail!("the output `{name}`{place} has NaN in {count} of {all} elements\n{HELP}");
        }
    }
    for detection in item.detections.iter().flatten() {
        if detection.score.0.is_nan() || detection.corners().into_iter().any(f64::is_nan) {
            bail!("a box or its score{place} is NaN\n{HELP}");
        }
    }
    Ok(())
}
