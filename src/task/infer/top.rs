//! A classifier's five best classes.

use super::output::Class;
use crate::input::labels::Labels;
use crate::value::{Quantization, RawTensor, Real, Tensor};

/// Ranks the first output that is one row of scores, preferring one that the labels fit.
pub struct Ranking<'a> {
    labels: Option<&'a Labels>,
    /// For a detector, how many boxes it gives. A row of that length holds no classes.
    boxes: Option<usize>,
    classes: Option<usize>,
    labelled: bool,
    top: Vec<Class>,
}

impl<'a> Ranking<'a> {
    pub fn new(labels: Option<&'a Labels>, outputs: &[RawTensor]) -> Self {
        let boxes = outputs.iter().find_map(|output| match output.shape[..] {
            [1, boxes, 4] | [boxes @ (2..), 4] => Some(boxes),
            _ => None,
        });
        Self { labels, boxes, classes: None, labelled: false, top: Vec::new() }
    }

    pub fn offer(&mut self, tensor: &Tensor, quantization: Option<Quantization>) {
        let classes = tensor.count();
        let is_one_row = classes > 1 && tensor.shape().contains(&classes);
        if self.labelled || !is_one_row || self.boxes == Some(classes) {
            return;
        }
        let names = self.labels.and_then(|labels| labels.for_classes(classes));
        if names.is_none() && self.classes.is_some() {
            return;
        }
        let score =
            |index| quantization.map_or(tensor.value(index), |q| q.real(tensor.value(index)));
        let class = |index| Class {
            index,
            label: names.and_then(|names| names.get(&index)).cloned(),
            score: Real(score(index)),
        };
        self.top = crate::value::best(5, 0..classes, score).into_iter().map(class).collect();
        self.classes = Some(classes);
        self.labelled = names.is_some();
    }

    pub fn finish(self, warnings: &mut Vec<String>) -> Vec<Class> {
        match (self.labels, self.classes) {
            (Some(labels), Some(classes)) if !self.labelled => warnings.push(format!(
                "the model has {classes} classes and its labels file {} labels, \
                 so classes are shown by index",
                labels.count()
            )),
            (Some(labels), Some(classes)) => {
                let named = labels.for_classes(classes).map_or(0, |names| names.len());
                if named < classes {
                    warnings.push(format!(
                        "the labels name only {named} of the model's {classes} classes"
                    ));
                }
            }
            (Some(_), None) => {
                warnings.push("`labels` is unused: no output is one row of class scores".into())
            }
            _ => {}
        }
        self.top
    }
}
