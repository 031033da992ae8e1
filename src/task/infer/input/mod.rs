//! From a user's files to the tensors that one model takes. Start at [`items::Items`].

pub mod chunks;
mod counterparts;
pub mod feed;
pub mod homes;
pub mod items;
mod picture;
pub mod sentences;
mod target;
pub mod truth;
mod wiring;
