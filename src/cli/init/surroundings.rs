//! What `init` finds beside the models, and in the user's data.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use crate::assets::{Asset, Store};
use crate::cli::args::InitArgs;
use crate::input::{audio, corpus, image};
use crate::spec::{Form, Source};
use crate::stats::mean;
use crate::task::{Companion, DataKind, FoundFile, Starter, StarterData, StarterModel};

/// The names under which corpora usually have their text, the likeliest first.
const TEXT_COLUMNS: [&str; 8] =
    ["text", "sentence", "sentence1", "prompt", "question", "content", "messages", "conversations"];

/// Those of them that hold something to answer.
const PROMPT_COLUMNS: [&str; 4] = ["prompt", "question", "messages", "conversations"];

/// The names under which tables usually have what is to be predicted.
const TRUTH_COLUMNS: [&str; 4] = ["target", "label", "class", "y"];

/// Where a folder in BEIR's layout has its qrels, the likeliest first.
const QRELS: [&str; 3] = ["qrels/test.tsv", "qrels/dev.tsv", "qrels.tsv"];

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
        args.truth.is_none() || starter.scores || starter.takes_prompts,
        "the task of these models takes no truth\nhelp: leave out --truth"
    );
    let most_columns = 1 + usize::from(starter.scores);
    ensure!(
        args.column.len() <= most_columns,
        "--column is given {} times, and these models take {most_columns} at most",
        args.column.len()
    );
    let search = starter.scores.then(|| in_beirs_layout(path, store)).flatten();
    let path = search.as_ref().map_or(path, |[queries, ..]| queries);
    let files = files(path, starter, store).context("--data")?;
    let first = files[0].path.clone();
    let name = first.to_string_lossy().to_lowercase();
    let kind = if image::is_named_as_one(&first) {
        DataKind::Pictures
    } else if audio::ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        DataKind::Audio
    } else {
        DataKind::Text
    };
    let mut data = StarterData {
        path: path.clone(),
        count: files.len(),
        columns: args.column.clone(),
        truth: args.truth.clone(),
        choices: None,
        are_prompts: args.prompts.is_some() || (starter.takes_prompts && args.truth.is_some()),
        kind,
        documents: None,
        truth_spread: None,
        files,
    };
    if kind != DataKind::Text {
        let items = if kind == DataKind::Audio { "recordings" } else { "pictures" };
        ensure!(data.columns.is_empty(), "{items} have no columns\nhelp: leave out --column");
        find_truth_of_files(&mut data, store).context("--truth")?;
        return Ok(Some(data));
    }
    if let Some([_, documents, qrels]) = search {
        data.documents = Some(documents);
        data.truth = data.truth.or(Some(qrels));
        data.count = corpus::count(&first, corpus::Options::of("text"), 100)?;
        return Ok(Some(data));
    }
    if data.columns.is_empty() {
        data.columns = usual_columns(&first, starter.scores)?;
    }
    if data.columns.is_empty()
        && starter.scores
        && corpus::Kind::of(&first) != corpus::Kind::Text
        && has_numbers(&first)
    {
        return as_table(data, &first).map(Some);
    }
    for column in args.column.iter().chain(&args.truth) {
        ensure!(
            corpus::first_column(&first, &[column])?.is_some(),
            "{} has no column `{column}`\nhelp: name one that it has, in CSV, JSON or Parquet",
            first.display()
        );
    }
    if data.are_prompts && data.truth.is_some() {
        data.choices = corpus::column_names(&first)?.into_iter().find(|name| name == "choices");
    }
    let column = data.columns.first().map_or("text", String::as_str);
    data.are_prompts |= PROMPT_COLUMNS.contains(&column);
    let options = corpus::Options { keeps_json: true, ..corpus::Options::of(column) };
    data.count = corpus::count(&first, options, 100).map_err(|error| {
        anyhow!("{error:#}").context("--data (--column names the text's column)")
    })?;
    Ok(Some(data))
}

/// The queries, the documents and the qrels of such a folder.
fn in_beirs_layout(folder: &str, store: &mut Store) -> Option<[String; 3]> {
    let mut within = |name: &str| {
        let path = format!("{}/{name}", folder.trim_end_matches('/'));
        find(&path, Form::File, store).is_ok().then_some(path)
    };
    Some([within("queries.jsonl")?, within("corpus.jsonl")?, QRELS.into_iter().find_map(within)?])
}

fn find_truth_of_files(data: &mut StarterData, store: &mut Store) -> Result<()> {
    let folder = data.path.trim_end_matches('/');
    match &data.truth {
        Some(truth) if truth == "folders" => {}
        Some(truth) if data.kind == DataKind::Audio => drop(find(truth, Form::File, store)?),
        Some(truth) => {
            let first = &find(truth, Form::Items(image::ENDINGS), store)?.files[0].path;
            data.kind = if image::is_named_as_one(first) { DataKind::Masked } else { data.kind };
        }
        None if data.kind == DataKind::Audio => {
            let tables = [
                format!("{folder}.csv"),
                format!("{folder}/metadata.csv"),
                format!("{folder}/metadata.jsonl"),
            ];
            data.truth = tables.into_iter().find(|path| find(path, Form::File, store).is_ok());
        }
        None => {}
    }
    Ok(())
}

/// Whether most of a table's first row is numbers.
fn has_numbers(path: &Path) -> bool {
    // An array of texts has no columns at all.
    let names = corpus::column_names(path).unwrap_or_default();
    let mut numbers = 0;
    if !names.is_empty() {
        corpus::read_rows(
            path,
            &names.iter().map(String::as_str).collect::<Vec<_>>(),
            Some(true),
            &mut |cells| {
                numbers = cells.iter().filter(|cell| cell.trim().parse::<f64>().is_ok()).count();
                Ok(ControlFlow::Break(()))
            },
        )
        .unwrap_or_default();
    }
    2 * numbers > names.len()
}

fn as_table(mut data: StarterData, path: &Path) -> Result<StarterData> {
    let names = corpus::column_names(path)?;
    let usual = TRUTH_COLUMNS.into_iter().filter(|column| corpus::position(&names, column).is_ok());
    data.truth = data.truth.or(usual.exactly_one().ok().map(Into::into));
    let cells = corpus::read_cells(path, data.truth.as_ref().unwrap_or(&names[0]), None)
        .context("--truth")?;
    let numbers: Vec<f64> = cells.iter().filter_map(|cell| cell.trim().parse().ok()).collect();
    let middle = mean(&numbers);
    let spread = mean(&numbers.iter().map(|own| (own - middle).powi(2)).collect_vec()).sqrt();
    let are_classes = numbers.iter().all(|&own| own == 0.0 || own == 1.0);
    data.truth_spread = (spread > 0.0 && !are_classes).then_some(spread);
    Ok(StarterData { kind: DataKind::Table, count: cells.len(), ..data })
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
