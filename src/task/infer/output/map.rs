//! An output that has a class for each pixel or token. Start at [`ClassMap`].

use anyhow::{Context, Result, bail};

use super::tensor::OutputTensor;
use crate::task::infer::layout::Layout;

/// Of equal scores the first wins, as in NumPy.
pub fn best_class(classes: usize, score: impl Fn(usize) -> f64) -> usize {
    let scores = (0..classes).map(|class| (class, score(class)));
    scores.reduce(|best, own| if own.1 > best.1 { own } else { best }).map_or(0, |best| best.0)
}

pub struct ClassMap {
    /// Its width and height. A text's tokens are one row.
    pub size: [usize; 2],
    /// How many scores each place has. With one, that is its class.
    depth: usize,
    /// Place by place.
    values: Vec<f32>,
}

impl ClassMap {
    /// A batch of one picture's copies gives its first map. Any other gives all, one below the other.
    /// `layout` settles a shape that does not tell where the classes are.
    pub fn of(output: &OutputTensor, layout: Option<Layout>, is_of_picture: bool) -> Result<Self> {
        let OutputTensor { name, tensor, quantization } = output;
        let are_ids = quantization.is_none() && tensor.dtype().integer_range().is_some();
        let (size, depth, is_planar) = match (tensor.shape(), layout) {
            (&[_, 1, height, width] | &[_, height, width, 1], _) => ([width, height], 1, false),
            (&[_, depth, height, width], _) if height == width && depth != height => {
                ([width, height], depth, true)
            }
            (&[_, height, width, depth], _) if height == width && depth != height => {
                ([width, height], depth, false)
            }
            (&[_, depth, height, width], Some(Layout::Nchw)) => ([width, height], depth, true),
            (&[_, height, width, depth], Some(Layout::Nhwc)) => ([width, height], depth, false),
            (shape @ [_, _, _, _], None) => bail!(
                "{shape:?} does not tell where the classes are\nhelp: set the model's `layout`"
            ),
            (&[1, height, width] | &[height, width], _) if are_ids || is_of_picture => {
                ([width, height], 1, false)
            }
            (&[1, tokens, depth @ (2..)] | &[tokens, depth @ (2..)], _) if !is_of_picture => {
                ([tokens, 1], depth, false)
            }
            (&[tokens], _) if are_ids && !is_of_picture => ([tokens, 1], 1, false),
            (shape, _) => {
                bail!("`{name}` has the shape {shape:?}, which is no class for each pixel or token")
            }
        };
        let places = size[0] * size[1];
        if places * depth == 0 || tensor.shape().contains(&0) {
            bail!("`{name}` is empty");
        }
        let of_one = places * depth;
        let maps = if is_of_picture { 1 } else { tensor.count() / of_one };
        let in_map = |at: usize| if is_planar { at % depth * places + at / depth } else { at };
        let mut values = Vec::with_capacity(maps * of_one);
        for map in 0..maps {
            values.extend((0..of_one).map(|at| output.real(map * of_one + in_map(at)) as f32));
        }
        if values.iter().any(|value| value.is_nan()) {
            bail!("`{name}` has NaN");
        }
        let map = Self { size: [size[0], maps * size[1]], depth, values };
        let are_classes =
            are_ids || map.values.iter().all(|value| *value >= 0.0 && value.fract() == 0.0);
        if depth == 1 && !are_classes { map.into_two_classes(name) } else { Ok(map) }
    }

    /// One score for each place says how likely the second class is.
    fn into_two_classes(self, name: &str) -> Result<Self> {
        let threshold = threshold(name, self.values.iter().map(|&own| own.into())).with_context(|| {
            format!("`{name}` could hold logits or probabilities\nhelp: name it `logits`, or keep it from 0 to 1")
        })?;
        let values = self.values.iter().flat_map(|&score| [threshold as f32, score]).collect();
        Ok(Self { depth: 2, values, ..self })
    }

    /// How many classes it can give, if its shape tells.
    pub fn class_count(&self) -> Option<usize> {
        (self.depth > 1).then_some(self.depth)
    }

    /// Each place's class, row by row.
    pub fn classes(&self) -> impl Iterator<Item = i64> {
        self.values.chunks(self.depth).map(|scores| match scores {
            [class] => *class as i64,
            _ => best_class(scores.len(), |class| scores[class].into()) as i64,
        })
    }

    /// The class at a point, where the first place runs from 0 to 1. Scores are interpolated
    /// bilinearly, as `transformers` does, and of classes the nearest is taken.
    pub fn class_at(&self, point: [f64; 2]) -> i64 {
        let last = self.size.map(|side| side - 1);
        if self.depth == 1 {
            let [x, y] = [0, 1].map(|axis| (point[axis] as usize).min(last[axis]));
            return self.values[y * self.size[0] + x] as i64;
        }
        let [across, down] = [0, 1].map(|axis| {
            let at = (point[axis] - 0.5).clamp(0.0, last[axis] as f64);
            [(at as usize, 1.0 - at.fract()), ((at as usize + 1).min(last[axis]), at.fract())]
        });
        let corners = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(row, column)| {
            let ((x, x_weight), (y, y_weight)) = (across[column], down[row]);
            (&self.values[(y * self.size[0] + x) * self.depth..][..self.depth], x_weight * y_weight)
        });
        best_class(self.depth, |class| {
            corners.iter().map(|(scores, weight)| f64::from(scores[class]) * weight).sum()
        }) as i64
    }
}

/// Above this, one score means the second of two classes. Scores from 0 to 1 are probabilities.
/// If only a few are not, they may be logits as well as a regressor's estimates of one.
pub fn threshold(output_name: &str, scores: impl ExactSizeIterator<Item = f64>) -> Option<f64> {
    const ROUNDING: f64 = 1e-3;
    let all = scores.len();
    let outside = scores.filter(|score| !(-ROUNDING..=1.0 + ROUNDING).contains(score)).count();
    if output_name.to_lowercase().contains("logit") || 2 * outside >= all {
        return Some(0.0);
    }
    (outside == 0).then_some(0.5)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::value::{Dtype, Tensor};

    #[test]
    fn every_map_of_an_arrays_batch_is_read() {
        // Two maps, of two classes and three pixels.
        let scores = [1, 1, 0, 0, 0, 1, 0, 0, 1, 1, 1, 0].into_iter().map(f64::from);
        let tensor = Tensor::from_values(Dtype::Float32, vec![2, 2, 1, 3], scores).unwrap();
        let output = OutputTensor { name: "y".into(), tensor, quantization: None };

        let map = ClassMap::of(&output, Some(Layout::Nchw), false).unwrap();

        assert_eq!(map.classes().collect_vec(), [0, 0, 1, 1, 1, 0]);
        assert_eq!(map.size, [3, 2]);
    }
}
