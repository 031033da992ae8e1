//! Finds the documents that share a query's rarer words. Start at [`Bm25`].

use std::collections::HashMap;

use itertools::Itertools;

use crate::value::best;

/// Lucene's defaults.
const SATURATION: f64 = 1.2;
const LENGTH_WEIGHT: f64 = 0.75;

pub struct Bm25 {
    /// For each word: the documents that have it, and how often.
    postings: HashMap<String, Vec<(usize, usize)>>,
    lengths: Vec<f64>,
}

impl Bm25 {
    pub fn new<'a>(documents: impl Iterator<Item = &'a str>) -> Self {
        let mut index = Self { postings: HashMap::new(), lengths: Vec::new() };
        for (document, text) in documents.enumerate() {
            let counts = words(text).counts();
            index.lengths.push(counts.values().sum::<usize>() as f64);
            for (word, count) in counts {
                index.postings.entry(word).or_default().push((document, count));
            }
        }
        index
    }

    /// The places of so many documents, the best first.
    pub fn best(&self, query: &str, count: usize) -> Vec<usize> {
        let all = self.lengths.len() as f64;
        let mean_length = crate::stats::mean(&self.lengths);
        let mut scores = vec![0.0; self.lengths.len()];
        for posting in words(query).filter_map(|word| self.postings.get(&word)) {
            let rarity = ((all + 1.0) / (posting.len() as f64 + 0.5)).ln();
            for &(document, times) in posting {
                let length = 1.0 + LENGTH_WEIGHT * (self.lengths[document] / mean_length - 1.0);
                scores[document] += rarity * times as f64 / (times as f64 + SATURATION * length);
            }
        }
        best(count, 0..scores.len(), |document| scores[document])
    }
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}
