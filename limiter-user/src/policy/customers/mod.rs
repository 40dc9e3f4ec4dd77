//! The files of customers and of the network.

mod cells;
mod file;
mod heading;
mod nodes;

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

pub(super) use self::file::read;
use super::Rate;

/// The name in whose usage all addresses are counted that are in no row.
pub const UNLISTED: &str = "(unlisted)";

serde_with::serde_conv!(Plan, Rate, Rate::to_string, |text: String| {
    if text == Rate::zero().to_string() { Ok(Rate::zero()) } else { text.parse::<Rate>() }
});

/// The rows of a customers file. Its addresses are the entries of its list, and each names its
/// row by the line. Part of the pinned format.
#[serde_as]
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Customers {
    /// Each spelling once.
    #[serde_as(as = "Vec<Plan>")]
    pub rates: Vec<Rate>,
    /// In the order of the file.
    pub(super) rows: Vec<Row>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Row {
    pub name: String,
    pub line: u32,
    /// Positions among the rates: up, and then down.
    pub rates: [u32; 2],
}
