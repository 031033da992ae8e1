//! `generate` behind a server. A backend provides a `server::Server`, of which `model` makes a
//! service that a worker can put under load.

mod callers;
pub(super) mod compare;
pub(super) mod figures;
mod fork;
pub mod model;
mod opening;
mod recheck;
pub mod reply;
pub(super) mod requests;
pub mod server;
pub(super) mod tables;
pub(super) mod transcript;
