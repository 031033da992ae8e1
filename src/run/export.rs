//! `--save-outputs`: each cell's whole inputs and outputs, so that a failure can be replayed.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::trial::Trial;
use crate::files::{self, file_name};
use crate::value::{Blobs, Dtype, Output, Payload, Tensor, axis_text, npy};

/// Writes under `folder/model/input/axes/`, then `item/` where there are several.
pub fn export(trial: &Trial, blobs: &Blobs, folder: &Path) -> Result<()> {
    let label = &trial.job.cell.label;
    let axes: Vec<String> =
        label.axes.iter().map(|(name, value)| format!("{name}={}", axis_text(value))).collect();
    let folder = [&label.model, &label.input, &axes.join(",")]
        .iter()
        .fold(folder.to_owned(), |path, part| path.join(file_name(part)));
    let save = |item: &str, side: &str, name: &str, tensor: Tensor| {
        let folder = if item.is_empty() {
            folder.join(side)
        } else {
            folder.join(file_name(item)).join(side)
        };
        let path = folder.join(file_name(name) + ".npy");
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&path, npy::encode(&tensor)))
            .with_context(|| format!("cannot write {}", path.display()))
    };
    match trial.input.as_ref().map(|input| &input.payload) {
        Some(Payload::Infer { items }) => {
            for item in items {
                item.tensors
                    .iter()
                    .try_for_each(|raw| save(&item.name, "inputs", &raw.name, raw.read()?))?;
            }
        }
        Some(Payload::Speech(speech)) => save("", "inputs", "mel", speech.mel.read()?)?,
        _ => {}
    }
    let Some(output) = trial.state.iter().find_map(|ready| ready.outputs.first()) else {
        return Ok(());
    };
    match output {
        Output::Generate(_) | Output::Speech(_) => {}
        Output::Tokenize(encoded) => {
            for (name, sha256) in [("ids", &encoded.sha256), ("lengths", &encoded.lengths_sha256)] {
                let bytes = blobs.get(sha256)?;
                save(
                    "",
                    "outputs",
                    name,
                    Tensor::new(Dtype::Uint32, vec![bytes.len() / 4], bytes)?,
                )?;
            }
        }
        Output::Infer(inference) => {
            for (item, tensors) in inference.each_item() {
                tensors.iter().try_for_each(|digest| {
                    save(item, "outputs", &digest.name, blobs.tensor(digest)?)
                })?;
            }
        }
    }
    files::write_atomically(&folder.join("output.json"), files::to_json(output)?.as_bytes())
}
