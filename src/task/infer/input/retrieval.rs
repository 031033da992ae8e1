//! Queries, documents and their grades, in BEIR's layout. Start at [`read`].

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;

use super::texts::{Text, TextTruth, Texts, quote};
use super::truth::queries::{Queries, Query};
use crate::input::bm25::Bm25;
use crate::input::corpus;
use crate::score::sheet::slice_name;
use crate::task::infer::keys::settings::{Columns, InputKeys, Settings};
use crate::task::{Found, Sources};

const ID_COLUMNS: [&str; 2] = ["_id", "id"];
const QRELS_COLUMNS: [&str; 3] = ["query-id", "corpus-id", "score"];

struct Entry {
    text: String,
    slice: Option<String>,
}

/// With `candidates`, the items are each query's pairs. Otherwise they are the queries, and then
/// the documents.
pub fn read(
    keys: &InputKeys,
    settings: &Settings,
    candidates: Option<usize>,
    sources: &Sources,
) -> Result<Texts> {
    let column = match &settings.column {
        Some(Columns::One(column)) => column,
        Some(Columns::Pair(_)) => {
            bail!("with `documents`, `column` names the one that has the queries")
        }
        None => "text",
    };
    let queries = entries(&sources.0["text"], column, keys.by.as_deref(), settings)?;
    let mut documents = entries(&sources.0["documents"], "text", None, settings)?;
    // Of two that tie, `trec_eval` ranks the greater id first.
    documents.sort_unstable_by(|one, _, other, _| other.cmp(one));
    let qrels = sources.file("truth").context("there are no qrels")?;
    let mut grades = read_grades(qrels, &queries, &documents, settings)?;
    let most = settings.samples.map_or(usize::MAX, usize::from);
    // One file of queries often serves several splits.
    let judged = queries.into_iter().enumerate().filter_map(|(at, (id, Entry { text, slice }))| {
        let name = format!("{} (query {id})", quote(&text));
        let graded = grades.remove(&at)?;
        // BEIR goes by the id alone, which two lists that each count from 1 share by chance.
        let itself = documents.get_index_of(&id).filter(|place| {
            documents[*place].text.ends_with(&text)
                && graded.get(place).is_none_or(|own| *own <= 0.0)
        });
        Some((Query { name, slice, graded: graded.into_iter().collect(), itself }, text))
    });
    let judged = judged.take(most).collect_vec();
    if judged.iter().flat_map(|(query, _)| &query.graded).all(|(_, grade)| *grade <= 0.0) {
        bail!(
            "{} gives no query a document of any use\nhelp: give such a one a `score` of 1 or more",
            qrels.display()
        );
    }
    Ok(match candidates {
        Some(candidates) => as_pairs(judged, &documents, candidates),
        None => as_search(judged, documents),
    })
}

fn as_search(judged: Vec<(Query, String)>, documents: IndexMap<String, Entry>) -> Texts {
    let range = judged.len()..judged.len() + documents.len();
    let mut items = Vec::new();
    let mut queries = Vec::new();
    for (mut query, first) in judged {
        items.push(Text { name: query.name.clone(), first, second: None, is_document: false });
        query.graded.iter_mut().for_each(|(document, _)| *document += range.start);
        queries.push(query);
    }
    items.extend(documents.into_iter().map(|(id, Entry { text, .. })| Text {
        name: format!("document {id}"),
        first: text,
        second: None,
        is_document: true,
    }));
    Texts { items, truth: TextTruth::Queries(Queries { queries, documents: range, candidates: 0 }) }
}

/// A query's candidates are the documents that are of use to it, and then those that BM25 finds.
fn as_pairs(
    judged: Vec<(Query, String)>,
    documents: &IndexMap<String, Entry>,
    candidates: usize,
) -> Texts {
    let index = Bm25::new(documents.values().map(|own| own.text.as_str()));
    let mut items = Vec::new();
    let mut queries = Vec::new();
    for (query, text) in judged {
        let useful = query.graded.iter().copied().filter(|(_, grade)| *grade > 0.0).collect_vec();
        let count = candidates.max(2 * useful.len());
        let found = index.best(&text, count + 1).into_iter();
        let others = found.filter(|&own| Some(own) != query.itself).map(|document| (document, 0.0));
        let mut graded = Vec::new();
        for (document, grade) in useful.into_iter().chain(others).unique_by(|own| own.0).take(count)
        {
            let (id, entry) = documents.get_index(document).expect("it is one of them");
            graded.push((items.len(), grade));
            let name = format!("{} and document {id}", query.name);
            items.push(Text {
                name,
                first: text.clone(),
                second: Some(entry.text.clone()),
                is_document: false,
            });
        }
        queries.push(Query { graded, ..query });
    }
    Texts { items, truth: TextTruth::Queries(Queries { queries, documents: 0..0, candidates }) }
}

/// Each row's title and text, by its id.
fn entries(
    source: &Found,
    column: &str,
    by: Option<&str>,
    settings: &Settings,
) -> Result<IndexMap<String, Entry>> {
    let mut entries = IndexMap::new();
    for file in &source.files {
        let names = corpus::column_names(&file.path)?;
        let has = |column: &&str| corpus::position(&names, column).is_ok();
        let id = ID_COLUMNS.into_iter().find(has).unwrap_or(ID_COLUMNS[0]);
        let title = Some("title").filter(has);
        let columns = [id, column].into_iter().chain(title).chain(by).collect_vec();
        let mut number = 0;
        corpus::read_rows(&file.path, &columns, settings.quoting, &mut |cells| {
            number += 1;
            if cells.iter().all(|cell| cell.trim().is_empty()) {
                return Ok(ControlFlow::Continue(()));
            }
            let text = format!("{} {}", title.map_or("", |_| cells[2]), cells[1]).trim().into();
            let slice = by.map(|_| slice_name(cells[cells.len() - 1]));
            let id = cells[0].trim();
            if id.is_empty() || entries.insert(id.to_owned(), Entry { text, slice }).is_some() {
                bail!("row {number} has the id {id:?}\nhelp: give each row an id of its own");
            }
            Ok(ControlFlow::Continue(()))
        })?;
    }
    Ok(entries)
}

/// For the place of each query that has any: the grade of each judged document, by its place.
fn read_grades(
    path: &Path,
    queries: &IndexMap<String, Entry>,
    documents: &IndexMap<String, Entry>,
    settings: &Settings,
) -> Result<HashMap<usize, IndexMap<usize, f64>>> {
    let mut grades: HashMap<usize, IndexMap<usize, f64>> = HashMap::new();
    let mut number = 0;
    corpus::read_rows(path, &QRELS_COLUMNS, settings.quoting, &mut |cells| {
        number += 1;
        let [query, document, score] = [0, 1, 2].map(|at| cells[at].trim());
        if [query, document, score] == [""; 3] {
            return Ok(ControlFlow::Continue(()));
        }
        let find = |all: &IndexMap<String, Entry>, id: &str, kind: &str, key: &str| {
            all.get_index_of(id).with_context(|| {
                format!("row {number} names the {kind} {id:?}, which `{key}` lacks\nhelp: give the qrels of these files")
            })
        };
        let of_query = grades.entry(find(queries, query, "query", "text")?).or_default();
        let grade = score.parse().ok().filter(|grade: &f64| grade.is_finite());
        let grade =
            grade.with_context(|| format!("row {number}: its `score` {score:?} is no number"))?;
        let earlier = of_query.insert(find(documents, document, "document", "documents")?, grade);
        if earlier.is_some_and(|earlier| earlier != grade) {
            bail!("row {number} gives {query} and {document} a second `score`\nhelp: keep one");
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(grades)
}
