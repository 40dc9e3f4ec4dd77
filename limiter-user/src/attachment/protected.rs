//! An interface together with its state.

use super::State;
use crate::kernel::device::{Interface, Mode};

/// An interface that limiter protects.
pub struct Attachment {
    pub interface: Interface,
    pub mode: Mode,
    pub state: State,
}
