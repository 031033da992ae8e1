//! A detector's outputs, as a list of objects. Start at [`detector::Detector`].

pub mod boxes;
pub mod detector;
mod named;
mod yolo;
