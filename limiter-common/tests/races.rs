//! The table's own code, on two CPUs whose every step loom schedules.

#[path = "races/memory.rs"]
mod memory;

use std::sync::Arc;

use limiter_common::{
    layout::{
        key::{Address, Key, KeyHash},
        slot::WAYS,
    },
    table::{Claim, FREE, Insisted, Lookup, Table, Ticket, all_or_none},
};
use memory::{Fault, Memory, Outcome, explore, race, stop_after};

const PREEMPTIONS: usize = 3;

/// What a new bucket stores, unless a check has to tell two apart.
const START: u64 = 1000;

const HOME: u64 = 0;
const A: Key = key(1, HOME);
const B: Key = key(2, HOME);
const C: Key = key(3, HOME);
/// Its home is where the others spill to.
const NEIGHBOUR: Key = key(4, 1);
/// Another address with the same fingerprint.
const TWIN_OF_A: Key = Key { address: key(5, HOME).address, ..A };

const fn key(number: u64, home: u64) -> Key {
    let address = Address { high: number << 32, low: number };
    Key { address, label: 1 << 8 | 32, hash: KeyHash((number << 3 | home) << 8) }
}

/// One attempt to find the key's bucket, or else to put one in `way`.
fn locate(memory: &Memory, key: &Key, way: u64, empty_at: u64) -> Option<Ticket> {
    let table = Table(memory);
    let absence = match table.find(key)? {
        Lookup::Found(handle) => return Some(handle.ticket),
        Lookup::Absent(absence) => absence,
    };
    let victim = table.choose_victim(key.hash, !(1 << way), 0, |_| 0)?;
    match table.claim(key, &absence, &victim, empty_at) {
        Claim::Made(ticket) => Some(ticket),
        Claim::Raced | Claim::Withdrawn => None,
    }
}

/// Charges one unit as a packet does, and gives whether it did.
fn pay(memory: &Memory, ticket: Ticket) -> bool {
    let handle = Table(memory).handle(ticket).unwrap();
    handle.replace(ticket.empty_at() + 1) || handle.charge(1).is_some()
}

/// `way` is tried first. A packet too goes elsewhere while another CPU has a slot pinned.
fn send(memory: &Memory, key: &Key, way: u64) -> bool {
    (way..WAYS as u64).any(|way| locate(memory, key, way, START).is_some_and(|it| pay(memory, it)))
}

fn stored(memory: &Memory, key: &Key) -> Option<u64> {
    Some(Table(memory).find(key)?.found()?.ticket.empty_at())
}

fn slots_of(memory: &Memory, key: &Key) -> Vec<u32> {
    let table = Table(memory);
    let holds = |slot: &u32| table.resident(*slot).is_some_and(|it| it.address == key.address);
    table.shared_slots().filter(holds).collect()
}

fn require(holds: bool, otherwise: &'static str) -> Outcome {
    holds.then_some(()).ok_or(otherwise)
}

/// A pinned slot is never offered as a victim.
fn no_pin_is_left(memory: &Memory) -> Outcome {
    let is_offered = |way| {
        let hash = key(9, way).hash;
        Table(memory).choose_victim(hash, !(1 << way), 0, |_| FREE).is_some_and(|it| !it.is_none())
    };
    require((0..WAYS as u64).all(is_offered), "a pin was left behind")
}

/// Each key takes its way in turn, and evicts whoever is there.
type Residents = &'static [(Key, u64)];

const HOME_FREE: Residents = &[];
const HOME_TAKEN: Residents = &[(B, HOME)];
const STALE_SPILL: Residents = &[(B, HOME), (C, 1), (NEIGHBOUR, 1)];

fn settle(memory: &Memory, residents: Residents) {
    residents.iter().for_each(|(key, way)| _ = locate(memory, key, *way, START).unwrap());
}

fn claim_for_one_key(fault: Fault, residents: Residents, ways: [u64; 2]) -> Outcome {
    // A stale spill makes each claim longer, and the full search would take half a minute.
    let preemptions = PREEMPTIONS - usize::from(residents.len() == STALE_SPILL.len());
    explore(fault, preemptions, move |memory| {
        settle(memory, residents);
        let paid = race(memory, move |it| send(it, &A, ways[0]), |it| send(it, &A, ways[1]));
        require(paid == (true, true), "a packet got no bucket")?;
        require(slots_of(memory, &A).len() == 1, "a key has other than one bucket")?;
        require(stored(memory, &A) == Some(START + 2), "a charge was lost")?;
        no_pin_is_left(memory)
    })
}

#[test]
fn two_cpus_that_claim_a_free_home_for_one_key_share_one_bucket() {
    for ways in [[HOME, HOME], [HOME, 1]] {
        assert_eq!(claim_for_one_key(Fault::None, HOME_FREE, ways), Ok(()), "{ways:?}");
    }
}

#[test]
fn two_cpus_that_claim_for_one_key_whose_home_is_taken_share_one_bucket() {
    for ways in [[1, 1], [1, 2], [HOME, 1]] {
        assert_eq!(claim_for_one_key(Fault::None, HOME_TAKEN, ways), Ok(()), "{ways:?}");
    }
}

#[test]
fn two_cpus_that_claim_for_one_key_past_a_stale_spill_share_one_bucket() {
    for ways in [[1, 1], [1, 2], [HOME, 1]] {
        assert_eq!(claim_for_one_key(Fault::None, STALE_SPILL, ways), Ok(()), "{ways:?}");
    }
}

#[test]
fn with_relaxed_orderings_two_claims_for_one_key_go_wrong() {
    assert!(claim_for_one_key(Fault::RelaxedOrderings, HOME_FREE, [HOME, HOME]).is_err());
}

fn claim_for_two_keys(residents: Residents, claims: [(Key, u64); 2]) -> Outcome {
    explore(Fault::None, PREEMPTIONS, move |memory| {
        settle(memory, residents);
        let [one, other] = [0, 1].map(|cpu| {
            let (key, way) = claims[cpu];
            move |memory: &Memory| locate(memory, &key, way, START + cpu as u64)
        });
        let made: [_; 2] = race(memory, one, other).into();
        let slots = claims.map(|(key, _)| slots_of(memory, &key));
        for (cpu, (key, way)) in claims.iter().enumerate() {
            let may_be_evicted = *way == claims[1 - cpu].1;
            if let Some(ticket) = made[cpu].filter(|_| !(may_be_evicted && slots[cpu].is_empty())) {
                require(slots[cpu] == [ticket.index()], "a key is not in the slot it was given")?;
                require(stored(memory, key) == Some(START + cpu as u64), "a key is not found")?;
            } else {
                require(slots[cpu].is_empty(), "a claim that failed left its key behind")?;
                require(stored(memory, key).is_none(), "a key with no slot is found")?;
            }
        }
        if made.iter().all(Option::is_some) {
            require(slots[0] != slots[1], "of two keys that were placed, neither is left")?;
        }
        no_pin_is_left(memory)
    })
}

#[test]
fn two_keys_never_share_a_slot_and_each_is_found_until_it_is_evicted() {
    let other_neighbour = key(6, 1);
    for residents in [HOME_FREE, HOME_TAKEN, STALE_SPILL] {
        for claims in [
            [(A, HOME), (key(7, HOME), HOME)],
            [(A, HOME), (key(7, HOME), 1)],
            [(A, 1), (key(7, HOME), 1)],
            [(A, 1), (key(7, HOME), 2)],
            [(A, 1), (other_neighbour, 1)],
            [(A, 1), (other_neighbour, 2)],
            [(A, 1), (other_neighbour, HOME)],
        ] {
            assert_eq!(claim_for_two_keys(residents, claims), Ok(()), "{residents:?} {claims:?}");
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Write {
    Replace,
    Charge,
    Refund,
}

/// Both residents store the same `empty_at`.
fn write_during_eviction(fault: Fault, write: Write, next: Key, way: u64) -> Outcome {
    explore(fault, PREEMPTIONS, move |memory| {
        let ticket = locate(memory, &A, way, START).unwrap();
        let write = move |memory: &Memory| {
            let handle = Table(memory).handle(ticket).unwrap();
            match write {
                Write::Replace => _ = handle.replace(START + 1),
                Write::Charge => _ = handle.charge(1),
                Write::Refund => handle.refund(1),
            }
        };
        if race(memory, write, |it| locate(it, &next, way, START)).1.is_some() {
            require(stored(memory, &next) == Some(START), "a write landed on the next resident")?;
        }
        no_pin_is_left(memory)
    })
}

#[test]
fn a_stale_write_never_lands_on_the_next_resident() {
    for write in [Write::Replace, Write::Charge, Write::Refund] {
        for (next, way) in [(B, HOME), (B, 1), (NEIGHBOUR, 1), (TWIN_OF_A, HOME), (TWIN_OF_A, 1)] {
            let outcome = write_during_eviction(Fault::None, write, next, way);
            assert_eq!(outcome, Ok(()), "{write:?}, then {next:?} in way {way}");
        }
    }
}

#[test]
fn without_the_salt_a_stale_write_lands_on_the_next_resident() {
    for (write, next) in [(Write::Replace, B), (Write::Charge, TWIN_OF_A)] {
        let outcome = write_during_eviction(Fault::NoSalt, write, next, HOME);
        assert_eq!(outcome, Err("a write landed on the next resident"), "{write:?}");
    }
}

#[derive(Clone, Copy, Debug)]
enum Read {
    Find,
    FindAtHome,
    Resident,
}

/// Reads the slot of `A` while `successors` take it in turn.
fn read_during_eviction(fault: Fault, read: Read, successors: &'static [Key], way: u64) -> Outcome {
    let own = |address: Address| START * address.low;
    explore(fault, PREEMPTIONS, move |memory| {
        let slot = locate(memory, &A, way, own(A.address)).unwrap().index();
        let evict = move |memory: &Memory| {
            successors.iter().for_each(|key| _ = locate(memory, key, way, own(key.address)));
        };
        let read = move |memory: &Memory| {
            let table = Table(memory);
            Some(match read {
                Read::Find => (A.address, table.find(&A)?.found()?.ticket),
                Read::FindAtHome => (A.address, table.find_at_home(&A)?.ticket),
                Read::Resident => table.resident(slot).map(|it| (it.address, it.handle.ticket))?,
            })
        };
        let is_whole = race(memory, read, evict).0.is_none_or(|(address, ticket)| {
            address.high == address.low << 32 && ticket.empty_at() == own(address)
        });
        require(is_whole, "a reader mixed two residents")
    })
}

const READS: [(Read, u64); 5] = [
    (Read::Find, HOME),
    (Read::Find, 1),
    (Read::FindAtHome, HOME),
    (Read::Resident, HOME),
    (Read::Resident, 1),
];

fn reads_that_mix(fault: Fault, successors: &'static [Key]) -> Vec<(Read, u64)> {
    let mixes = |&(read, way): &_| read_during_eviction(fault, read, successors, way).is_err();
    READS.into_iter().filter(mixes).collect()
}

#[test]
fn a_reader_never_mixes_two_residents() {
    let mixed = reads_that_mix(Fault::None, &[B]);
    assert!(mixed.is_empty(), "{mixed:?}");
}

#[test]
fn a_reader_never_mixes_two_residents_that_share_a_fingerprint() {
    let mixed = reads_that_mix(Fault::None, &[TWIN_OF_A]);
    assert!(mixed.is_empty(), "{mixed:?}");
}

#[test]
fn a_reader_never_mixes_in_a_resident_that_came_and_went() {
    let mixed = reads_that_mix(Fault::None, &[B, A]);
    assert!(mixed.is_empty(), "{mixed:?}");
}

#[test]
fn with_relaxed_orderings_every_reader_mixes_two_residents() {
    assert_eq!(reads_that_mix(Fault::RelaxedOrderings, &[B]).len(), READS.len());
}

/// Stops a claim for `A` at each of its steps in turn. Meanwhile each of the other CPU's claims and
/// charges has to succeed at its first attempt.
fn stop_a_claim(residents: Residents, way: u64) -> Outcome {
    explore(Fault::None, 0, move |_| {
        for accesses in 0.. {
            let memory = Arc::<Memory>::default();
            settle(&memory, residents);
            let shared = memory.clone();
            let others = [(A, 3), (key(7, HOME), 4), (key(6, 1), 5)];
            let meanwhile = move || {
                others.iter().all(|(key, way)| {
                    let ticket = locate(&shared, key, *way, START);
                    ticket.and_then(|it| Table(&*shared).handle(it)?.charge(1)).is_some()
                })
            };
            let claim = || _ = locate(&memory, &A, way, START);
            let Some(went_on) = stop_after(accesses, claim, meanwhile) else { break };
            require(went_on, "another CPU was held up")?;
            for (key, _) in &others {
                require(slots_of(&memory, key).len() == 1, "a key has other than one bucket")?;
                require(stored(&memory, key) == Some(START + 1), "a charge was lost")?;
            }
            no_pin_is_left(&memory)?;
        }
        Ok(())
    })
}

#[test]
fn a_claim_that_stops_half_way_holds_up_no_other_claim_or_charge() {
    for residents in [HOME_FREE, HOME_TAKEN, STALE_SPILL] {
        for way in [HOME, 1] {
            assert_eq!(stop_a_claim(residents, way), Ok(()), "{residents:?}, way {way}");
        }
    }
}

/// Charges one unit to each bucket or to none, as a packet does. Each has room for one.
fn pay_all(memory: &Memory, keys: [Key; 2], insists: bool) -> bool {
    let balance_of = |empty_at| (START + 1) as i64 - empty_at as i64;
    let buckets = keys.map(|key| Table(memory).find(&key).and_then(Lookup::found));
    let [Some(first), Some(second)] = buckets else { return false };
    let bucket = |position| if position == 0 { first } else { second };
    let charge = |position| {
        let bucket = bucket(position);
        bucket.replace(bucket.ticket.empty_at() + 1)
            || (insists && !matches!(bucket.insist(1, 1, balance_of), Insisted::Short))
    };
    [first, second].iter().all(|bucket| balance_of(bucket.ticket.empty_at()) >= 1)
        && all_or_none(0..2, charge, |position| bucket(position).refund(1))
}

#[test]
fn of_two_packets_that_race_for_a_shared_bucket_one_pays_everywhere_and_one_nowhere() {
    for insists in [[false, false], [false, true], [true, true]] {
        let outcome = explore(Fault::None, PREEMPTIONS, move |memory| {
            settle(memory, &[(A, HOME), (NEIGHBOUR, 1), (C, 2)]);
            let one = move |memory: &Memory| pay_all(memory, [A, C], insists[0]);
            let paid = race(memory, one, move |memory| pay_all(memory, [NEIGHBOUR, C], insists[1]));
            require(paid.0 != paid.1, "other than one packet got the last token")?;
            for (key, is_charged) in [(A, paid.0), (NEIGHBOUR, paid.1), (C, true)] {
                let expected = START + u64::from(is_charged);
                require(stored(memory, &key) == Some(expected), "a bucket has the wrong balance")?;
            }
            no_pin_is_left(memory)
        });
        assert_eq!(outcome, Ok(()), "{insists:?}");
    }
}

#[test]
fn two_packets_that_share_both_buckets_never_overdraw_or_leave_a_charge_behind() {
    for insists in [false, true] {
        let outcome = explore(Fault::None, PREEMPTIONS, move |memory| {
            settle(memory, &[(A, HOME), (NEIGHBOUR, 1)]);
            let one = move |memory: &Memory| pay_all(memory, [A, NEIGHBOUR], insists);
            let paid = race(memory, one, move |memory| pay_all(memory, [NEIGHBOUR, A], insists));
            let passed = u64::from(paid.0) + u64::from(paid.1);
            require(passed <= 1, "a bucket was overdrawn")?;
            let is_exact =
                [A, NEIGHBOUR].iter().all(|key| stored(memory, key) == Some(START + passed));
            require(is_exact, "a charge was left behind")?;
            no_pin_is_left(memory)
        });
        assert_eq!(outcome, Ok(()), "{insists}");
    }
}

/// Each advances the version twice, so these bring it back to where it was.
const CLAIMS_IN_A_LAP: u64 = 32;

/// Stops a packet of `A` at each of its steps in turn, while its slot changes hands for a whole lap
/// of the version. The last to take it has the same header.
fn stop_a_packet_for_a_lap(last: Key) -> Outcome {
    const OF_THE_LAST: u64 = 5000;
    explore(Fault::None, 0, move |_| {
        for accesses in 0.. {
            let memory = Arc::<Memory>::default();
            settle(&memory, &[(A, HOME)]);
            let shared = memory.clone();
            let meanwhile = move || {
                let passing = (1..CLAIMS_IN_A_LAP).map(|number| key(10 + number, HOME));
                passing.chain([last]).all(|key| locate(&shared, &key, HOME, OF_THE_LAST).is_some())
            };
            let packet = || {
                let found = Table(&*memory).find_at_home(&A);
                found.map(|bucket| pay(&memory, bucket.ticket));
            };
            let Some(has_lapped) = stop_after(accesses, packet, meanwhile) else { break };
            // A slot that the packet has pinned cannot change hands.
            if has_lapped {
                let most = OF_THE_LAST + u64::from(last.address == A.address);
                let is_right =
                    stored(&memory, &last).is_some_and(|it| (OF_THE_LAST..=most).contains(&it));
                require(is_right, "a charge landed on another resident")?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_version_that_wraps_round_leads_to_no_wrong_charge() {
    for last in [A, TWIN_OF_A] {
        assert_eq!(stop_a_packet_for_a_lap(last), Ok(()), "{last:?}");
    }
}
