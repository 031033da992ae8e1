//! Hands each item's tensors and truth to a function of the user's own. Start at [`apply`].

use anyhow::Result;
use serde_json::{Value, json};

use crate::score::keys::Function;
use crate::task::functions::{Asker, Batch};
use crate::task::infer::input::truth::read::Truth;
use crate::task::infer::output::inference::Item;
use crate::task::infer::output::reader::Reader;
use crate::task::infer::output::tensor::OutputTensor;
use crate::value::{Dtype, Metric, Table, Tensor};

/// Gives the function's metric, and a number for each of the `rows` among the items.
pub fn apply(
    function: &Function,
    rows: &[usize],
    items: &[Item],
    reader: &Reader,
    asker: Asker,
) -> Result<(Metric, Vec<f64>)> {
    let truth = reader.items.truth.as_ref();
    let are_numbers = matches!(truth, Some(Truth::Answers(own)) if own.numbers().is_ok())
        && items[0].text.is_none();
    let mut batch = Batch::new(function, reader.sources, asker);
    for &row in rows {
        let item = &items[row];
        let mut output = Table::new();
        for digest in &item.tensors {
            output.insert(
                digest.name.clone(),
                batch.add_tensor(&with_real_values(OutputTensor::of(digest, reader.blobs)?)?),
            );
        }
        output.extend(item.text.clone().map(|text| ("text".into(), text.into())));
        let truth = match truth {
            Some(Truth::Answers(own)) => match own.answers[row].as_deref().unwrap_or_default() {
                number if are_numbers => match number.parse::<i64>() {
                    Ok(whole) => json!(whole),
                    Err(_) => json!(number.parse::<f64>()?),
                },
                text => json!(text),
            },
            Some(Truth::Masks(masks)) => match &masks.files[row] {
                Some(path) => {
                    let mask = masks.read(path)?;
                    let shape = vec![mask.size[1], mask.size[0]];
                    let classes = mask.classes.into_iter().map(f64::from);
                    batch.add_tensor(&Tensor::from_values(Dtype::Int32, shape, classes)?)
                }
                None => Value::Null,
            },
            _ => Value::Null,
        };
        let name = if item.name.is_empty() { "the input" } else { &item.name };
        batch.add(name, output.into(), truth)?;
    }
    batch.finish()
}

/// The function sees real values, so that it serves a quantised model too.
fn with_real_values(output: OutputTensor) -> Result<Tensor> {
    if output.quantization.is_none() && output.tensor.dtype() != Dtype::Bfloat16 {
        return Ok(output.tensor);
    }
    Tensor::from_values(Dtype::Float32, output.tensor.shape().into(), output.reals())
}
