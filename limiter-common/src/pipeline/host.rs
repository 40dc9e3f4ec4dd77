//! What the data path needs from the place where it runs.

use crate::{
    classify::{
        bans::{self, BanStore},
        ranges::{Ranges, UNLISTED},
    },
    layout::{
        cpu::Cpu,
        key::{Address, KeyHash},
        plan::{
            BucketPlan, FIRST_RULE, LIMIT_PLACES, Plans, RULE_PLACES, RulePlan, Settings, hook,
        },
    },
    pipeline::{
        attempt as layers,
        attempt::{Scratch, Step},
        drop_cache as refusals,
        drop_cache::Refused,
        flood_filter as shortcut,
        flood_filter::Shortcut,
        simple as enforce,
        simple::Request,
    },
    table::{self, Group, Slot, WAYS, Wanted, logs::Logs},
};

/// Attempts before a packet gives up on a slot that another CPU is claiming: tens of
/// milliseconds, enough for that CPU to return from an interrupt or from the hypervisor.
pub const MAX_ATTEMPTS: u32 = 1 << 19;

/// Lookups return `None` only past the end of a map, which a sound plan never asks for.
///
/// The provided methods are the seams at which the kernel splits the program into functions that
/// the verifier checks once each.
pub trait Host: BanStore + Sized {
    fn settings(&self) -> &Settings;
    /// Nanoseconds on the monotonic clock.
    fn now(&self) -> u64;
    /// [`Self::now`] as of the last tick, which is much cheaper to read.
    fn coarse_now(&self) -> u64;
    /// A counter that advances every few milliseconds and costs almost nothing to read.
    fn tick(&self) -> u32;
    fn cpu(&self) -> Option<&Cpu>;
    fn scratch(&self) -> Option<&Scratch>;
    fn logs(&self) -> impl Logs;
    fn group(&self, index: u32) -> Option<&Group>;
    fn plans(&self) -> &Plans;
    /// One word of the plan's lookup tables.
    fn word(&self, index: u32) -> Option<u64>;

    /// The packets that the frame in hand stands for. Only tc knows of more than one.
    #[inline(always)]
    fn segments(&self) -> u64 {
        match self.settings().hook {
            hook::XDP => 1,
            _ => self.scratch().map_or(1, |scratch| scratch.segments.get()),
        }
    }

    /// Only the kernel has one.
    #[inline(always)]
    fn shortcut(&self) -> Option<&Shortcut> {
        None
    }

    #[inline(always)]
    fn renew_shortcut(&self, now: u64) {
        shortcut::renew(self, now);
    }

    #[inline(always)]
    fn has_shortcut(&self, rule: u32) -> bool {
        self.settings().shortcut.most_cost != 0 && rule == FIRST_RULE
    }

    #[inline(always)]
    fn is_changing(&self, _now: u64) -> bool {
        false
    }

    fn is_in_cluster(&self, now: u64) -> bool;
    /// Adds a slot to this CPU's [`crate::busy_slots::BusySlots`].
    fn sight(&self, slot: u32);

    /// Tells whoever is listening of a drop.
    #[inline(always)]
    fn report(&self, _request: &Request) {}

    #[inline(always)]
    fn rule(&self, index: u32) -> &RulePlan {
        &self.plans().rules[index as usize % RULE_PLACES]
    }

    /// The plan in this owner's place, which may be another owner's.
    #[inline(always)]
    fn bucket(&self, limit_id: u16) -> &BucketPlan {
        &self.plans().buckets[usize::from(limit_id) % LIMIT_PLACES]
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> Option<&Slot> {
        Some(&self.group(index / WAYS as u32)?.0[index as usize % WAYS])
    }

    #[inline(always)]
    fn class_of(&self, ranges: Ranges, address: Address, is_ipv6: bool) -> u32 {
        ranges.class_of(self, address, is_ipv6).unwrap_or(UNLISTED)
    }

    #[inline(always)]
    fn attempt(&self, request: &Request) -> Option<u8> {
        if self.has_layers(request) {
            layers::attempt(self, request)
        } else {
            enforce::attempt(self, request)
        }
    }

    #[inline(always)]
    fn has_layers(&self, request: &Request) -> bool {
        self.settings().has_layers != 0 && self.rule(request.rule).is_layered != 0
    }

    #[inline(always)]
    fn step(&self, step: Step, request: &Request, position: u32) -> Option<u8> {
        layers::step(self, step, request, position)
    }

    #[inline(always)]
    fn commit(&self, request: &Request) -> Option<u8> {
        layers::commit(self, request)
    }

    #[inline(always)]
    fn undo(&self, locked: u32, charged: u32) {
        layers::undo(self, locked, charged);
    }

    #[inline(always)]
    fn is_banned(&self, address: Address, is_ipv6: bool) -> bool {
        bans::is_banned(self, is_ipv6, address)
    }

    #[inline(always)]
    fn strike(&self, request: &Request) {
        bans::strike(self, request);
    }

    #[inline(always)]
    fn search(&self, wanted: &Wanted) -> u32 {
        table::search(self, wanted)
    }

    #[inline(always)]
    fn record_refusal(&self, hash: KeyHash, slot: u32, size: u32, refused: Refused) {
        refusals::record(self, hash, slot, size, refused);
    }

    /// Repeats [`Self::attempt`] until it succeeds, at most [`MAX_ATTEMPTS`] times.
    #[inline(always)]
    fn persist(&self, request: &Request) -> Option<u8> {
        (0..MAX_ATTEMPTS).find_map(|_| self.attempt(request))
    }
}
