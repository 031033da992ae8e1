//! The keys that a spec gives `infer`: their types, and the files that they name.

pub mod detection;
pub mod settings;
pub mod wants;
