//! Which documents are of use to each query.

use std::ops::Range;

#[derive(Clone)]
pub struct Queries {
    pub queries: Vec<Query>,
    /// The items that each query searches, which follow the queries' own. It is empty where the
    /// items are pairs of a query and a document.
    pub documents: Range<usize>,
    /// How many pairs were picked for each query, if any were.
    pub candidates: usize,
}

#[derive(Clone)]
pub struct Query {
    pub name: String,
    pub slice: Option<String>,
    /// The item of each judged document, or the row of each pair, with its grade.
    pub graded: Vec<(usize, f64)>,
    /// The place among the documents of one that is this very query, and is not ranked for it.
    pub itself: Option<usize>,
}
