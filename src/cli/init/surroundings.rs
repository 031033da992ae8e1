//! What `init` finds beside the models, and in `--data`.

use std::path::Path;

use anyhow::{Result, anyhow, bail};

use crate::assets::{Asset, Store};
use crate::input::corpus;
use crate::spec::{Form, Source};
use crate::task::{Companion, FoundFile, Starter, StarterData, StarterModel};

/// The names under which corpora usually have their text, the likeliest first.
const TEXT_COLUMNS: [&str; 7] =
    ["text", "sentence", "sentence1", "question", "prompt", "content", "conversations"];

/// The files beside a model that its starter asks for. A hub keeps them above its `onnx` folder.
pub fn companions(model: &StarterModel, starter: &Starter, store: &mut Store) -> Vec<Companion> {
    let Some(path) = &model.path else { return Vec::new() };
    let stem = Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
    let folder = path.trim_end_matches(|c| c != '/');
    let above =
        folder.strip_suffix("onnx/").filter(|above| above.is_empty() || above.ends_with('/'));
    let mut found = Vec::new();
    for folder in [folder].into_iter().chain(above) {
        for &pattern in starter.companions.iter().copied().flatten() {
            let source = format!("{folder}{}", pattern.replace("{stem}", &stem));
            if let Ok(asset) = find(&source, Form::File, store) {
                found.push(Companion { pattern, source, path: asset.path });
            }
        }
    }
    found
}

/// Takes `--data` for the first kind of data that it has.
pub fn data(path: &str, starter: &Starter, store: &mut Store) -> Result<StarterData> {
    let mut failure =
        anyhow!("the task of these models takes no data from init\nhelp: leave out --data");
    for endings in starter.data_endings {
        let asset = match find(path, Form::Items(endings), store) {
            Ok(asset) => asset,
            Err(error) => {
                failure = error;
                continue;
            }
        };
        let first = &asset.files[0];
        let name = first.path.to_string_lossy().to_lowercase();
        if !endings.iter().chain(&[".json"]).any(|ending| name.ends_with(ending)) {
            failure = anyhow!("{path} is of no kind that these models take");
            continue;
        }
        let files = asset.files.iter();
        let files =
            files.map(|file| FoundFile { name: file.name.clone(), path: file.path.clone() });
        let mut data = StarterData {
            path: path.into(),
            count: asset.files.len(),
            column: None,
            files: files.collect(),
        };
        if !data.has_pictures() {
            let column = corpus::first_column(&first.path, &TEXT_COLUMNS)?;
            let options = corpus::Options::of(column.unwrap_or("text"));
            data.count = corpus::count(&first.path, options, 100)?;
            data.column = column.filter(|&column| column != "text");
        }
        return Ok(data);
    }
    bail!("--data: {failure:#}")
}

fn find(path: &str, form: Form, store: &mut Store) -> Result<Asset> {
    store.find(&Source::Path(path.replace("${", "$${")), form, None, Path::new(""))
}
