//! The right answers of an input's items. Start at [`read::Truth`].

pub mod answers;
pub mod coco;
pub mod finder;
mod frames;
pub mod masks;
pub mod queries;
pub mod read;
