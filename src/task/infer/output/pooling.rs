//! Takes the padding out of a text encoder's outputs, and pools them. Start at [`without_padding`].

use std::ops::Range;

use anyhow::Result;

use super::tensor::OutputTensor;
use crate::input::conventions::Pooling;
use crate::task::infer::input::sentences::Lengths;
use crate::value::{Dtype, Tensor};

/// An output with an entry for each token keeps only the text's, or becomes one vector a text.
pub fn without_padding(
    output: OutputTensor,
    lengths: Lengths,
    pooling: &[Pooling],
) -> Result<OutputTensor> {
    let shape = output.tensor.shape();
    // In two dimensions, a vector may be as long as the padding by chance. There the name tells.
    let name = output.name.to_lowercase();
    let is_named_so = ["logit", "start", "end_", "mask"].iter().any(|word| name.contains(word));
    if shape.get(1) != Some(&lengths.padded) || (shape.len() == 2 && !is_named_so) {
        return Ok(output);
    }
    match *shape {
        [texts, _, width] if !pooling.is_empty() => {
            pooled(output, [texts, width], lengths, pooling)
        }
        _ => Ok(OutputTensor { tensor: trimmed(&output.tensor, lengths)?, ..output }),
    }
}

fn trimmed(tensor: &Tensor, lengths: Lengths) -> Result<Tensor> {
    let mut shape = tensor.shape().to_vec();
    shape[1] = lengths.tokens;
    let token_bytes = tensor.dtype().bytes_for(&shape[2..])?;
    let mut bytes = Vec::new();
    for text in tensor.bytes().chunks((lengths.padded * token_bytes).max(1)) {
        bytes.extend(&text[lengths.start * token_bytes..][..lengths.tokens * token_bytes]);
    }
    Tensor::new(tensor.dtype(), shape, bytes)
}

/// Each text's vectors of each kind of pooling, end to end.
fn pooled(
    output: OutputTensor,
    [texts, width]: [usize; 2],
    lengths: Lengths,
    pooling: &[Pooling],
) -> Result<OutputTensor> {
    let tokens = lengths.unpooled.min(lengths.tokens.saturating_sub(1))..lengths.tokens;
    let mut values = Vec::new();
    for text in 0..texts {
        let first = (text * lengths.padded + lengths.start) * width;
        for &kind in pooling {
            values.extend((0..width).map(|column| {
                pool(kind, tokens.clone(), |token| output.real(first + token * width + column))
            }));
        }
    }
    let shape = vec![texts, width * pooling.len()];
    let tensor = Tensor::from_values(Dtype::Float32, shape, values.into_iter())?;
    Ok(OutputTensor { name: output.name, tensor, quantization: None })
}

fn pool(kind: Pooling, tokens: Range<usize>, value: impl Fn(usize) -> f64) -> f64 {
    let count = tokens.len() as f64;
    let mut values = tokens.clone().map(&value);
    match kind {
        Pooling::Cls => values.next().unwrap_or(f64::NAN),
        Pooling::LastToken => values.next_back().unwrap_or(f64::NAN),
        // `f64::max` would hide a NaN.
        Pooling::Max => {
            values.fold(
                f64::NEG_INFINITY,
                |most, own| {
                    if own > most || own.is_nan() { own } else { most }
                },
            )
        }
        Pooling::Mean => values.sum::<f64>() / count,
        Pooling::MeanSqrtLength => values.sum::<f64>() / count.sqrt(),
        Pooling::WeightedMean => {
            let weights = tokens.map(|token| (token + 1) as f64);
            let sum: f64 = weights.clone().zip(values).map(|(weight, own)| weight * own).sum();
            sum / weights.sum::<f64>()
        }
    }
}
