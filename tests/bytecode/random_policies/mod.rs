//! Random policies through the bytecode, through replay and through a naive model.

mod case;
mod model;
mod subject;

use case::{Case, Load, Room};
use limiter_common::layout::counters::Reason;
use limiter_tests::pin_to_cpu;
use limiter_user::stats::{Counts, Traffic};
use model::Model;
use subject::{Subject, kernel, replay};

use crate::stress::extent;

#[derive(Debug, PartialEq)]
enum Fault {
    WronglyRefused,
    WronglyPassed,
    TotalExceeded,
}

/// What became of the packets of some cases, surges apart.
#[derive(Debug, Default)]
struct Seen {
    counts: Counts,
    /// Passed, where a limiter that forgets nothing would have refused.
    forgiven: u64,
}

/// Stops at the first verdict that breaks a promise, and gives that packet's index. Where there is
/// plenty of room, the promise is the model's own verdict, so any two subjects agree as well.
fn check(case: &Case, subject: &impl Subject) -> Result<Seen, (Fault, usize)> {
    let mut model = Model::default();
    let mut seen = Seen::default();
    let mut surges = Counts::default();
    for (index, packet) in case.packets.iter().enumerate() {
        if packet.follows_surge {
            let before = subject.totals().unwrap();
            subject.surge(case.time_of(packet));
            let surge = subject.totals().unwrap().since(&before);
            surges += surge.counts();
        }
        let has_passed = subject.passes(case.time_of(packet), &packet.frame());
        let opinion = model.observe(&case.rules[packet.rule], packet, has_passed);
        let (must_pass, may_pass) = match case.room {
            Room::Plenty => (opinion.admits, opinion.admits),
            Room::Tiny => (opinion.admits_whatever_was_forgotten, true),
        };
        match has_passed {
            false if must_pass => return Err((Fault::WronglyRefused, index)),
            true if !may_pass => return Err((Fault::WronglyPassed, index)),
            _ if !opinion.totals_hold => return Err((Fault::TotalExceeded, index)),
            _ => {}
        }
        let tally = if has_passed { &mut seen.counts.passed } else { &mut seen.counts.dropped };
        *tally += Traffic { packets: 1, bytes: packet.size as u64 };
        seen.forgiven += u64::from(has_passed && !opinion.admits);
    }
    if let Some(totals) = subject.totals() {
        assert_eq!(totals.of(Reason::Contended).packets, 0, "{case}");
        assert_eq!(totals.counts().since(surges), seen.counts, "{case}");
        let mut of_rules = Counts::default();
        (0..=u8::MAX).for_each(|row| of_rules += totals.row(row));
        assert_eq!(of_rules, totals.counts(), "{case}");
    }
    Ok(seen)
}

/// Checks the case, and adds it to `all`.
fn expect_no_fault(case: &Case, subject: &impl Subject, name: &str, all: &mut Seen) -> Counts {
    let seen = check(case, subject).unwrap_or_else(|(fault, index)| {
        panic!("{name}: {fault:?} at packet {index}, {:?}\n{case}", case.packets[index])
    });
    all.counts += seen.counts;
    all.forgiven += seen.forgiven;
    seen.counts
}

/// A search in which nearly everything passes, or nothing is forgotten, would prove little.
fn expect_variety(seen: &Seen, room: Room, load: Load) {
    let passed = seen.counts.passed.packets;
    let packets = seen.counts.packets();
    assert!((packets / 10..packets * 19 / 20).contains(&passed), "{seen:?}");
    // The rates of a flooded rule leave hardly any debt to forget.
    assert!(seen.forgiven > 0 || room == Room::Plenty || load == Load::Flood, "{seen:?}");
}

fn search_both(seeds: u64, room: Room, load: Load) {
    // Each CPU has a drop cache of its own.
    pin_to_cpu(0);
    let (mut in_kernel, mut in_replay) = Default::default();
    for case in (0..seeds).map(|seed| Case::new(seed, room, load)) {
        expect_no_fault(&case, &replay(&case), "replay", &mut in_replay);
        let link = kernel(&case);
        let counts = expect_no_fault(&case, &link, "the kernel", &mut in_kernel);
        if load == Load::Calm {
            let mut of_sources = Counts::default();
            link.report().sources.iter().for_each(|source| of_sources += source.counts);
            // A source's counters last only as long as its slot.
            assert_eq!(of_sources.since(counts), Counts::default(), "{case}");
            assert!(
                room == Room::Tiny || of_sources == counts,
                "{of_sources:?} {counts:?}\n{case}"
            );
        }
    }
    [in_kernel, in_replay].iter().for_each(|seen| expect_variety(seen, room, load));
}

#[test]
#[ignore = "needs root"]
fn with_room_the_kernel_and_replay_give_every_verdict_of_the_model() {
    search_both(extent(12, 300), Room::Plenty, Load::Calm);
}

#[test]
#[ignore = "needs root"]
fn a_flood_of_new_sources_changes_no_verdict_in_the_kernel_or_in_replay() {
    search_both(extent(4, 100), Room::Plenty, Load::Flood);
}

#[test]
#[ignore = "needs root"]
fn a_tiny_table_refuses_nobody_wrongly_and_keeps_every_total() {
    search_both(extent(12, 300), Room::Tiny, Load::Calm);
}

#[test]
#[ignore = "needs root"]
fn a_tiny_table_in_a_flood_refuses_nobody_wrongly_and_keeps_every_total() {
    search_both(extent(3, 100), Room::Tiny, Load::Flood);
}

/// Replay loads no program, so it can afford many more policies.
#[test]
fn replay_keeps_the_same_promises_under_many_more_policies() {
    for room in [Room::Plenty, Room::Tiny] {
        for (load, seeds) in [(Load::Calm, extent(100, 3000)), (Load::Flood, extent(10, 300))] {
            let mut seen = Seen::default();
            for case in (1000..1000 + seeds).map(|seed| Case::new(seed, room, load)) {
                expect_no_fault(&case, &replay(&case), "replay", &mut seen);
            }
            expect_variety(&seen, room, load);
        }
    }
}

mod with_releases {
    use limiter_tests::{previous, scripted::policy};

    use super::*;

    /// There a packet could evict its own first slot, again and again, until it was dropped.
    #[test]
    #[ignore = "needs root"]
    fn the_same_search_finds_a_packet_that_the_previous_release_wrongly_refuses() {
        let found = (0..12).find_map(|seed| {
            let case = Case::new(seed, Room::Tiny, Load::Calm).within_an_instant();
            let program =
                previous::program(&policy(&case.policy_for_the_previous_release()), case.slots);
            check(&case, &program).err().map(|(fault, index)| (case, fault, index))
        });
        let (case, fault, index) = found.expect("no fault was found");
        println!("{fault:?} at packet {index}, {case}");
        assert_eq!(fault, Fault::WronglyRefused);
        // The case is a fair one.
        assert_eq!(check(&case, &kernel(&case)).err(), None);
    }
}
