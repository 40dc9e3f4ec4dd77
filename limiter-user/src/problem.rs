//! An error that says what happened and what to do about it.

use std::{fmt, io};

#[derive(Clone, Debug)]
pub struct Problem {
    pub cause: String,
    pub remedy: String,
    /// The command line itself is wrong, which has an exit status of its own.
    pub is_usage: bool,
}

impl Problem {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), is_usage: false }
    }

    /// With this remedy, unless the error has one of its own.
    pub fn of(error: &anyhow::Error, remedy: &str) -> Self {
        error.downcast_ref().cloned().unwrap_or_else(|| Self::new(format!("{error:#}"), remedy))
    }

    pub fn usage(self) -> Self {
        Self { is_usage: true, ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n  help: {}", self.cause, self.remedy)
    }
}

impl std::error::Error for Problem {}

/// Of the first input or output error among the causes.
pub fn io_kind(error: &anyhow::Error) -> Option<io::ErrorKind> {
    error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind)
}

/// Without any remedy, to be quoted in another problem.
pub fn cause_of(error: &anyhow::Error) -> String {
    Problem::of(error, "").cause
}
