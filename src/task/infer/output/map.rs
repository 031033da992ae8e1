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
    places: Places,
}

enum Places {
    Classes(Vec<i64>),
    /// So many scores for each place, place by place.
    Scores(usize, Vec<f32>),
}

/// What is known of an output, beside its shape and type.
#[derive(Clone, Copy, PartialEq)]
pub enum Known {
    Nothing,
    /// It is the mask of one picture.
    OfPicture,
    /// Another model gives ids in the same shape, so it has one value for each place.
    ShapedAsIds,
}

impl ClassMap {
    /// A batch of one picture's copies gives its first map. Any other gives all, one below the other.
    /// `layout` settles a shape that does not tell where the classes are.
    pub fn of(output: &OutputTensor, layout: Option<Layout>, known: Known) -> Result<Self> {
        let OutputTensor { name, tensor, quantization } = output;
        let are_ids = quantization.is_none() && tensor.dtype().integer_range().is_some();
        let is_of_picture = known == Known::OfPicture;
        let has_no_class_axis = are_ids || known != Known::Nothing;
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
            (&[1, height, width] | &[height, width], _) if has_no_class_axis => {
                ([width, height], 1, false)
            }
            (&[1, tokens, depth @ (2..)] | &[tokens, depth @ (2..)], _) if !is_of_picture => {
                ([tokens, 1], depth, false)
            }
            (&[tokens], _) if has_no_class_axis && !is_of_picture => ([tokens, 1], 1, false),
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
        let size = [size[0], maps * size[1]];
        if are_ids && depth == 1 {
            // A float would take large ids that are neighbours for one.
            let ids = (0..maps * of_one).filter_map(|at| tensor.integer(at));
            return Ok(Self { size, places: Places::Classes(ids.map(|id| id as i64).collect()) });
        }
        let in_map = |at: usize| if is_planar { at % depth * places + at / depth } else { at };
        let mut values = Vec::with_capacity(maps * of_one);
        for map in 0..maps {
            values.extend((0..of_one).map(|at| output.real(map * of_one + in_map(at)) as f32));
        }
        if values.iter().any(|value| value.is_nan()) {
            bail!("`{name}` has NaN");
        }
        let places = if depth > 1 {
            Places::Scores(depth, values)
        } else if values.iter().all(|value| *value >= 0.0 && value.fract() == 0.0) {
            Places::Classes((0..values.len()).map(|at| output.real(at) as i64).collect())
        } else {
            of_two_classes(name, &values)?
        };
        Ok(Self { size, places })
    }

    /// How many classes it can give, if its shape tells.
    pub fn class_count(&self) -> Option<usize> {
        match self.places {
            Places::Classes(_) => None,
            Places::Scores(depth, _) => Some(depth),
        }
    }

    /// Each place's class, row by row.
    pub fn classes(&self) -> impl Iterator<Item = i64> {
        (0..self.size[0] * self.size[1]).map(|place| match &self.places {
            Places::Classes(classes) => classes[place],
            Places::Scores(depth, scores) => {
                best_class(*depth, |class| scores[place * depth + class].into()) as i64
            }
        })
    }

    /// The class at a point, where the first place runs from 0 to 1. Scores are interpolated
    /// bilinearly, as `transformers` does, and of classes the nearest is taken.
    pub fn class_at(&self, point: [f64; 2]) -> i64 {
        let last = self.size.map(|side| side - 1);
        let (depth, scores) = match &self.places {
            Places::Scores(depth, scores) => (*depth, scores),
            Places::Classes(classes) => {
                let [x, y] = [0, 1].map(|axis| (point[axis] as usize).min(last[axis]));
                return classes[y * self.size[0] + x];
            }
        };
        let [across, down] = [0, 1].map(|axis| {
            let at = (point[axis] - 0.5).clamp(0.0, last[axis] as f64);
            [(at as usize, 1.0 - at.fract()), ((at as usize + 1).min(last[axis]), at.fract())]
        });
        let corners = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(row, column)| {
            let ((x, x_weight), (y, y_weight)) = (across[column], down[row]);
            (&scores[(y * self.size[0] + x) * depth..][..depth], x_weight * y_weight)
        });
        best_class(depth, |class| {
            corners.iter().map(|(scores, weight)| f64::from(scores[class]) * weight).sum()
        }) as i64
    }
}

/// One score for each place says how likely the second class is.
fn of_two_classes(name: &str, scores: &[f32]) -> Result<Places> {
    let threshold = threshold(name, scores.iter().map(|&own| own.into())).with_context(|| {
        format!("`{name}` could hold logits or probabilities\nhelp: name it `logits`, or keep it from 0 to 1")
    })?;
    Ok(Places::Scores(2, scores.iter().flat_map(|&score| [threshold as f32, score]).collect()))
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

        let map = ClassMap::of(&output, Some(Layout::Nchw), Known::Nothing).unwrap();

        assert_eq!(map.classes().collect_vec(), [0, 0, 1, 1, 1, 0]);
        assert_eq!(map.size, [3, 2]);
    }
}
