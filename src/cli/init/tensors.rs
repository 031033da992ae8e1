//! For `infer`: asks each model for its signature, to size its inputs and find its twins.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::model::Model;
use crate::assets::Store;
use crate::run::{self, Plan};
use crate::value::{Dim, Dtype, Signature, TensorInfo};

const INPUT: &str = "[inputs.random]\nrandom = true          # or `image = \"photo.jpg\"`, or `npy = \"input.npy\"`\n";

pub fn inputs_and_parity(models: &mut [Model], store: &mut Store) -> Result<String> {
    let plan = Plan::parse(
        Path::new("init.toml"),
        super::spec(models, "", INPUT).replace("\"powers-of-two\"", "[1]"),
    )?;
    let (mut text, mut known) = (INPUT.to_owned(), Vec::<(usize, Signature)>::new());
    for (index, described) in run::describe(&plan, store)?.into_iter().enumerate() {
        let signature = match described {
            Err(_) if plan.jobs[index].cell.model.optional => continue,
            described => described.map_err(|reason| anyhow!(reason))?,
        };
        for input in signature
            .inputs
            .iter()
            .filter(|input| input.shape.iter().any(|dim| matches!(dim, Dim::Open(_))))
        {
            let name = toml::Value::from(&*input.name);
            models[index].keys += &format!(
                "shape.{name} = {:?}   # a guess at {}\n",
                sizes(input),
                input.shape_text().replace(char::is_control, " ")
            );
        }
        // The default ids, 0 and 1, are mostly padding, on which even good twins differ. Only
        // a model too small for a real vocabulary has no others.
        if signature.inputs.iter().any(|input| input.name == "input_ids")
            && models[index].bytes > 4 << 20
        {
            models[index].keys +=
                "range.input_ids = [100, 999]   # ids that any real vocabulary has\n";
        }
        if let Some((first, theirs)) =
            known.iter().find(|(_, theirs)| are_twins(theirs, &signature))
        {
            let (reference, candidate) = (&models[*first], &models[index]);
            let is_narrow = |signature: &Signature| {
                signature.outputs.iter().any(|output| {
                    output.quantization.is_some()
                        || matches!(output.dtype, Dtype::Float16 | Dtype::Bfloat16)
                })
            };
            let quantised = is_narrow(theirs) != is_narrow(&signature)
                || 2 * reference.bytes.max(candidate.bytes)
                    > 3 * reference.bytes.min(candidate.bytes);
            text += &format!(
                "\n# These two have the same signature, so their answers are compared.\n{}",
                super::parity(reference, candidate)
            );
            text += if quantised {
                "# One looks quantised, so only each row's direction is checked, and loosely. Tighten\n# this on real inputs, or remove it to compare each element.\ntolerance.cosine = 0.9\n"
            } else {
                "# tolerance = { atol = 1e-5, rtol = 1e-3 }   # the default; or `cosine`, or `top_k`\n"
            };
        }
        known.push((index, signature));
    }
    Ok(text)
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

/// Whether both take the same random values, and give tensors of the same shapes.
fn are_twins(one: &Signature, other: &Signature) -> bool {
    let shapes = |tensors: &[TensorInfo]| {
        let mut shapes: Vec<_> = tensors
            .iter()
            .map(|tensor| {
                (
                    sizes(tensor),
                    tensor.dtype.integer_range().is_some() && tensor.quantization.is_none(),
                )
            })
            .collect();
        shapes.sort();
        shapes
    };
    shapes(&one.inputs) == shapes(&other.inputs) && shapes(&one.outputs) == shapes(&other.outputs)
}
