//! Accuracy on questions whose answers are known. Start at [`exam::Exam`] and [`pass::evaluate`].

mod choices;
pub mod exam;
pub mod graded;
mod likelihood;
pub mod matching;
pub mod pass;
pub mod template;
pub mod wording;
mod written;
