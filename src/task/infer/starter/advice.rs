//! What the template of `init` is told of each model, from its files and its signature.

use itertools::Itertools;
use serde_json::{Value, json};

use super::shapes::{self, Kind, row_width};
use crate::input::conventions::{AUDIO_FILES, Conventions, Home, PICTURE_FILES, TEXT_FILES};
use crate::input::labels::{Labels, is_wordnet_id};
use crate::input::{audio, corpus, image};
use crate::task::{Companion, DataKind, Starter, StarterData, StarterModel};
use crate::value::TensorInfo;

const LABEL_FILES: &[&str] = &[
    "{stem}_labels.txt",
    "{stem}.txt",
    "labels.txt",
    "labels.json",
    "classes.txt",
    "imagenet_class_index.json",
];

pub fn starter() -> Starter {
    Starter {
        advise,
        companions: &[PICTURE_FILES, TEXT_FILES, AUDIO_FILES, LABEL_FILES, &["tokenizer.json"]],
        data_endings: &[image::ENDINGS, audio::ENDINGS, corpus::ENDINGS],
        scores: true,
        ..Starter::plain(include_str!("../../../../templates/init/infer.toml.j2"))
    }
}

/// What the template should say of the data, and of each model by its name.
fn advise(models: &[StarterModel], data: Option<&StarterData>) -> Value {
    let has_pictures = data.is_some_and(StarterData::has_pictures);
    let known = models.iter().map(|model| Known::of(model, models)).collect_vec();
    let mut notes = Vec::new();
    let mut of_models = serde_json::Map::new();
    for (index, own) in known.iter().enumerate() {
        let mut unknowns = Vec::new();
        let mut advice = match data.map(|data| data.kind) {
            Some(DataKind::Pictures | DataKind::Masked) => own.for_pictures(&mut unknowns),
            Some(DataKind::Text) => own.for_text(&mut unknowns),
            Some(DataKind::Audio) => own.for_sound(&mut unknowns),
            Some(DataKind::Table) => json!({ "shapes": [] }),
            None => own.for_noise(&mut unknowns),
        };
        let twin = models[..index].iter().find_map(|earlier| shapes::twin(earlier, own.model));
        advice["twin"] = json!(twin);
        advice["kind"] = json!(own.kind(&mut unknowns));
        advice["labels"] = json!(own.labels_file().map(|(file, _)| &file.source));
        notes.extend(unknowns.iter().map(|unknown| format!("{}: {unknown}", own.model.name)));
        of_models.insert(own.model.name.clone(), advice);
    }
    let has_class_folders =
        has_pictures && data.is_some_and(|data| known.iter().all(|own| own.knows_folders(data)));
    let has_truth = has_class_folders || data.is_some_and(|data| data.truth.is_some());
    if data.is_some() && !has_truth {
        notes.push("no truth was found, so accuracy is not measured; --truth names one".into());
    }
    let are_classifiers = known.iter().all(|own| own.kind(&mut Vec::new()) == Kind::Classifier);
    json!({
        "models": of_models,
        "has_pictures": has_pictures,
        "has_class_folders": has_class_folders,
        "has_classes": has_truth && are_classifiers,
        "gate": data.filter(|data| data.truth.is_some()).and_then(|data| gate(data, known[0].kind(&mut Vec::new()))),
        "notes": notes,
    })
}

/// A limit on the change in the metric that suits the data: a point, or its like in the truth's unit.
fn gate(data: &StarterData, kind: Kind) -> Option<Value> {
    let has_queries =
        data.documents.is_some() || (data.columns.len() == 2 && data.columns[0] == "query");
    let (metric, key, bound) = match (data.kind, kind, data.truth_spread) {
        (DataKind::Text, ..) if has_queries => ("ndcg10", "min", -0.01),
        (DataKind::Masked, ..) => ("miou", "min", -0.01),
        (DataKind::Audio, Kind::Transcriber, _) => ("wer", "max", 0.01),
        (DataKind::Table, Kind::Regressor, Some(spread)) => ("rmse", "max", 0.01 * spread),
        (DataKind::Table, ..) | (DataKind::Audio, Kind::Classifier, _) => ("top1", "min", -0.01),
        _ => return None,
    };
    Some(json!({ "metric": metric, "key": key, "bound": crate::text::short(bound) }))
}

/// One model, and the files beside it or else beside its twins.
struct Known<'a> {
    model: &'a StarterModel,
    companions: Vec<&'a Companion>,
    conventions: Conventions,
}

impl<'a> Known<'a> {
    fn of(model: &'a StarterModel, all: &'a [StarterModel]) -> Self {
        let twins = all.iter().filter(|other| shapes::twin(other, model).is_some());
        let family = [model].into_iter().chain(twins).collect_vec();
        let companions = family.iter().flat_map(|model| &model.companions).collect();
        Self { model, companions, conventions: Conventions(family.into_iter().map(home).collect()) }
    }

    fn inputs(&self) -> &[TensorInfo] {
        self.model.signature.as_ref().map_or(&[], |signature| &signature.inputs)
    }

    fn outputs(&self) -> &[TensorInfo] {
        self.model.signature.as_ref().map_or(&[], |signature| &signature.outputs)
    }

    fn for_pictures(&self, unknowns: &mut Vec<String>) -> Value {
        let recipe = self.conventions.pictures();
        let has_recipe = !matches!(recipe, Ok(None));
        match &recipe {
            Ok(Some(_)) => {}
            Ok(None) => unknowns.push(
                "no file says how its pictures are prepared; check `fit`, `mean` and `std`, \
                 or set `preprocess`"
                    .into(),
            ),
            Err(error) => unknowns.push(format!(
                "the spec will be refused until it says how pictures are prepared: {error:#}"
            )),
        }
        let source = recipe.ok().flatten().map(|recipe| recipe.source).unwrap_or_default();
        let gives_recipe = |file: &Companion| source.starts_with(file.pattern);
        // A run finds a model's own file by itself, and one that was named would outlive a change.
        let file = if self.model.companions.iter().any(gives_recipe) {
            None
        } else {
            self.companions.iter().find(|file| gives_recipe(file))
        };
        json!({
            "has_recipe": has_recipe && file.is_none() && !source.is_empty(),
            "is_refused": has_recipe && source.is_empty(),
            "preprocess": file.map(|file| &file.source),
            "shapes": if has_recipe { Vec::new() } else { self.guess_shapes(unknowns) },
        })
    }

    fn for_text(&self, unknowns: &mut Vec<String>) -> Value {
        let rules = self.conventions.texts().unwrap_or_else(|error| {
            unknowns.push(format!(
                "the spec will be refused until it says how texts are prepared: {error:#}"
            ));
            Default::default()
        });
        if rules.pooling.is_empty() && self.kind(&mut Vec::new()) == Kind::Encoder {
            unknowns.push(
                "no file says how it pools, so each token's vector is compared; \
                 to score pairs or a search, set `pooling`"
                    .into(),
            );
        }
        if rules.prompt.is_empty() && !rules.prompts.is_empty() {
            unknowns.push("it has prompts, and none by default; choose one as `prompt`".into());
        }
        let prompts = rules.prompts.values().map(|prompt| json!(prompt).to_string());
        let tokenizer = self.companions.iter().find(|file| file.pattern == "tokenizer.json");
        json!({
            "tokenizer": tokenizer.map(|file| &file.source),
            "pooling": rules.pooling,
            "prompts": prompts.collect_vec(),
            "shapes": [],
        })
    }

    fn for_sound(&self, unknowns: &mut Vec<String>) -> Value {
        match self.conventions.sound() {
            Ok(Some(_)) => {}
            Ok(None) => unknowns.push(
                "no file says how its sound is prepared; set `sample_rate`, or `preprocess`".into(),
            ),
            Err(error) => unknowns.push(format!(
                "the spec will be refused until it says how sound is prepared: {error:#}"
            )),
        }
        json!({ "shapes": [] })
    }

    fn for_noise(&self, unknowns: &mut Vec<String>) -> Value {
        // The default ids, 0 and 1, are mostly padding, on which even good twins differ. Only
        // a model too small for a real vocabulary has no others.
        let has_vocabulary =
            self.model.bytes > 4 << 20 && self.inputs().iter().any(|own| own.name == "input_ids");
        json!({ "has_vocabulary": has_vocabulary, "shapes": self.guess_shapes(unknowns) })
    }

    fn guess_shapes(&self, unknowns: &mut Vec<String>) -> Vec<Value> {
        let is_yolo = matches!(self.kind(&mut Vec::new()), Kind::Yolo | Kind::Rtdetr);
        let side = if is_yolo { 640 } else { 224 };
        let guesses = self.inputs().iter().filter_map(|input| shapes::guess_shape(input, side));
        let guesses = guesses.collect_vec();
        if !guesses.is_empty() {
            unknowns.push("it leaves sizes open, so its `shape` is a guess".into());
        }
        guesses
    }

    fn kind(&self, unknowns: &mut Vec<String>) -> Kind {
        let Some(signature) = &self.model.signature else { return Kind::Regressor };
        if let Ok(Some(model)) = self.conventions.ultralytics() {
            return match model.task.as_str() {
                "detect" if model.is_rtdetr => Kind::Rtdetr,
                "detect" => Kind::Yolo,
                "classify" => Kind::Classifier,
                _ => Kind::Regressor,
            };
        }
        if self.conventions.is_ctc().unwrap_or(false) {
            return Kind::Transcriber;
        }
        let kind = shapes::kind(signature, self.labels().is_some());
        if kind == Kind::Detr && !matches!(self.conventions.detr(), Ok(Some(_))) {
            unknowns.push(
                "no config.json says which DETR it is; add an `activation` to its `detection`"
                    .into(),
            );
        }
        kind
    }

    /// A file of labels that fit the model's classes.
    fn labels_file(&self) -> Option<(&Companion, Labels)> {
        let files = self.companions.iter().filter(|file| LABEL_FILES.contains(&file.pattern));
        let mut read = files.filter_map(|&file| Some((file, Labels::read(&file.path).ok()?)));
        read.find(|(_, labels)| self.fits(labels))
    }

    /// Those of such a file, or else the model's own.
    fn labels(&self) -> Option<Labels> {
        let own = || self.conventions.labels().ok()?.filter(|labels| self.fits(labels));
        self.labels_file().map(|(_, labels)| labels).or_else(own)
    }

    /// A detector's signature does not say how many classes it has.
    fn fits(&self, labels: &Labels) -> bool {
        let mut counts = self.outputs().iter().filter_map(row_width);
        shapes::detector_kind(self.outputs()).is_some()
            || counts.any(|count| labels.for_classes(count).is_some())
    }

    /// Whether the pictures are in a folder for each class, by names that it can be scored on.
    fn knows_folders(&self, data: &StarterData) -> bool {
        let folders = data.files.iter().map(|file| file.name.rsplit('/').nth(1)).unique();
        let Some(folders) = folders.collect::<Option<Vec<_>>>() else { return false };
        let has_as_many = self.outputs().iter().filter_map(row_width).contains(&folders.len());
        let are_known = match self.labels().map(|labels| labels.index(labels.likeliest())) {
            Some(names) if folders.iter().all(|name| names.find(name).len() == 1) => true,
            Some(_) if self.labels_file().is_some() => false,
            Some(_) => has_as_many && folders.iter().all(|name| is_wordnet_id(name)),
            None => has_as_many,
        };
        are_known && self.kind(&mut Vec::new()) == Kind::Classifier
    }
}

fn home(model: &StarterModel) -> Home {
    let files = model.companions.iter().map(|file| (file.pattern.into(), file.path.clone()));
    let metadata = model.signature.as_ref().map(|signature| signature.metadata.clone());
    Home { files: files.collect(), metadata: metadata.unwrap_or_default() }
}
