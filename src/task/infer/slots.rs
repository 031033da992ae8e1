//! Decides which files feed which of a model's inputs. Start at [`assign`].

use anyhow::{Result, bail};
use itertools::Itertools;

use super::keys::InputKeys;
use crate::spec::ByName;
use crate::task::{Found, FoundFile, Sources};
use crate::value::{Dim, TensorInfo, npy};

/// What one input tensor is fed from.
pub enum Slot {
    Picture(Found),
    Array {
        source: Found,
        /// Whether the source is for this input alone, so that its array's name does not matter.
        is_its_own: bool,
    },
    /// Zeros, or ones for a mask.
    Filler,
}

impl Slot {
    fn source(&self) -> Option<&Found> {
        match self {
            Self::Picture(source) | Self::Array { source, .. } => Some(source),
            Self::Filler => None,
        }
    }
}

/// The file that a source has for an item. A single file serves every item.
pub fn file(source: &Found, item: usize) -> &FoundFile {
    &source.files[if source.many { item } else { 0 }]
}

/// A slot for each input.
pub fn assign(keys: &InputKeys, inputs: &[TensorInfo], sources: &Sources) -> Result<Vec<Slot>> {
    let table = inputs.iter().map(|info| format!("{:?} = \"….npy\"", info.name)).join(", ");
    let help = format!("help: write npy = {{ {table} }}");
    if let Some(ByName::All(_)) = keys.npy {
        let source = &sources.0["npy"];
        let count = inputs.len();
        if count > 1 && !source.files.iter().all(|file| npy::is_archive(&file.path)) {
            bail!("the model has {count} inputs, and one file cannot feed them all\n{help}");
        }
        let slot = || Slot::Array { source: source.clone(), is_its_own: count == 1 };
        return Ok(inputs.iter().map(|_| slot()).collect());
    }
    let mut slots = Vec::new();
    for info in inputs {
        slots.push(match info.names().find_map(|name| sources.0.get(&format!("npy.{name}"))) {
            Some(source) => Slot::Array { source: source.clone(), is_its_own: true },
            None if keys.image.is_some() => Slot::Filler,
            None => bail!("`npy` has no file for the input `{}`\n{help}", info.name),
        });
    }
    if let Some(source) = sources.0.get("image") {
        let position = picture_position(inputs, &slots)?;
        slots[position] = Slot::Picture(source.clone());
    }
    Ok(slots)
}

/// The picture goes to the one input that is left, or else to the one of a picture's shape.
fn picture_position(inputs: &[TensorInfo], slots: &[Slot]) -> Result<usize> {
    let mut left = slots.iter().positions(|slot| matches!(slot, Slot::Filler)).collect_vec();
    if left.len() > 1 {
        left.retain(|&position| could_take_a_picture(&inputs[position]));
    }
    let [position] = left[..] else {
        bail!(
            "it is not clear which of the inputs `{}` takes the picture\n\
             help: give every input but that one a file, as in npy = {{ name = \"….npy\" }}",
            inputs.iter().map(|info| &info.name).join("`, `")
        );
    };
    Ok(position)
}

fn could_take_a_picture(info: &TensorInfo) -> bool {
    let could_be_channels = |dim: &Dim| matches!(dim, Dim::Fixed(1 | 3) | Dim::Open(_));
    let has_channels = match &info.shape[..] {
        [_, first, _, last] => could_be_channels(first) || could_be_channels(last),
        [first, _, last] => [first, last].contains(&&Dim::Fixed(3)),
        _ => false,
    };
    has_channels && !info.is_mask()
}

/// The files that stand for the items. Folders and globs pair their files in sorted order.
pub fn item_files<'a>(slots: impl Iterator<Item = &'a Slot>) -> Result<&'a Found> {
    let sources = slots.sorted_by_key(|slot| !matches!(slot, Slot::Picture(_)));
    let sources = sources.filter_map(Slot::source).collect_vec();
    let mut many = sources.iter().copied().filter(|source| source.many);
    let Some(first) = many.next() else { return Ok(sources[0]) };
    if let Some(other) = many.find(|other| other.files.len() != first.files.len()) {
        bail!(
            "one input has {} files and another {}\nhelp: give each input one file per item",
            first.files.len(),
            other.files.len()
        );
    }
    Ok(first)
}
