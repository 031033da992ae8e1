//! The names of a model's inputs, as a spec has them.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::sentences;
use crate::spec::ByName;
use crate::task::Preparation;
use crate::task::infer::keys::settings::{InputKeys, Settings};
use crate::value::{Dtype, TensorInfo, npy};

/// The inputs of a worker that does not describe them, as the spec and its files name them.
pub fn undeclared_inputs(
    keys: &InputKeys,
    settings: &Settings,
    context: &Preparation,
) -> Result<Vec<TensorInfo>> {
    let archive = context.sources.file("npy").filter(|path| npy::is_archive(path));
    let archived = archive.map(npy::archived_names).transpose()?.unwrap_or_default();
    let columns = settings.columns.as_ref().filter(|_| keys.table.is_some());
    let names: Vec<String> = match (&keys.npy, &settings.shape, columns) {
        (Some(ByName::Named(table)), ..) => {
            let for_picture = keys.image.iter().map(|_| "input".into());
            for_picture.chain(table.keys().cloned()).collect()
        }
        (None, Some(ByName::Named(table)), _) => table.keys().cloned().collect(),
        (.., Some(ByName::Named(table))) => table.keys().cloned().collect(),
        _ if keys.audio.is_some() => vec!["audio".into()],
        _ if !archived.is_empty() => archived,
        _ if keys.text.is_some() => sentences::USUAL_INPUTS.map(Into::into).into(),
        (None, None, _) if keys.random => Vec::new(),
        _ => vec!["input".into()],
    };
    let constants = settings.values.iter().flat_map(|table| table.keys().cloned());
    let inputs = names.into_iter().chain(constants).unique().map(|name| TensorInfo {
        name,
        alias: None,
        partner: None,
        dtype: Dtype::Float32,
        shape: Vec::new(),
        quantization: None,
    });
    Ok(inputs.collect())
}

/// Fails if a setting names an input that the model lacks.
pub fn known_names<T>(
    key: &str,
    setting: &Option<ByName<T>>,
    declared: &[TensorInfo],
) -> Result<()> {
    let Some(ByName::Named(table)) = setting else { return Ok(()) };
    if let Some(name) = table.keys().find(|name| !declared.iter().any(|info| info.is_named(name))) {
        let names: Vec<&str> = declared.iter().map(|info| info.name.as_str()).collect();
        bail!(
            "`{key}` names `{name}`, which is no input of the model\nhelp: its inputs are `{}`",
            names.join("`, `")
        );
    }
    Ok(())
}
