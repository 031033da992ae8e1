//! For `runner init`: each model's settings, and a check that suits each pair of twins.
//! Start at [`advice::starter`].

pub mod advice;
mod shapes;
