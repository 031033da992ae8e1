//! For `runner init`: sizes each model's open inputs, and finds the models that are twins.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::task::{Starter, StarterModel};
use crate::value::{Dim, Dtype, Signature, TensorInfo};

pub fn starter() -> Starter {
    Starter { advise, ..Starter::plain(include_str!("../../../templates/init/infer.toml.j2")) }
}

/// What the template should say of each model, by its name.
fn advise(models: &[StarterModel]) -> Value {
    let advice = models.iter().enumerate().map(|(index, model)| {
        let inputs = model.signature.iter().flat_map(|signature| &signature.inputs);
        // The default ids, 0 and 1, are mostly padding, on which even good twins differ. Only
        // a model too small for a real vocabulary has no others.
        let has_vocabulary =
            model.bytes > 4 << 20 && inputs.clone().any(|input| input.name == "input_ids");
        let advice = json!({
            "shapes": inputs.filter_map(guess_shape).collect_vec(),
            "has_vocabulary": has_vocabulary,
            "twin": models[..index].iter().find_map(|earlier| twin(earlier, model)),
        });
        (model.name.clone(), advice)
    });
    advice.collect()
}

fn guess_shape(input: &TensorInfo) -> Option<Value> {
    let is_open = input.shape.iter().any(|dim| matches!(dim, Dim::Open(_)));
    let declared = input.shape_text().replace(char::is_control, " ");
    is_open.then(|| json!({ "input": input.name, "sizes": sizes(input), "declared": declared }))
}

/// Two models are twins if they take the same random values, and give tensors of the same shapes.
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
    Some(json!({ "name": reference.name, "one_is_quantised": one_is_quantised }))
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
    let forms = tensors.iter().map(|tensor| (sizes(tensor), tensor.is_plain_integer()));
    forms.sorted().collect()
}
