//! Decides which source feeds which of a model's inputs, and writes the tensors of each item.

use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::convert::{self, Target};
use super::keys::{InputKeys, Settings};
use super::layout::Layout;
use super::partners;
use crate::input::image;
use crate::spec::ByName;
use crate::task::{Found, Preparation, Reference};
use crate::text;
use crate::value::{Dim, Dtype, RawTensor, Tensor, TensorInfo, npy};

/// Timed calls cycle through the items.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct InputItems {
    pub items: Vec<InputItem>,
    /// The model's `layout`, where the spec gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct InputItem {
    /// The file's name within a folder or glob; empty for a lone input.
    pub name: String,
    pub tensors: Vec<RawTensor>,
}

/// Builds every item's tensors.
pub fn items(
    input: &InputKeys,
    settings: &Settings,
    context: &mut Preparation,
) -> Result<InputItems> {
    let mut declared = context.signature.inputs.clone();
    let mut reference = None;
    if let Some(Reference { signature, keys }) = context.reference
        && !declared.is_empty()
        && !signature.inputs.is_empty()
    {
        context.warnings.extend(partners::pair(&signature.inputs, &mut declared));
        reference = Some((&signature.inputs[..], Settings::deserialize(keys)?));
    }
    let declared = &declared[..];
    if input.image.is_some() && settings.mean.is_none() && settings.std.is_none() {
        context.warnings.extend(declared.iter().filter_map(clipped_pixels_warning));
    }
    let first_array = context.sources.file("npy").filter(|path| npy::is_archive(path));
    let archived_names = first_array.map(npy::archived_names).transpose()?.unwrap_or_default();
    if !declared.is_empty() {
        known_names("npy", &input.npy, declared)?;
        known_names("shape", &settings.shape, declared)?;
        known_names("dtype", &settings.dtype, declared)?;
        known_names("range", &settings.range, declared)?;
    }
    let names = match (declared, &input.npy, &settings.shape) {
        ([], Some(ByName::Named(table)), _) => table.keys().map(String::as_str).collect(),
        ([], None, Some(ByName::Named(table))) => table.keys().map(String::as_str).collect(),
        ([], ..) if !archived_names.is_empty() => {
            archived_names.iter().map(String::as_str).collect()
        }
        ([], None, None) if input.random => Vec::new(),
        ([], ..) => vec!["input"],
        _ => declared.iter().map(|info| info.name.as_str()).collect(),
    };
    let feeder = Feeder { input, settings, context, declared, names, reference };
    let items = if input.random { vec![feeder.random_item()?] } else { feeder.file_items()? };
    Ok(InputItems { items, layout: settings.layout })
}

fn clipped_pixels_warning(info: &TensorInfo) -> Option<String> {
    let greatest = info.quantization?.real(f64::from(i16::MAX));
    (info.dtype == Dtype::Int16 && greatest < 128.0).then(|| {
        format!(
            "the input `{}` holds values up to {}, and pixels run to 255: set `mean` and `std`",
            info.name,
            text::short(greatest)
        )
    })
}

struct Feeder<'a> {
    input: &'a InputKeys,
    settings: &'a Settings,
    context: &'a Preparation<'a>,
    /// This is empty for a worker that does not describe its inputs.
    declared: &'a [TensorInfo],
    /// The name of each input tensor.
    names: Vec<&'a str>,
    /// The inputs and settings of the parity's reference.
    reference: Option<(&'a [TensorInfo], Settings)>,
}

impl Feeder<'_> {
    fn random_item(&self) -> Result<InputItem> {
        let mut tensors = Vec::new();
        for position in 0..self.names.len() {
            let stream = self.stream(position);
            let target = self.target(position, Dtype::Float32, 0)?;
            tensors.push(self.write(0, position, &target.random(self.context.seed, stream)?)?);
        }
        Ok(InputItem { name: String::new(), tensors })
    }

    /// Streams go by the order of names, the reference's where there is one, so that models which
    /// order or name their inputs differently get the same values.
    fn stream(&self, position: usize) -> usize {
        let own_rank = self.names.iter().filter(|&&other| other < self.names[position]).count();
        match (&self.reference, self.declared.get(position).and_then(|info| info.partner.as_ref()))
        {
            (Some((inputs, _)), Some(partner)) => {
                inputs.iter().filter(|other| other.name < *partner).count()
            }
            _ => own_rank,
        }
    }

    fn file_items(&self) -> Result<Vec<InputItem>> {
        let sources = self.sources()?;
        let mut items = Vec::new();
        for (index, name) in item_names(&sources)?.into_iter().enumerate() {
            let mut tensors = Vec::new();
            for (position, found) in sources.iter().enumerate() {
                let file = &found.files[if found.many { index } else { 0 }];
                tensors.push(self.write(index, position, &self.read(position, &file.path)?)?);
            }
            items.push(InputItem { name, tensors });
        }
        Ok(items)
    }

    /// Reads a file as the input tensor at `position`.
    fn read(&self, position: usize, path: &Path) -> Result<Tensor> {
        if self.input.image.is_some() {
            let picture = image::read(path)?;
            let is_normalised = self.settings.mean.is_some() || self.settings.std.is_some();
            let dtype = if is_normalised { Dtype::Float32 } else { Dtype::Uint8 };
            return self.target(position, dtype, 4)?.picture(picture);
        }
        let array = if npy::is_archive(path) {
            npy::read_archived(path, &self.archived_name(position, path)?)?
        } else {
            npy::read(path)?
        };
        let target = self.target(position, array.dtype(), array.shape().len())?;
        target.array(array).with_context(|| path.display().to_string())
    }

    /// Which array of a `.npz` file feeds the input at `position`.
    fn archived_name(&self, position: usize, path: &Path) -> Result<String> {
        let archived = npy::archived_names(path)?;
        // This is what NumPy calls an array that was saved with no name.
        let unnamed = format!("arr_{position}");
        let is_its_own_file =
            self.names.len() == 1 || matches!(self.input.npy, Some(ByName::Named(_)));
        let only = archived.first().filter(|_| archived.len() == 1 && is_its_own_file);
        let mut names = self.names_of(position).into_iter().chain([unnamed.as_str()]);
        let named = names.find_map(|name| archived.iter().find(|archived| *archived == name));
        named.or(only).cloned().with_context(|| {
            format!(
                "{} has no array for the input `{}`, only `{}`\n\
                 help: name each array after its input, as in `numpy.savez(file, name=array)`",
                path.display(),
                self.names[position],
                archived.join("`, `")
            )
        })
    }

    /// Each name by which a spec may call the input at `position`.
    fn names_of(&self, position: usize) -> Vec<&str> {
        self.declared
            .get(position)
            .map_or(vec![self.names[position]], |info| info.names().collect())
    }

    fn write(&self, item: usize, position: usize, tensor: &Tensor) -> Result<RawTensor> {
        let path = self.context.folder.join(format!("{item}.{position}"));
        RawTensor::write(self.names[position], tensor, path)
    }

    /// What the model does not declare comes from the spec, or else from the source's own
    /// `dtype` and `rank`.
    fn target(&self, position: usize, dtype: Dtype, rank: usize) -> Result<Target<'_>> {
        if let Some(info) = self.declared.get(position) {
            let mut target = Target::new(info.clone(), self.settings)?;
            target.partner = self.partner(info).map(Box::new);
            return Ok(target);
        }
        let name = self.names[position].into();
        let mut info = TensorInfo {
            name,
            alias: None,
            partner: None,
            dtype,
            shape: Vec::new(),
            quantization: None,
        };
        let rank = convert::of(&self.settings.shape, &info).map_or(rank, Vec::len);
        info.shape = vec![Dim::Open(String::new()); rank];
        info.dtype = convert::of(&self.settings.dtype, &info).copied().unwrap_or(dtype);
        Target::new(info, self.settings)
    }

    fn partner(&self, info: &TensorInfo) -> Option<Target<'_>> {
        let (inputs, settings) = self.reference.as_ref()?;
        let partner = inputs.iter().find(|input| Some(&input.name) == info.partner.as_ref())?;
        Target::new(partner.clone(), settings).ok()
    }

    /// The source of each input tensor.
    fn sources(&self) -> Result<Vec<&Found>> {
        let found = &self.context.sources.0;
        let table = self.names.iter().map(|name| format!("{name:?} = \"….npy\"")).join(", ");
        let help = format!("help: write npy = {{ {table} }}");
        if !matches!(self.input.npy, Some(ByName::Named(_))) {
            let count = self.names.len();
            let source = found.get("image").or(found.get("npy"));
            let mut files = source.iter().flat_map(|source| &source.files);
            if count > 1 && !files.all(|file| npy::is_archive(&file.path)) {
                bail!("the model has {count} inputs, and one file cannot feed them all\n{help}");
            }
            return Ok(source.into_iter().cycle().take(count).collect());
        }
        let mut sources = Vec::new();
        for (position, &name) in self.names.iter().enumerate() {
            let mut names = self.names_of(position).into_iter();
            let Some(source) = names.find_map(|name| found.get(&format!("npy.{name}"))) else {
                bail!("`npy` has no file for the input `{name}`\n{help}");
            };
            sources.push(source);
        }
        Ok(sources)
    }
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
    Ok(first.iter().map(|file| file.name.clone()).collect())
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
