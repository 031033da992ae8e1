//! What a model's signature alone suggests: its kind, its sizes and its twins.

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use crate::task::StarterModel;
use crate::value::{Dim, Dtype, Signature, TensorInfo};

/// What a model's outputs are.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Classifier,
    Detector,
    Yolo,
    Rtdetr,
    Detr,
    Encoder,
    Tagger,
    Transcriber,
    Regressor,
}

pub fn kind(Signature { inputs, outputs, .. }: &Signature, has_labels: bool) -> Kind {
    if inputs.iter().any(|own| own.shape.len() == 4)
        && let Some(kind) = detector_kind(outputs)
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
    } else if outputs.iter().any(|own| ["label", "output_label"].contains(&own.name.as_str())) {
        Kind::Classifier
    } else if inputs.iter().any(|own| own.name == "input_ids")
        && matches!(&outputs[..], [only] if matches!(only.shape[..], [_, _, Dim::Fixed(2..1000)]))
        && is_named(&["logit"])
    {
        Kind::Tagger
    } else if !widths.is_empty() && (looks_like_classes || has_labels) {
        Kind::Classifier
    } else {
        Kind::Regressor
    }
}

pub fn detector_kind(outputs: &[TensorInfo]) -> Option<Kind> {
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
        [only] if ["output", "Identity"].iter().any(|start| outputs[0].name.starts_with(start)) => {
            let has_open_anchors =
                matches!(outputs[0].shape[..], [_, Dim::Fixed(5..), Dim::Open(_)]);
            let has_anchors = matches!(only[..], [1, 5..=1000, (1001..)] | [1, (1001..), 6..=1000]);
            (has_open_anchors || has_anchors || only[..] == [1, 300, 6]).then_some(Kind::Yolo)
        }
        _ => None,
    }
}

/// The length of an output that is one row of several numbers.
pub fn row_width(output: &TensorInfo) -> Option<usize> {
    sizes(output).into_iter().filter(|&size| size > 1).exactly_one().ok()
}

/// `side` is that of a picture.
pub fn guess_shape(input: &TensorInfo, side: usize) -> Option<Value> {
    let is_open = input.shape.iter().any(|dim| matches!(dim, Dim::Open(_)));
    let declared = input.shape_text().replace(char::is_control, " ");
    is_open.then(
        || json!({ "input": input.name, "sizes": sizes_with(input, side), "declared": declared }),
    )
}

/// Two models are twins if they take and give tensors of the same sizes, in any order of axes.
pub fn twin(reference: &StarterModel, candidate: &StarterModel) -> Option<Value> {
    let one = reference.signature.as_ref()?;
    let other = candidate.signature.as_ref()?;
    if forms(&one.inputs) != forms(&other.inputs) || forms(&one.outputs) != forms(&other.outputs) {
        return None;
    }
    let larger = reference.bytes.max(candidate.bytes);
    let smaller = reference.bytes.min(candidate.bytes);
    let one_is_quantised = looks_narrow(one) != looks_narrow(other) || 2 * larger > 3 * smaller;
    let scales = one.outputs.iter().chain(&other.outputs).filter_map(|output| output.quantization);
    let step = scales.map(|quantization| quantization.scale).reduce(f64::max);
    let two_steps = step.map(|step| crate::text::short(2.0 * step));
    let integers = one.outputs.iter().filter(|output| output.is_plain_integer());
    let integers = integers.map(|output| &output.name).collect_vec();
    Some(json!({
        "name": reference.name,
        "one_is_quantised": one_is_quantised,
        "two_steps": two_steps,
        "gives_only_integers": !integers.is_empty() && integers.len() == one.outputs.len(),
        "integer_outputs": integers,
    }))
}

/// ONNX Runtime's quantiser signs its work.
fn looks_narrow(signature: &Signature) -> bool {
    signature.metadata.values().any(|value| value == "onnxruntime.quant")
        || signature.outputs.iter().any(|output| {
            output.quantization.is_some()
                || matches!(output.dtype, Dtype::Float16 | Dtype::Bfloat16)
        })
}

fn sizes(tensor: &TensorInfo) -> Vec<usize> {
    sizes_with(tensor, 224)
}

/// A batch of one; then a picture's `side`, or a sentence's usual length.
fn sizes_with(input: &TensorInfo, side: usize) -> Vec<usize> {
    let is_picture = input.shape.len() == 4;
    let has_channels = input.shape.iter().skip(1).any(|dim| matches!(dim, Dim::Fixed(..=4)));
    let size = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(size) => *size,
        Dim::Open(_) if axis == 0 => 1,
        Dim::Open(_) if is_picture && axis == 1 && !has_channels => 3,
        Dim::Open(_) if is_picture => side,
        Dim::Open(_) => 64,
    };
    input.shape.iter().enumerate().map(size).collect()
}

/// Each tensor's sizes and whether it holds plain integers, in an order that ignores the model's.
fn forms(tensors: &[TensorInfo]) -> Vec<(Vec<usize>, bool)> {
    let form = |tensor| (sizes(tensor).into_iter().sorted().collect(), tensor.is_plain_integer());
    tensors.iter().map(form).sorted().collect()
}
