//! Decides which files feed which of a model's inputs. Start at [`assign`].

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::spec::ByName;
use crate::task::infer::keys::settings::{InputKeys, Settings};
use crate::task::{Found, FoundFile, Sources};
use crate::value::{Dim, TensorInfo, npy};

/// An input with one of these in its name is a recurrent model's, and starts at zero.
const STATE_WORDS: [&str; 8] = ["state", "lstm", "gru", "rnn", "hidden", "cache", "past", "memory"];

/// What one input tensor is fed from.
pub enum Supply {
    Picture(Found),
    Array {
        source: Found,
        /// Whether the source is for this input alone, so that its array's name does not matter.
        is_its_own: bool,
    },
    /// From the setting `values`, or the zeros at which a state starts.
    Constant(Vec<f64>),
    /// The picture's mask.
    Mask,
}

impl Supply {
    fn source(&self) -> Option<&Found> {
        match self {
            Self::Picture(source) | Self::Array { source, .. } => Some(source),
            Self::Constant(_) | Self::Mask => None,
        }
    }
}

/// The file that a source has for an item. A single file serves every item.
pub fn file(source: &Found, item: usize) -> &FoundFile {
    &source.files[if source.many { item } else { 0 }]
}

/// A supply for each input.
pub fn assign(
    keys: &InputKeys,
    settings: &Settings,
    inputs: &[TensorInfo],
    sources: &Sources,
) -> Result<Vec<Supply>> {
    let mut supplies = inputs.iter().map(|info| named(info, settings, sources)).collect_vec();
    let left = supplies.iter().positions(Option::is_none).collect_vec();
    let table = inputs.iter().map(|info| format!("{:?} = \"….npy\"", info.name)).join(", ");
    let help = format!("help: write npy = {{ {table} }}");
    if let Some(ByName::All(_)) = keys.npy {
        let source = &sources.0["npy"];
        let count = left.len();
        if count > 1 && !source.files.iter().all(|file| npy::is_archive(&file.path)) {
            bail!("the model has {count} inputs, and one file cannot feed them all\n{help}");
        }
        let shared = || Supply::Array { source: source.clone(), is_its_own: count == 1 };
        return Ok(supplies.into_iter().map(|supply| supply.unwrap_or_else(shared)).collect());
    }
    if let Some(source) = sources.0.get("image") {
        supplies[picture_position(inputs, left)?] = Some(Supply::Picture(source.clone()));
    }
    let supplies = supplies.into_iter().zip(inputs).map(|(supply, info)| match supply {
        Some(supply) => Ok(supply),
        None if keys.image.is_none() => {
            bail!("`npy` has no file for the input `{}`\n{help}", info.name)
        }
        None if info.is_mask() => Ok(Supply::Mask),
        None if is_state(info) => Ok(Supply::Constant(vec![0.0])),
        None => bail!(
            "nothing feeds the input `{0}`, which takes {1}\n\
             help: give it numbers, as in values = {{ {0:?} = [1, 1] }}, or a file under `npy`",
            info.name,
            info.shape_text()
        ),
    });
    supplies.collect()
}

/// What the spec gives an input by its name.
fn named(info: &TensorInfo, settings: &Settings, sources: &Sources) -> Option<Supply> {
    if let Some(source) = info.names().find_map(|name| sources.0.get(&format!("npy.{name}"))) {
        return Some(Supply::Array { source: source.clone(), is_its_own: true });
    }
    let numbers = info.names().find_map(|name| settings.values.as_ref()?.get(name))?;
    Some(Supply::Constant(numbers.values().into()))
}

fn is_state(info: &TensorInfo) -> bool {
    let names = info.names().map(str::to_lowercase).collect_vec();
    let mut words = names.iter().flat_map(|name| name.split(|c: char| !c.is_alphabetic()));
    words.any(|word| STATE_WORDS.contains(&word.trim_end_matches('s')))
}

/// The picture goes to the one input that is `left`, or else to the one of a picture's shape.
fn picture_position(inputs: &[TensorInfo], mut left: Vec<usize>) -> Result<usize> {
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
pub fn item_files<'a>(supplies: impl Iterator<Item = &'a Supply>) -> Result<&'a Found> {
    let sources = supplies.sorted_by_key(|supply| !matches!(supply, Supply::Picture(_)));
    let sources = sources.filter_map(Supply::source).collect_vec();
    let mut many = sources.iter().copied().filter(|source| source.many);
    let Some(first) = many.next() else {
        return sources.first().copied().context("`values` leaves no input for the files to feed");
    };
    if let Some(other) = many.find(|other| other.files.len() != first.files.len()) {
        bail!(
            "one input has {} files and another {}\nhelp: give each input one file per item",
            first.files.len(),
            other.files.len()
        );
    }
    Ok(first)
}
