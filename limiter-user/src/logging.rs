//! Where long-running work reports to the operator.

/// Takes one line for the operator's log.
pub type Log = fn(std::fmt::Arguments);
