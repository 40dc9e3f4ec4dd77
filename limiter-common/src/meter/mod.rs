//! The arithmetic of limits.

pub mod bucket;
pub mod clock;
pub mod colour;
