//! For `runner init`: each model's settings, and a check that suits each pair of twins.

use std::path::Path;

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use crate::input::labels::{LabelIndex, Labels};
use crate::input::preset::{self, Preset};
use crate::input::{corpus, image};
use crate::task::{Companion, Starter, StarterData, StarterModel};
use crate::value::{Dim, Dtype, Signature, TensorInfo};

const LABEL_FILES: [&str; 6] =
    ["{stem}_labels.txt", "{stem}.txt", "labels.txt", "labels.json", "classes.txt", "config.json"];

pub fn starter() -> Starter {
    Starter {
        advise,
        companions: &[&preset::FILES, &LABEL_FILES, &["tokenizer.json"]],
        data_endings: &[image::ENDINGS, corpus::ENDINGS],
        ..Starter::plain(include_str!("../../../templates/init/infer.toml.j2"))
    }
}

/// What a model's outputs are, as far as its signature tells.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Classifier,
    Detector,
    Yolo,
    Detr,
    Encoder,
    Regressor,
}

/// What the template should say of the data, and of each model by its name.
fn advise(models: &[StarterModel], data: Option<&StarterData>) -> Value {
    let has_pictures = data.is_some_and(StarterData::has_pictures);
    let has_text = data.is_some() && !has_pictures;
    let of_models = models.iter().enumerate().map(|(index, model)| {
        let inputs = model.signature.iter().flat_map(|signature| &signature.inputs);
        let preprocess =
            companion(models, model, &preset::FILES, |path| Preset::read(path).is_ok());
        let preprocess = preprocess.filter(|_| has_pictures);
        // A corpus and a `preprocess` file give their own sizes.
        let needs_shapes = !has_text && preprocess.is_none();
        // The default ids, 0 and 1, are mostly padding, on which even good twins differ. Only
        // a model too small for a real vocabulary has no others.
        let has_vocabulary =
            model.bytes > 4 << 20 && inputs.clone().any(|input| input.name == "input_ids");
        let tokenizer = companion(models, model, &["tokenizer.json"], |_| true);
        let advice = json!({
            "shapes": inputs.filter(|_| needs_shapes).filter_map(guess_shape).collect_vec(),
            "has_vocabulary": has_vocabulary && data.is_none(),
            "kind": kind(models, model),
            "preprocess": preprocess.map(|file| &file.source),
            "labels": labels(models, model).map(|(file, _)| &file.source),
            "tokenizer": tokenizer.filter(|_| has_text).map(|file| &file.source),
            "twin": models[..index].iter().find_map(|earlier| twin(earlier, model)),
        });
        (model.name.clone(), advice)
    });
    json!({
        "models": of_models.collect::<Value>(),
        "has_pictures": has_pictures,
        "has_class_folders": data.is_some_and(|data| has_pictures && has_class_folders(data, models)),
    })
}

/// The first usable file of these names beside the model, or else beside one of its twins.
fn companion<'a>(
    models: &'a [StarterModel],
    model: &'a StarterModel,
    names: &[&str],
    is_usable: impl Fn(&Path) -> bool,
) -> Option<&'a Companion> {
    let twins = models.iter().filter(|other| twin(other, model).is_some());
    let all = [model].into_iter().chain(twins).flat_map(|model| &model.companions);
    all.filter(|file| names.contains(&file.pattern)).find(|file| is_usable(&file.path))
}

/// Labels that fit the model's classes. A detector's outputs do not say how many it has.
fn labels<'a>(
    models: &'a [StarterModel],
    model: &'a StarterModel,
) -> Option<(&'a Companion, Labels)> {
    let outputs = &model.signature.as_ref()?.outputs;
    let fits = |path: &Path| {
        Labels::read(path).is_ok_and(|labels| {
            let mut counts = outputs.iter().filter_map(row_width);
            detector_kind(outputs).is_some()
                || counts.any(|count| labels.for_classes(count).is_some())
        })
    };
    let file = companion(models, model, &LABEL_FILES, fits)?;
    Some((file, Labels::read(&file.path).ok()?))
}

/// Whether the pictures are in a folder for each class, by names that every model can be scored on.
fn has_class_folders(data: &StarterData, models: &[StarterModel]) -> bool {
    let folders = data.files.iter().map(|file| file.name.rsplit('/').nth(1)).unique();
    let Some(folders) = folders.collect::<Option<Vec<_>>>() else { return false };
    models.iter().all(|model| {
        let outputs = model.signature.iter().flat_map(|signature| &signature.outputs);
        let has_as_many = outputs.filter_map(row_width).contains(&folders.len());
        let names = labels(models, model).map(|(_, labels)| LabelIndex::new(labels.likeliest()));
        let are_known = names.map(|names| folders.iter().all(|name| names.find(name).len() == 1));
        kind(models, model) == Kind::Classifier && are_known.unwrap_or(has_as_many)
    })
}

fn kind(models: &[StarterModel], model: &StarterModel) -> Kind {
    let Some(Signature { inputs, outputs, .. }) = &model.signature else { return Kind::Regressor };
    if let Some(kind) =
        detector_kind(outputs).filter(|_| inputs.iter().any(|own| own.shape.len() == 4))
    {
        return kind;
    }
    let is_named = |words: &[&str]| {
        let mut names = outputs.iter().flat_map(TensorInfo::names).map(str::to_lowercase);
        names.any(|name| words.iter().any(|word| name.contains(word)))
    };
    let widths = outputs.iter().map(row_width).collect::<Option<Vec<_>>>().unwrap_or_default();
    // A few numbers from a picture may as well be a box or an angle.
    let looks_like_classes = is_named(&["logit", "prob", "softmax", "class"])
        || (inputs.iter().any(|input| input.shape.len() == 4)
            && widths.iter().all(|&width| width > 4));
    if is_named(&["embed", "hidden", "feature", "pool"]) {
        Kind::Encoder
    } else if !widths.is_empty() && (looks_like_classes || labels(models, model).is_some()) {
        Kind::Classifier
    } else {
        Kind::Regressor
    }
}

fn detector_kind(outputs: &[TensorInfo]) -> Option<Kind> {
    let has = |name: &str| outputs.iter().any(|output| output.name == name);
    let shapes = outputs.iter().map(sizes).collect_vec();
    // A TFLite file may leave the shapes of its detection operator's outputs unsaid.
    let is_of_the_operator = outputs
        .iter()
        .flat_map(TensorInfo::names)
        .any(|name| name.contains("Detection_PostProcess"));
    let has_boxes = shapes.iter().any(|shape| matches!(shape[..], [1, _, 4]));
    match &shapes[..] {
        _ if has("pred_boxes") && has("logits") => Some(Kind::Detr),
        _ if is_of_the_operator || (has_boxes && shapes.contains(&vec![1])) => Some(Kind::Detector),
        [only] => {
            matches!(only[..], [1, 5..=1000, (1001..)] | [1, (1001..), 6..=1000] | [1, 300, 6])
                .then_some(Kind::Yolo)
                .filter(|_| {
                    outputs[0].name.starts_with("output") || outputs[0].name.starts_with("Identity")
                })
        }
        _ => None,
    }
}

/// The length of an output that is one row of several numbers.
fn row_width(output: &TensorInfo) -> Option<usize> {
    sizes(output).into_iter().filter(|&size| size > 1).exactly_one().ok()
}

fn guess_shape(input: &TensorInfo) -> Option<Value> {
    let is_open = input.shape.iter().any(|dim| matches!(dim, Dim::Open(_)));
    let declared = input.shape_text().replace(char::is_control, " ");
    is_open.then(|| json!({ "input": input.name, "sizes": sizes(input), "declared": declared }))
}

/// Two models are twins if they take and give tensors of the same sizes, in any order of axes.
fn twin(reference: &StarterModel, candidate: &StarterModel) -> Option<Value> {
    let one = reference.signature.as_ref()?;
    let other = candidate.signature.as_ref()?;
    if forms(&one.inputs) != forms(&other.inputs) || forms(&one.outputs) != forms(&other.outputs) {
        return None;
    }
    let larger = reference.bytes.max(candidate.bytes);
    let smaller = reference.bytes.min(candidate.bytes);
    let one_is_quantised =
        has_narrow_output(one) != has_narrow_output(other) || 2 * larger > 3 * smaller;
    let scales = one.outputs.iter().chain(&other.outputs).filter_map(|output| output.quantization);
    let step = scales.map(|quantization| quantization.scale).reduce(f64::max);
    let two_steps = step.map(|step| crate::text::short(2.0 * step));
    Some(
        json!({ "name": reference.name, "one_is_quantised": one_is_quantised, "two_steps": two_steps }),
    )
}

fn has_narrow_output(signature: &Signature) -> bool {
    signature.outputs.iter().any(|output| {
        output.quantization.is_some() || matches!(output.dtype, Dtype::Float16 | Dtype::Bfloat16)
    })
}

/// A batch of one; then a picture's usual size, or a sentence's.
fn sizes(input: &TensorInfo) -> Vec<usize> {
    let is_picture = input.shape.len() == 4;
    let has_channels = input.shape.iter().skip(1).any(|dim| matches!(dim, Dim::Fixed(..=4)));
    let size = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(size) => *size,
        Dim::Open(_) if axis == 0 => 1,
        Dim::Open(_) if is_picture && axis == 1 && !has_channels => 3,
        Dim::Open(_) if is_picture => 224,
        Dim::Open(_) => 64,
    };
    input.shape.iter().enumerate().map(size).collect()
}

/// Each tensor's sizes and whether it holds plain integers, in an order that ignores the model's.
fn forms(tensors: &[TensorInfo]) -> Vec<(Vec<usize>, bool)> {
    let form = |tensor| (sizes(tensor).into_iter().sorted().collect(), tensor.is_plain_integer());
    tensors.iter().map(form).sorted().collect()
}
