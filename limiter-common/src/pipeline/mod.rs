//! One frame from arrival to verdict. [`general`] is the whole of it, and [`hot`] a quicker route
//! for the frames and limits that most traffic is made of.

mod act;
mod bans;
mod choose;
mod connections;
mod count;
mod customers;
mod drop_cache;
mod dry_rules;
mod fragments;
pub mod general;
pub mod hot;
pub mod memory;
pub mod meter;
mod read;
pub mod route;
mod sample;
mod share;
mod strikes;
mod survey;
pub mod switch;

pub use count::Verdict;
