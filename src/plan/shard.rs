//! Splits a plan's cells into parts that can run apart. Start at [`Shard`].

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use indexmap::IndexMap;

/// `--shard K/N`.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    pub fn parse(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(index, count)| {
            Some(Self { index: index.parse().ok()?, count: count.parse().ok()? })
        });
        numbers
            .filter(|shard| (1..=shard.count).contains(&shard.index))
            .ok_or("expected K/N with K from 1 to N, such as 2/3".into())
    }

    /// Which of so many cells are this shard's. Linked cells stay together, and each group, in
    /// order, goes to the shard that has the fewest cells so far.
    pub fn picks(self, cells: usize, links: impl IntoIterator<Item = (usize, usize)>) -> Vec<bool> {
        let mut lightest_first: BinaryHeap<_> =
            (1..=self.count.min(cells)).map(|shard| Reverse((0, shard))).collect();
        let mut picked = vec![false; cells];
        for group in linked_groups(cells, links) {
            let Some(Reverse((load, shard))) = lightest_first.pop() else { break };
            lightest_first.push(Reverse((load + group.len(), shard)));
            for cell in group {
                picked[cell] = shard == self.index;
            }
        }
        picked
    }
}

/// Sorts the numbers below `count` into groups that `links` join, each in order.
pub fn linked_groups(
    count: usize,
    links: impl IntoIterator<Item = (usize, usize)>,
) -> Vec<Vec<usize>> {
    let mut leaders: Vec<usize> = (0..count).collect();
    for (one, other) in links {
        let one = find_leader(&mut leaders, one);
        let other = find_leader(&mut leaders, other);
        leaders[one.max(other)] = one.min(other);
    }
    let mut groups: IndexMap<usize, Vec<usize>> = IndexMap::new();
    for member in 0..count {
        groups.entry(find_leader(&mut leaders, member)).or_default().push(member);
    }
    groups.into_values().collect()
}

/// Follows a member's leaders to the first of its group, and shortens the way for next time.
fn find_leader(leaders: &mut [usize], mut member: usize) -> usize {
    while leaders[member] != member {
        leaders[member] = leaders[leaders[member]];
        member = leaders[member];
    }
    member
}
