//! Picks the policy for a packet, and keeps the deadlines of trials and changes.
//!
//! A new policy's clocks meet the old ones at a time that is fixed beforehand, so it must take over
//! before that time or not at all. A command therefore *offers* the change, with a deadline, and
//! then makes it by one swap of the switch. The first packet after the deadline withdraws the
//! offer, and a swap that comes later than that fails.
//!
//! A policy on trial is loaded together with the one before it, as the next generation, and the
//! first packet after its end advances the switch. Its automatic bans carry its generation, which
//! the returning policy ignores.

use crate::layout::control::{Control, Switch};

/// `now` is called only while there is a deadline.
#[inline(always)]
pub fn read(control: &Control, now: impl FnOnce(Switch) -> u64) -> Switch {
    let switch = Switch(control.switch.get());
    if !switch.has(Switch::ON_TRIAL | Switch::OFFERED) {
        return switch;
    }
    core::hint::cold_path();
    let due = after_deadlines(control, switch, now(switch));
    if due == switch || control.switch.replace(switch.0, due.0) {
        due
    } else {
        Switch(control.switch.get())
    }
}

/// What the switch becomes at the first packet from `now` on.
#[inline(always)]
pub fn after_deadlines(control: &Control, switch: Switch, now: u64) -> Switch {
    if switch.has(Switch::ON_TRIAL) && now >= control.trial_ends.get() {
        Switch(u64::from(switch.generation()) + 1)
    } else if now >= control.offer_ends.get() {
        Switch(switch.0 & !Switch::OFFERED)
    } else {
        switch
    }
}
