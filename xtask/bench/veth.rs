//! Times rigs on real frames, all by the sender's clock.

use std::{collections::BTreeMap, net::IpAddr};

use fastrand::Rng;
use limiter_tests::frames::Frame;

use crate::{median, print_cells, rig::Rig, subject::ROOM};

const ROUNDS: usize = 41;
const BATCH: u32 = 5000;

/// In nanoseconds per packet.
#[derive(Clone, Copy)]
pub struct Cost {
    /// From the sender's system call to the packet's end.
    pub whole: f64,
    /// Above the same hook with no limit, passing the same share.
    pub above_floor: f64,
    pub share_passed: f64,
}

/// The `n`th of addresses that lie all over the address space.
pub fn scattered(n: u32) -> IpAddr {
    (n + 1).wrapping_mul(0x9e37_79b1).to_be_bytes().into()
}

pub fn measure<const N: usize>(
    rigs: [Rig; N],
    sending: u32,
    frame: impl Fn(u32) -> Frame,
) -> [Cost; N] {
    let mut floors = BTreeMap::new();
    for rig in &rigs {
        floors.entry(rig.hook).or_insert_with(|| Rig::floors(rig.hook));
    }
    let mut random = Rng::with_seed(1);
    let mut batch = || -> Vec<Frame> { (0..BATCH).map(|_| frame(random.u32(..sending))).collect() };
    for _ in 0..(2 * sending).min(ROOM).div_ceil(BATCH) {
        let frames = batch();
        rigs.iter().for_each(|rig| rig.wire.send_all(&frames));
    }
    let passed = || rigs.each_ref().map(|rig| rig.counted::<1>("end")[0]);
    let before = passed();
    let rounds = [(); ROUNDS].map(|()| {
        let settling = batch();
        let frames = batch();
        let time = |rig: &Rig| {
            // Reloads the caches that the other rigs have used.
            rig.wire.send_all(&settling);
            rig.time(&frames)
        };
        let floors = floors.iter().map(|(hook, rigs)| (*hook, rigs.each_ref().map(time)));
        (floors.collect::<BTreeMap<_, _>>(), rigs.each_ref().map(time))
    });
    let after = passed();
    std::array::from_fn(|at| {
        let share_passed = (after[at] - before[at]) / (2 * ROUNDS as u32 * BATCH) as f64;
        let above_floor = rounds.iter().map(|(floors, times)| {
            let [passing, dropping] = floors[&rigs[at].hook];
            times[at] - (share_passed * passing + (1.0 - share_passed) * dropping)
        });
        Cost {
            whole: median(rounds.iter().map(|(_, times)| times[at]).collect()),
            above_floor: median(above_floor.collect()),
            share_passed,
        }
    })
}

/// A row for each subject, and then each one's cost above its floor over that of the last.
pub fn print<const N: usize>(
    title: &str,
    headings: &[&str],
    names: [&str; N],
    columns: &[[Cost; N]],
) {
    let row = |name: String, cell: &dyn Fn(&[Cost; N]) -> String| {
        [name].into_iter().chain(columns.iter().map(cell)).collect()
    };
    let ours = names[N - 1];
    let last = N - 1;
    let costs = (0..N).map(|at| {
        row(names[at].into(), &|costs| {
            format!("{:.0} ({:.0})", costs[at].above_floor, costs[at].whole)
        })
    });
    let ratios = (0..last).map(|at| {
        let name = format!("{} / {ours}", names[at]);
        row(name, &|costs| format!("{:.1}", costs[at].above_floor / costs[last].above_floor))
    });
    let passed = (0..N).map(|at| {
        let name = format!("Passed by {}", names[at]);
        row(name, &|costs| format!("{:.0}%", 100.0 * costs[at].share_passed))
    });
    print_cells(
        &format!("{title}: nanoseconds per packet over veth, above the floor (and whole)"),
        &[&[""], headings].concat(),
        costs.chain(ratios).chain(passed),
    );
}
