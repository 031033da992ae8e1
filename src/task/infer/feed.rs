//! Decides which source feeds which of a model's inputs, and writes the tensors of each item.

use std::path::Path;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;

use super::convert::Target;
use super::{InputKeys, Settings};
use crate::input::image;
use crate::spec::ByName;
use crate::task::{Case, Found};
use crate::value::{Dim, Dtype, InputItem, RawTensor, Tensor, TensorInfo, npy};

/// `declared` is empty for a worker that does not describe its inputs.
pub fn items(case: &Case, declared: &[TensorInfo], folder: &Path) -> Result<Vec<InputItem>> {
    let (input, settings): (InputKeys, Settings) = (case.keys.parse()?, case.keys.parse()?);
    let write = |item: usize, position: usize, name: &str, tensor: Tensor| {
        RawTensor::write(name, &tensor, folder.join(format!("{item}.{position}")))
    };
    if !declared.is_empty() {
        known_names("npy", &input.npy, declared)?;
        known_names("shape", &settings.shape, declared)?;
        known_names("dtype", &settings.dtype, declared)?;
        known_names("range", &settings.range, declared)?;
    }
    let names: Vec<&str> = match (declared, &input.npy, &settings.shape) {
        ([], Some(ByName::Named(table)), _) => table.keys().map(String::as_str).collect(),
        ([], None, Some(ByName::Named(table))) => table.keys().map(String::as_str).collect(),
        ([], None, None) if input.random => Vec::new(),
        ([], ..) => vec!["input"],
        _ => declared.iter().map(|info| info.name.as_str()).collect(),
    };
    // What the model does not declare comes from the spec, or else from the source itself.
    let target = |position: usize, dtype: Dtype, rank: usize| match declared.get(position) {
        Some(info) => Target::new(info.clone(), &settings),
        None => {
            let open = |rank| vec![Dim::Open(String::new()); rank];
            let mut info = TensorInfo {
                name: names[position].into(),
                alias: None,
                dtype,
                shape: open(rank),
                quantization: None,
            };
            info.dtype = super::convert::of(&settings.dtype, &info).copied().unwrap_or(dtype);
            info.shape = open(super::convert::of(&settings.shape, &info).map_or(rank, Vec::len));
            Target::new(info, &settings)
        }
    };

    if input.random {
        let tensors = names.iter().enumerate().map(|(position, name)| {
            // By the name's rank, so that models which order their inputs differently agree.
            let stream = names.iter().filter(|other| *other < name).count();
            write(
                0,
                position,
                name,
                target(position, Dtype::Float32, 0)?.random(case.seed, stream)?,
            )
        });
        return Ok(vec![InputItem {
            name: String::new(),
            tensors: tensors.collect::<Result<_>>()?,
        }]);
    }

    let sources = sources(case.sources, &input, declared, &names)?;
    let item = |(index, name): (usize, String)| {
        let tensors = sources.iter().enumerate().map(|(position, found)| {
            let path = &found.files[if found.many { index } else { 0 }].1;
            let tensor = if input.image.is_some() {
                let picture = image::read(path)?;
                let normalised = settings.mean.is_some() || settings.std.is_some();
                target(position, if normalised { Dtype::Float32 } else { Dtype::Uint8 }, 4)?
                    .picture(picture)?
            } else {
                let array = npy::read(path)?;
                target(position, array.dtype(), array.shape().len())?
                    .array(array)
                    .with_context(|| path.display().to_string())?
            };
            write(index, position, names[position], tensor)
        });
        Ok(InputItem { name, tensors: tensors.collect::<Result<_>>()? })
    };
    item_names(&sources)?.into_iter().enumerate().map(item).collect()
}

/// The source of each input tensor.
fn sources<'a>(
    found: &'a IndexMap<String, Found>,
    input: &InputKeys,
    declared: &[TensorInfo],
    names: &[&str],
) -> Result<Vec<&'a Found>> {
    let table =
        || names.iter().map(|name| format!("{name:?} = \"….npy\"")).collect::<Vec<_>>().join(", ");
    if !matches!(input.npy, Some(ByName::Named(_))) {
        if names.len() > 1 {
            bail!(
                "the model has {} inputs, and one file cannot feed them all\nhelp: write npy = {{ {} }}",
                names.len(),
                table()
            );
        }
        return Ok(found.get("image").or(found.get("npy")).into_iter().collect());
    }
    let source = |(position, name): (usize, &&str)| {
        let alias = declared.get(position).and_then(|info| info.alias.as_deref());
        let source =
            [*name].into_iter().chain(alias).find_map(|name| found.get(&format!("npy.{name}")));
        source.with_context(|| {
            format!("`npy` has no file for the input `{name}`\nhelp: write npy = {{ {} }}", table())
        })
    };
    names.iter().enumerate().map(source).collect()
}

/// Folders and globs pair their files in sorted order; a single file serves every item.
fn item_names(sources: &[&Found]) -> Result<Vec<String>> {
    let mut many = sources.iter().filter(|found| found.many).map(|found| &found.files);
    let Some(first) = many.next() else { return Ok(vec![String::new()]) };
    if let Some(other) = many.find(|other| other.len() != first.len()) {
        bail!(
            "one input has {} files and another {}\nhelp: give each input one file per item",
            first.len(),
            other.len()
        );
    }
    Ok(first.iter().map(|(name, _)| name.clone()).collect())
}

fn known_names<T>(key: &str, setting: &Option<ByName<T>>, declared: &[TensorInfo]) -> Result<()> {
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
