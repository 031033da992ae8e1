//! From a worker's tensors to what reports hold. Start at [`reader::Reader`].

pub mod detection;
pub mod inference;
pub mod map;
pub mod meaning;
mod pooling;
pub mod reader;
pub mod tensor;
pub mod top;
pub mod transcript;
