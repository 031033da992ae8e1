//! Where a tensor's channels are, and how to move them. Start at [`channel_move`].
//!
//! A move is a permutation of axes, as [`Tensor::permute`](crate::value::Tensor::permute) takes.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(extend("enum" = ["nhwc", "nchw", "NHWC", "NCHW"]))]
pub enum Layout {
    #[serde(alias = "NHWC")]
    Nhwc,
    #[serde(alias = "NCHW")]
    Nchw,
}

impl Layout {
    /// The layout of a batch of pictures, where the shape allows only one.
    pub fn of_pictures(shape: &[usize]) -> Option<Self> {
        let &[_, first, _, last] = shape else { return None };
        match ([1, 3].contains(&first), [1, 3].contains(&last)) {
            (true, false) => Some(Self::Nchw),
            (false, true) => Some(Self::Nhwc),
            _ => None,
        }
    }

    /// The move from the other layout into this one, for a tensor of at least two axes.
    pub fn move_into(self, rank: usize) -> Vec<usize> {
        self.move_after(1, rank)
    }

    /// The same, for a tensor that has so many batch axes.
    fn move_after(self, batch_axes: usize, rank: usize) -> Vec<usize> {
        let mut axes = (0..rank).collect_vec();
        match self {
            Self::Nchw => axes[batch_axes..].rotate_right(1),
            Self::Nhwc => axes[batch_axes..].rotate_left(1),
        }
        axes
    }
}

/// A tensor's shape, and the layout that the spec gives its model.
#[derive(Clone, Copy)]
pub struct Arrangement<'a> {
    pub shape: &'a [usize],
    pub layout: Option<Layout>,
}

/// The move that takes one model's tensor to another's, if they differ by only that.
///
/// Equal shapes are moved only where both layouts are stated, and differ.
pub fn channel_move(from: Arrangement, to: Arrangement) -> Option<Vec<usize>> {
    let moves = moves_that_fit(from.shape, |moved| moved == to.shape);
    if let Some((stated_from, stated_to)) = from.layout.zip(to.layout)
        && stated_from != stated_to
    {
        return moves.into_iter().find(|axes| *axes == stated_to.move_into(axes.len()));
    }
    moves.into_iter().exactly_one().ok().filter(|_| from.shape != to.shape)
}

/// Each move of the channels after which `fits` accepts the shape.
pub fn moves_that_fit(shape: &[usize], fits: impl Fn(&[usize]) -> bool) -> Vec<Vec<usize>> {
    let rank = shape.len();
    let fitting = |batch_axes: usize| {
        let moves = [Layout::Nchw, Layout::Nhwc].map(|to| to.move_after(batch_axes, rank));
        moves.into_iter().dedup().filter(|axes| fits(&moved(shape, axes))).collect_vec()
    };
    if rank < 3 {
        return Vec::new();
    }
    let with_batch = fitting(1);
    // Three axes may also be one picture with no batch.
    if with_batch.is_empty() && rank == 3 { fitting(0) } else { with_batch }
}

/// The shape after a move.
pub fn moved(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|&axis| shape[axis]).collect()
}
