//! The text in a model's outputs. Start at [`read`].

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::map::best_class;
use super::tensor::OutputTensor;
use crate::input::conventions::Alphabet;
use crate::value::Dtype;

/// The output, of UTF-8 bytes, in which a worker gives a text.
pub const NAME: &str = "text";

pub fn read(outputs: &[OutputTensor], alphabet: Option<&Alphabet>) -> Result<Option<String>> {
    let is_text = |own: &&OutputTensor| {
        own.name == NAME && own.tensor.dtype() == Dtype::Uint8 && own.tensor.shape().len() == 1
    };
    if let Some(output) = outputs.iter().find(is_text) {
        return Ok(Some(String::from_utf8_lossy(output.tensor.bytes()).into()));
    }
    let Some(alphabet) = alphabet else { return Ok(None) };
    let logits =
        outputs.iter().find(|own| own.name == "logits").or(outputs.iter().exactly_one().ok());
    let logits = logits
        .context("it is not clear which output has the letters\nhelp: name that one `logits`")?;
    let ([1, frames, classes @ (1..)] | [frames, classes @ (1..)]) = *logits.tensor.shape() else {
        bail!(
            "CTC needs a row of scores for each frame, and `{}` has the shape {:?}",
            logits.name,
            logits.tensor.shape()
        );
    };
    let best =
        (0..frames).map(|frame| best_class(classes, |class| logits.real(frame * classes + class)));
    alphabet.decode(best).map(Some)
}
