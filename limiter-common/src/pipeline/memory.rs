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
    pub(super) sender: Sender,
    pub(super) passage: Passage,
    pub(super) attempt: Attempt,
}
