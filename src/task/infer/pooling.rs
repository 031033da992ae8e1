//! Takes the padding out of a text encoder's outputs, and pools them. Start at [`without_padding`].

use anyhow::Result;

use super::keys::Pooling;
use super::reader::OutputTensor;
use super::sentences::Lengths;
use crate::value::{Dtype, Tensor};

/// An output with an entry for each token keeps only the text's, or becomes one vector a text.
pub fn without_padding(
    output: OutputTensor,
    lengths: Lengths,
    pooling: Option<Pooling>,
) -> Result<OutputTensor> {
    let shape = output.tensor.shape();
    // In two dimensions, a vector may be as long as the padding by chance. There the name tells.
    let name = output.name.to_lowercase();
    let is_named_so = ["logit", "start", "end_", "mask"].iter().any(|word| name.contains(word));
    if shape.get(1) != Some(&lengths.padded) || (shape.len() == 2 && !is_named_so) {
        return Ok(output);
    }
    match (pooling, shape) {
        (Some(Pooling::Mean), &[texts, _, width]) => mean(output, [texts, width], lengths),
        (Some(Pooling::Cls), &[texts, _, width]) => {
            mean(output, [texts, width], Lengths { tokens: 1, ..lengths })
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
        bytes.extend(&text[..lengths.tokens * token_bytes]);
    }
    Tensor::new(tensor.dtype(), shape, bytes)
}

/// The mean of each text's first `lengths.tokens` vectors.
fn mean(
    output: OutputTensor,
    [texts, width]: [usize; 2],
    lengths: Lengths,
) -> Result<OutputTensor> {
    let means = (0..texts * width).map(|at| {
        let first = at / width * lengths.padded * width + at % width;
        let sum: f64 = (0..lengths.tokens).map(|token| output.real(first + token * width)).sum();
        sum / lengths.tokens as f64
    });
    let tensor = Tensor::from_values(Dtype::Float32, vec![texts, width], means)?;
    Ok(OutputTensor { name: output.name, tensor, quantization: None })
}
