//! Has a Python function of the user's own score each item. Start at [`apply`].

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::score::keys::Function;
use crate::task::Workers;
use crate::task::infer::input::truth::read::Truth;
use crate::task::infer::output::inference::Item;
use crate::task::infer::output::reader::Reader;
use crate::task::infer::output::tensor::OutputTensor;
use crate::value::{Dtype, Table, Tensor};

const CHUNK_BYTES: usize = 64 << 20;

/// A subject's number, and the run's workers.
pub type Asker<'a> = (usize, &'a dyn Workers);

/// Gives a number for each of the `rows` among the items.
pub fn apply(
    function: &Function,
    rows: &[usize],
    items: &[Item],
    reader: &Reader,
    asker: Asker,
) -> Result<Vec<f64>> {
    let truth = reader.items.truth.as_ref();
    let are_numbers = matches!(truth, Some(Truth::Answers(own)) if own.numbers().is_ok())
        && items[0].text.is_none();
    let mut values = Vec::new();
    let mut chunk = Chunk::default();
    for (done, &row) in (1..).zip(rows) {
        let item = &items[row];
        let mut output = Table::new();
        for digest in &item.tensors {
            output.insert(
                digest.name.clone(),
                chunk.add_output(OutputTensor::of(digest, reader.blobs)?)?,
            );
        }
        output.extend(item.text.clone().map(|text| ("text".into(), text.into())));
        let truth = match truth {
            Some(Truth::Answers(own)) => match own.answers[row].as_deref().unwrap_or_default() {
                whole if are_numbers && let Ok(number) = whole.parse::<i64>() => json!(number),
                real if are_numbers => json!(real.parse::<f64>()?),
                text => json!(text),
            },
            Some(Truth::Masks(masks)) if let Some(path) = &masks.files[row] => {
                let mask = masks.read(path)?;
                let classes = mask.classes.into_iter().map(f64::from);
                chunk.add(&Tensor::from_values(
                    Dtype::Int32,
                    vec![mask.size[1], mask.size[0]],
                    classes,
                )?)
            }
            _ => Value::Null,
        };
        let name = if item.name.is_empty() { "the input" } else { &item.name };
        chunk.lines += &format!("{}\n", json!({ "name": name, "output": output, "truth": truth }));
        if chunk.bytes.len() + chunk.lines.len() > CHUNK_BYTES || done == rows.len() {
            values.extend(std::mem::take(&mut chunk).send(function, reader, asker)?);
        }
    }
    ensure!(values.len() == rows.len(), "it scored {} of {} items", values.len(), rows.len());
    Ok(values)
}

#[derive(Default)]
struct Chunk {
    /// One of JSON for each item.
    lines: String,
    bytes: Vec<u8>,
}

impl Chunk {
    fn add(&mut self, tensor: &Tensor) -> Value {
        let offset = self.bytes.len();
        self.bytes.extend(tensor.bytes());
        json!({ "dtype": tensor.dtype(), "shape": tensor.shape(), "offset": offset })
    }

    /// The function sees real values, so that it serves a quantised model too.
    fn add_output(&mut self, output: OutputTensor) -> Result<Value> {
        if output.quantization.is_none() && output.tensor.dtype() != Dtype::Bfloat16 {
            return Ok(self.add(&output.tensor));
        }
        Ok(self.add(&Tensor::from_values(
            Dtype::Float32,
            output.tensor.shape().into(),
            output.reals(),
        )?))
    }

    fn send(
        self,
        function: &Function,
        reader: &Reader,
        (subject, workers): Asker,
    ) -> Result<Vec<f64>> {
        let folder = workers.empty_folder("scored")?;
        let [items, bytes] = ["items", "bytes"].map(|name| folder.join(name));
        let written = fs::write(&items, self.lines).and_then(|()| fs::write(&bytes, self.bytes));
        written.with_context(|| format!("cannot write in {}", folder.display()))?;
        let file = reader.sources.file(&function.source());
        let arguments = json!({ "file": file, "function": function.file_and_name().1, "items": items, "bytes": bytes });
        let answer =
            workers.ask_module(subject, "runner_score", serde_json::from_value(arguments)?)?;
        Ok(serde_json::from_value(answer)?)
    }
}
