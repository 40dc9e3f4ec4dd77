//! The ports at which a reply can arrive.

use bytemuck::{Pod, Zeroable};

/// The local ports that the kernel gives to outgoing connections. There are none in a program that
/// does not spare replies.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ReplyPorts {
    first: u32,
    count: u32,
}

impl ReplyPorts {
    pub fn between(first: u16, last: u16) -> Self {
        Self { first: first.into(), count: (first..=last).len() as u32 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline(always)]
    pub fn contains(&self, port: u32) -> bool {
        port.wrapping_sub(self.first) < self.count
    }
}
