//! A condition's value as a flag gives it, where `any` takes the condition off.

use std::str::FromStr;

use crate::{
    policy::{Ports, Protocol},
    problem::Problem,
};

pub type ProtocolOrAny = OrAny<Protocol>;
pub type PortsOrAny = OrAny<Ports>;

#[derive(Clone, PartialEq)]
pub struct OrAny<T>(pub Option<T>);

impl<T: FromStr<Err = Problem>> FromStr for OrAny<T> {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.eq_ignore_ascii_case("any") {
            return Ok(Self(None));
        }
        text.parse().map(|value| Self(Some(value))).map_err(|problem: Problem| {
            // After a semicolon comes advice for files.
            let choices = problem.remedy.split(';').next().unwrap_or_default();
            Problem::new(problem.cause, format!("{choices}; or write any"))
        })
    }
}
