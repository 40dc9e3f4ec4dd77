//! The order of the stages, and their caches.

pub mod attempt;
pub mod drop_cache;
pub mod flood_filter;
pub mod host;
pub mod simple;
pub mod stages;
pub mod switch;
