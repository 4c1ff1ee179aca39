//! The Barrier's status, and the Events about a wait. This step only reads what the others have found.

mod account;
mod condition;
mod diagnosis;
mod draft;
mod health;
mod reporter;

pub use account::Accountant;
pub use draft::{Context, Status, StatusDraft};
pub use reporter::Reporter;
