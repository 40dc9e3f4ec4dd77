//! The most that arrived in one second.

use crate::stats::Traffic;

const SECOND: u64 = 1_000_000_000;

/// Seconds are counted from the first packet. Packets and bytes may peak in different ones.
#[derive(Default)]
pub struct BusiestSecond {
    second: u64,
    so_far: Traffic,
    pub most: Traffic,
}

impl BusiestSecond {
    pub fn add(&mut self, now: u64, size: u32) {
        if now / SECOND != self.second {
            self.second = now / SECOND;
            self.so_far = Traffic::default();
        }
        self.so_far += Traffic { packets: 1, bytes: size.into() };
        self.most.packets = self.most.packets.max(self.so_far.packets);
        self.most.bytes = self.most.bytes.max(self.so_far.bytes);
    }
}
