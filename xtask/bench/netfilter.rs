//! The cost per packet on real traffic over veth, where netfilter can be measured too.

use std::time::{Duration, Instant};

use aya::{
    programs::XdpMode,
    sys::{Stats, enable_stats},
};
use fastrand::Rng;
use limiter_tests::{
    frames::{self, Frame, v4},
    server::{ETH, quiet_namespace, shell},
    wire::Wire,
};
use limiter_user::lab::Namespace;

use crate::{
    median, print_table, ratio, rows,
    subject::{ROOM, Subject},
};

const ROUNDS: usize = 25;
const BATCH: u32 = 10_000;

pub fn run() {
    let meter = "update @meters { ip saddr limit rate over 1000/second burst 100 packets } drop";
    let hashlimit = format!(
        "iptables-legacy -t raw -A PREROUTING -m hashlimit --hashlimit-name bench --hashlimit-mode srcip \
         --hashlimit-above 1000/sec --hashlimit-burst 100 --hashlimit-htable-size {ROOM} \
         --hashlimit-htable-max {ROOM} --hashlimit-htable-expire 600000 -j DROP"
    );
    let iptables_drop = "iptables-legacy -t raw -A PREROUTING -j DROP";
    let [nftables, hashlimit, textbook, limiter] = rows(|sending| {
        let pairs = [
            [Rig::nftables(&meter_set("meters"), meter), Rig::nftables("", "")],
            [Rig::new(&format!("{hashlimit} && {iptables_drop}")), Rig::new(iptables_drop)],
            [Rig::xdp(Subject::textbook()), Rig::xdp(Subject::only_drop())],
            [Rig::xdp(Subject::limiter()), Rig::xdp(Subject::only_drop())],
        ];
        measure(pairs, sending, |source| frames::udp(v4(source)))
    });
    print_table(
        "Nanoseconds per packet over veth, above the same mechanism's plain drop",
        &[
            ("nftables meter", nftables, 0),
            ("iptables hashlimit", hashlimit, 0),
            ("Textbook", textbook, 0),
            ("limiter", limiter, 0),
            ("nftables / limiter", ratio(nftables, limiter), 1),
            ("hashlimit / limiter", ratio(hashlimit, limiter), 1),
        ],
    );
}

pub fn meter_set(name: &str) -> String {
    format!("set {name} {{ type ipv4_addr; size {ROOM}; flags dynamic,timeout; timeout 10m; }}\n")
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

/// A veth pair with one mechanism at its far end. Whatever that admits is dropped next.
pub struct Rig {
    wire: Wire,
    subject: Option<Subject>,
    server: Namespace,
    _client: Namespace,
}

impl Rig {
    fn new(setup: &str) -> Self {
        let (server, client) = (quiet_namespace(), quiet_namespace());
        server.connect(&client, ETH).unwrap();
        server.run(|| Ok(shell(setup))).unwrap();
        Self { wire: Wire::sender(&client, ETH), subject: None, server, _client: client }
    }

    pub fn nftables(sets: &str, rules: &str) -> Self {
        let chain = format!(
            "chain input {{ type filter hook prerouting priority raw; policy drop;\n{rules}\n}}"
        );
        let file = xshell::Shell::new().unwrap().create_temp_dir().unwrap();
        let path = file.path().join("rules.nft");
        std::fs::write(&path, format!("table ip bench {{\n{sets}{chain}\n}}\n")).unwrap();
        Self::new(&format!("nft -f '{}'", path.display()))
    }

    pub fn xdp(mut subject: Subject) -> Self {
        let rig = Self::nftables("", "");
        rig.server.run(|| Ok(subject.xdp().attach(ETH, XdpMode::Driver)?)).unwrap();
        Self { subject: Some(subject), ..rig }
    }

    /// Nanoseconds per packet: the kernel's own account for an XDP program, or else the sender's.
    fn time(&mut self, frames: &[Frame]) -> f64 {
        let (started, ran) = (Instant::now(), self.run_time());
        self.wire.send_all(frames);
        let elapsed = started.elapsed();
        let taken =
            Option::zip(self.run_time(), ran).map_or(elapsed, |(after, before)| after - before);
        taken.as_nanos() as f64 / frames.len() as f64
    }

    fn run_time(&mut self) -> Option<Duration> {
        Some(self.subject.as_mut()?.xdp().info().unwrap().run_time())
    }
}
