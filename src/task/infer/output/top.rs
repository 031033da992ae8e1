//! A classifier's five best classes. Start at [`ClassRow`].

use super::inference::Class;
use super::tensor::OutputTensor;
use crate::input::labels::{Labels, Names};
use crate::value::{Real, Remark, TensorDigest, best};

/// The output that holds a score for each class.
#[derive(Clone, Copy)]
pub struct ClassRow<'a> {
    /// Its place among the outputs.
    pub position: usize,
    pub classes: usize,
    /// The labels, if they fit that many classes.
    pub names: Option<&'a Names>,
}

impl<'a> ClassRow<'a> {
    /// The first output that is one row of scores, preferring one that the labels fit.
    pub fn find(outputs: &[TensorDigest], labels: Option<&'a Labels>) -> Option<Self> {
        let rows = Self::all(outputs, labels);
        rows.iter().find(|row| row.names.is_some()).or(rows.first()).copied()
    }

    /// Every output that could be one.
    pub fn all(outputs: &[TensorDigest], labels: Option<&'a Labels>) -> Vec<Self> {
        // Beside a detector's boxes, a row of their number holds no classes.
        let boxes = outputs.iter().find_map(|output| match output.shape[..] {
            [1, boxes, 4] | [boxes @ (2..), 4] => Some(boxes),
            _ => None,
        });
        let rows = outputs.iter().enumerate().filter_map(|(position, output)| {
            let classes: usize = output.shape.iter().product();
            let is_one_row = classes > 1 && output.shape.contains(&classes);
            (is_one_row && boxes != Some(classes)).then(|| {
                let names = labels.and_then(|labels| labels.for_classes(classes));
                Self { position, classes, names }
            })
        });
        rows.collect()
    }

    pub fn best(self, output: &OutputTensor) -> Vec<Class> {
        let class = |index| Class {
            index,
            label: self.names.and_then(|names| names.get(&index)).cloned(),
            score: Real(output.real(index)),
        };
        best(5, 0..self.classes, |index| output.real(index)).into_iter().map(class).collect()
    }
}

/// Says why the labels do not name every class, if they do not.
pub fn remark(row: Option<ClassRow>, labels: &Labels) -> Option<Remark> {
    match row {
        None => Some(Remark::LabelsIdle),
        Some(ClassRow { classes, names: None, .. }) => {
            Some(Remark::LabelsUnfit { classes, labels: labels.likeliest().len() })
        }
        Some(ClassRow { classes, names: Some(names), .. }) => (names.len() < classes)
            .then_some(Remark::ClassesUnnamed { classes, labels: names.len() }),
    }
}
