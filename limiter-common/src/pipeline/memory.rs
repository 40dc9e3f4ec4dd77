//! Room for what the stages pass to each other. It is in a per-CPU map, as BPF has 512 bytes of stack.

use bytemuck::Zeroable;

use super::{
    meter::{attempt::Attempt, passage::Passage},
    share::sender::Sender,
};
use crate::parse::Packet;

#[repr(C)]
#[derive(Zeroable)]
pub struct Memory {
    pub packet: Packet,
    /// From the hot route's first half to its second: the packet's rule, or zero if that is not known.
    pub(super) settled_rule: u32,
    pub(super) sender: Sender,
    pub(super) passage: Passage,
    pub(super) attempt: Attempt,
}
