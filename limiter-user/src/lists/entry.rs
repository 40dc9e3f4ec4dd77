//! One prefix of a list, with its line.

use bytemuck::{Pod, Zeroable};
use limiter_common::layout::key::{Address, Shape};

use super::prefix::Prefix;

/// In all of a policy's files together.
pub const MAX_ENTRIES: usize = 4_000_000;

/// One prefix of a file. Part of the pinned format.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct Entry {
    address: Address,
    shape: u32,
    pub line: u32,
}

impl Entry {
    pub fn new(prefix: Prefix, line: u32) -> Self {
        let shape = Shape::new(prefix.family(), prefix.length()).0.into();
        Self { address: prefix.first().into(), shape, line }
    }

    pub fn prefix(&self) -> Option<Prefix> {
        let (family, length) = Shape(self.shape as u8).split();
        Prefix::from_key(family, self.address, length)
    }
}
