//! Loads the cache lines that a packet will need all at once, so that their misses overlap.
//!
//! Which lines those are depends on what the first of them holds. But a flood's packets are alike, so
//! each is taken to need what many of the last ones on this CPU did. A wrong guess only wastes a load.

use crate::{
    host::Host,
    layout::{cpu::Cpu, plan::RulePlan, word::Word},
    opaque::opaque,
    parse::Packet,
    pipeline::{meter::locate, share::sender},
    table::Table,
};

/// A set of lines. Each has a byte of the CPU's forecast, for a count that decays.
#[derive(Clone, Copy)]
pub(super) struct Lines(u64);

impl Lines {
    pub const NONE: Self = Self(0);
    pub const FILTER: Self = Self(1);
    pub const KNOWN: Self = Self(1 << 8);
    pub const SLOTS: Self = Self(1 << 16);
    pub const COLLATERAL_DROPS: Self = Self(1 << 24);

    /// Those that a quarter or more of the last few packets have needed.
    #[inline(always)]
    pub fn expected(cpu: &Cpu) -> Self {
        let counts = cpu.forecast.own();
        Self((counts >> 6 | counts >> 7) & 0x0101_0101)
    }

    /// Each count loses an eighth, and gains 31 if this packet needed its line.
    #[inline(always)]
    pub fn note(self, cpu: &Cpu) {
        let counts = cpu.forecast.own();
        cpu.forecast.set(counts - (counts >> 3 & 0x1f1f_1f1f) + self.0 * 31);
    }

    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn has(self, lines: Self) -> bool {
        opaque(self.0 & lines.0) != 0
    }
}

/// BPF has no prefetch instruction, but a load that nothing waits for is as good.
#[inline(always)]
pub(super) fn of_sender(host: &impl Host, packet: &Packet, rule: &RulePlan, lines: Lines) {
    if !sender::matters(host, rule) {
        return;
    }
    let source = sender::hash_of(host, &packet.origin);
    let line = host.settings().line_of(source);
    if lines.has(Lines::FILTER) {
        sender::recent_word(host, source).map(Word::own);
        host.known_filter(line).map(Word::own);
    }
    if lines.has(Lines::KNOWN) {
        host.known_line(line).map(|line| line.0[0].own());
        host.known_histories(line).map(|line| line.0[0].own());
    }
}

#[inline(always)]
pub(super) fn of_table(host: &impl Host, packet: &Packet, rule: &RulePlan, lines: Lines) {
    let table = Table(host);
    let source = locate::key_of(host, &rule.hot[0], packet).hash;
    table.prefetch(source);
    if lines.has(Lines::COLLATERAL_DROPS) {
        host.collateral_drops(table.home(source)).map(Word::own);
    }
    if rule.buckets > 1 && !rule.hot[1].is_total {
        table.prefetch(locate::key_of(host, &rule.hot[1], packet).hash);
    }
}
