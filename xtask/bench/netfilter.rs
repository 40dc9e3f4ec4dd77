//! The cost per packet on real traffic over veth, where netfilter can be measured too.

use std::path::Path;

use aya::sys::{Stats, enable_stats};
use fastrand::Rng;
use limiter_tests::frames::{self, Frame, v4};

use crate::{
    chart, median, print_table, ratio,
    rig::{METER, NAMES, Rig, hashlimit, meter_set},
    rows,
    subject::{ROOM, Subject, plain_limit},
};

const ROUNDS: usize = 25;
const BATCH: u32 = 10_000;

pub fn run(chart: Option<&Path>) {
    let iptables_drop = "iptables-legacy -t raw -A PREROUTING -j DROP";
    let [nftables, hashlimit, textbook, limiter, previous] = rows(|sending| {
        let pairs = [
            [Rig::nftables(&meter_set("meters", ROOM), METER), Rig::nftables("", "")],
            [Rig::new(&format!("{} && {iptables_drop}", hashlimit(ROOM))), Rig::new(iptables_drop)],
            [Rig::xdp(Subject::textbook(ROOM)), Rig::xdp(Subject::only_drop())],
            [Rig::xdp(Subject::limiter(ROOM)), Rig::xdp(Subject::only_drop())],
            [Rig::xdp(Subject::previous(&plain_limit(), ROOM)), Rig::xdp(Subject::only_drop())],
        ];
        measure(pairs, sending, |source| frames::udp(v4(source)))
    });
    if let Some(path) = chart {
        chart::draw(path, NAMES.into_iter().zip([nftables, hashlimit, textbook, limiter])).unwrap();
    }
    print_table(
        "Nanoseconds per packet over veth, above the same mechanism's plain drop",
        &[
            ("nftables meter", nftables, 0),
            ("iptables hashlimit", hashlimit, 0),
            ("Textbook", textbook, 0),
            ("Previous release", previous, 0),
            ("limiter", limiter, 0),
            ("nftables / limiter", ratio(nftables, limiter), 1),
            ("hashlimit / limiter", ratio(hashlimit, limiter), 1),
            ("Target", [3.0; 5], 1),
        ],
    );
}

/// For each pair of a mechanism and its plain drop, how much longer the mechanism takes.
pub fn measure<const N: usize>(
    mut pairs: [[Rig; 2]; N],
    sending: u32,
    frame: impl Fn(u32) -> Frame,
) -> [f64; N] {
    let _run_times = enable_stats(Stats::RunTime).unwrap();
    let mut random = Rng::with_seed(1);
    let mut batch = || -> Vec<Frame> { (0..BATCH).map(|_| frame(random.u32(..sending))).collect() };
    for _ in 0..(2 * sending.min(ROOM)).div_ceil(BATCH) {
        let frames = batch();
        pairs.iter().for_each(|[mechanism, _]| mechanism.wire.send_all(&frames));
    }
    let rounds: Vec<[f64; N]> = (0..ROUNDS)
        .map(|_| {
            let (settling, frames) = (batch(), batch());
            let time = |rig: &mut Rig| {
                // Reloads the caches that the other rigs have used.
                rig.wire.send_all(&settling);
                rig.time(&frames)
            };
            pairs.each_mut().map(|[mechanism, plain]| time(mechanism) - time(plain))
        })
        .collect();
    std::array::from_fn(|pair| median(rounds.iter().map(|round| round[pair]).collect()))
}
