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
    // In two dimensions, a vector or a classifier's `logits` may be as long as the padded text by
    // chance. There the name tells.
    let name = output.name.to_lowercase();
    let is_named_so = ["start", "end_", "mask"].iter().any(|word| name.contains(word));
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
        let row =
            |token: usize| output.reals_in(first + token * width..first + (token + 1) * width);
        for &kind in pooling {
            values.extend(pool(kind, tokens.clone(), width, row));
        }
    }
    let shape = vec![texts, width * pooling.len()];
    let tensor = Tensor::from_values(Dtype::Float32, shape, values.into_iter())?;
    Ok(OutputTensor { name: output.name, tensor, quantization: None })
}

fn pool(
    kind: Pooling,
    tokens: Range<usize>,
    width: usize,
    row: impl Fn(usize) -> Vec<f64>,
) -> Vec<f64> {
    let count = tokens.len() as f64;
    let weight =
        |token: usize| if kind == Pooling::WeightedMean { (token + 1) as f64 } else { 1.0 };
    let divided = |divisor: f64| {
        let mut sums = vec![-0.0; width];
        for token in tokens.clone() {
            let weight = weight(token);
            sums.iter_mut().zip(row(token)).for_each(|(sum, own)| *sum += weight * own);
        }
        sums.into_iter().map(|sum| sum / divisor).collect()
    };
    match kind {
        _ if tokens.is_empty() => vec![f64::NAN; width],
        Pooling::Cls => row(tokens.start),
        Pooling::LastToken => row(tokens.end - 1),
        Pooling::Max => tokens.map(row).fold(vec![f64::NEG_INFINITY; width], |most, own| {
            // `f64::max` would hide a NaN.
            let greater =
                |(most, own): (f64, f64)| if own > most || own.is_nan() { own } else { most };
            most.into_iter().zip(own).map(greater).collect()
        }),
        Pooling::Mean => divided(count),
        Pooling::MeanSqrtLength => divided(count.sqrt()),
        Pooling::WeightedMean => divided(tokens.clone().map(weight).sum()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_classifier_keeps_as_many_classes_as_its_text_has_padded_tokens() {
        for (name, kept) in [("logits", 4), ("start_logits", 2), ("end_logits", 2)] {
            let tensor = Tensor::new(Dtype::Uint8, vec![1, 4], vec![0; 4]).unwrap();
            let output = OutputTensor { name: name.into(), tensor, quantization: None };
            let lengths = Lengths { start: 0, tokens: 2, padded: 4, unpooled: 0 };

            let read = without_padding(output, lengths, &[]).unwrap();

            assert_eq!(read.tensor.shape(), [1, kept], "{name}");
        }
    }
}
