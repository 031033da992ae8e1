//! From a user's files to the tensors that one model takes. Start at [`items::Items`].

pub mod batch;
pub mod chunks;
mod counterparts;
pub mod feed;
pub mod homes;
pub mod items;
mod names;
pub mod picture;
mod recordings;
mod retrieval;
pub mod sentences;
mod table;
mod target;
mod texts;
pub mod truth;
mod wiring;
