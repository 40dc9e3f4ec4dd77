//! The arithmetic of limits: pure functions of a bucket, a time and a cost. Nothing here knows
//! where a bucket is kept, or what a packet looks like.

pub mod account;
pub mod backlog;
mod batch;
pub mod bucket;
mod clock;
pub mod colour;
pub mod rank;
