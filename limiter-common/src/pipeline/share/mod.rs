//! Fair sharing in the pipeline: before the meters, beside them, and after them.

pub mod floors;
pub mod learn;
pub mod record;
pub mod screen;
pub mod sender;
