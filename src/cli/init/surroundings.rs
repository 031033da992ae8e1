//! What `init` finds beside the models, and in the user's data.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::assets::{Asset, Store};
use crate::cli::args::InitArgs;
use crate::input::corpus;
use crate::spec::{Form, Source};
use crate::task::{Companion, FoundFile, Starter, StarterData, StarterModel};

/// The names under which corpora usually have their text, the likeliest first.
const TEXT_COLUMNS: [&str; 8] =
    ["text", "sentence", "sentence1", "prompt", "question", "content", "messages", "conversations"];

/// Those of them that hold something to answer.
const PROMPT_COLUMNS: [&str; 4] = ["prompt", "question", "messages", "conversations"];

/// The files beside a model that its starter asks for, the nearest first.
pub fn companions(model: &StarterModel, starter: &Starter, store: &mut Store) -> Vec<Companion> {
    let Some(path) = &model.path else { return Vec::new() };
    let stem = Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
    let folder = path.trim_end_matches(|c| c != '/');
    let mut found = Vec::new();
    for &patterns in starter.companions {
        for &pattern in patterns.iter().filter(|pattern| pattern.contains("{stem}")) {
            let source = format!("{folder}{}", pattern.replace("{stem}", &stem));
            if let Ok(asset) = find(&source, Form::File, store) {
                found.push(Companion { pattern, source, path: asset.path });
            }
        }
        let Ok(beside) = find(path, Form::Beside(patterns), store) else { continue };
        for file in beside.files {
            let name = file.name.trim_start_matches("../");
            let Some(&pattern) = patterns.iter().find(|&&pattern| pattern == name) else {
                continue;
            };
            found.push(Companion { pattern, source: file.written_from(folder), path: file.path });
        }
    }
    found
}

/// What `--data` or `--prompts` names, with its columns and its truth.
pub fn data(args: &InitArgs, starter: &Starter, store: &mut Store) -> Result<Option<StarterData>> {
    let Some(path) = args.data.as_ref().or(args.prompts.as_ref()) else { return Ok(None) };
    ensure!(
        args.prompts.is_none() || starter.takes_prompts,
        "--prompts is for language models\nhelp: name the data with --data"
    );
    ensure!(
        args.truth.is_none() || starter.scores,
        "the task of these models takes no truth\nhelp: leave out --truth"
    );
    let most_columns = 1 + usize::from(starter.scores);
    ensure!(
        args.column.len() <= most_columns,
        "--column is given {} times, and these models take {most_columns} at most",
        args.column.len()
    );
    let files = files(path, starter, store).context("--data")?;
    let mut data = StarterData {
        path: path.clone(),
        count: files.len(),
        columns: args.column.clone(),
        truth: args.truth.clone(),
        are_prompts: args.prompts.is_some(),
        files,
    };
    if data.has_pictures() {
        ensure!(data.columns.is_empty(), "pictures have no columns\nhelp: leave out --column");
        if let Some(truth) = args.truth.as_ref().filter(|truth| *truth != "folders") {
            find(truth, Form::File, store).context("--truth")?;
        }
        return Ok(Some(data));
    }
    let first = data.files[0].path.clone();
    if data.columns.is_empty() {
        data.columns = usual_columns(&first, starter.scores)?;
    }
    for column in args.column.iter().chain(&args.truth) {
        ensure!(
            corpus::first_column(&first, &[column])?.is_some(),
            "{} has no column `{column}`\nhelp: name one that it has, in CSV, JSON or Parquet",
            first.display()
        );
    }
    let column = data.columns.first().map_or("text", String::as_str);
    data.are_prompts |= PROMPT_COLUMNS.contains(&column);
    let options = corpus::Options { keeps_json: true, ..corpus::Options::of(column) };
    data.count = corpus::count(&first, options, 100).map_err(|error| {
        anyhow!("{error:#}").context("--data (--column names the text's column)")
    })?;
    Ok(Some(data))
}

fn usual_columns(path: &Path, takes_pairs: bool) -> Result<Vec<String>> {
    let mut columns = Vec::from_iter(corpus::first_column(path, &TEXT_COLUMNS)?);
    if takes_pairs && columns == ["sentence1"] {
        columns.extend(corpus::first_column(path, &["sentence2"])?);
    }
    Ok(columns.into_iter().map(Into::into).collect())
}

/// Takes the path for the first kind of data that it has.
fn files(path: &str, starter: &Starter, store: &mut Store) -> Result<Vec<FoundFile>> {
    let mut failure = None;
    for endings in starter.data_endings {
        let asset = match find(path, Form::Items(endings), store) {
            Ok(asset) => asset,
            // A folder that has this kind of data, and is refused, is not of the next kind.
            Err(error) if error.is::<crate::assets::WrongFile>() => return Err(error),
            Err(error) => {
                failure = Some(error);
                continue;
            }
        };
        let name = asset.files[0].path.to_string_lossy().to_lowercase();
        if endings.iter().chain(&[".json"]).any(|ending| name.ends_with(ending)) {
            let files = asset.files.into_iter();
            return Ok(files.map(|file| FoundFile { name: file.name, path: file.path }).collect());
        }
        failure = Some(anyhow!("{path} is of no kind that these models take"));
    }
    match failure {
        Some(error) => Err(error),
        None => bail!("the task of these models takes no data from init\nhelp: leave out --data"),
    }
}

fn find(path: &str, form: Form, store: &mut Store) -> Result<Asset> {
    store.find(&Source::Path(path.replace("${", "$${")), form, None, Path::new(""))
}
