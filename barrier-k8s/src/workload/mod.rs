//! What a JobSet, its Jobs and its pods mean together.

pub mod layout;
pub mod seats;
pub mod settings;
pub mod stages;
pub mod topology;
