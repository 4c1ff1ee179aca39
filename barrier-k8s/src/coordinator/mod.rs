//! One JobSet's barrier.

pub mod diagnosis;
