//! Who is served during a flood of twenty times the total, counted on the wire in real time.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Instant,
};

use limiter_tests::{
    baselines::Driver,
    floods::{Course, Flood, LIMITS, Workload},
    paced::Paced,
    pin_to_cpu,
    server::{ETH, Server, limiter, shell},
    wire::Wire,
};

use crate::{
    on_own_thread, percent, print_cells,
    subject::{Quota, ROOM},
};

const TOTAL_RATE: f64 = 10_000.0;

/// The rates and bursts of [`LIMITS`]. The meter comes first, so that what it drops costs the total nothing.
const NFTABLES_RULES: &str = "
    update @meters { ip saddr limit rate over 1000/second burst 1000 packets } drop
    limit rate over 10000/second burst 10000 packets drop";

/// In milliseconds.
const CALM: u64 = 5000;
const LENGTH: u64 = 3500;

const PULSES: Course = Course::Pulses(100, 400);

const FLOODS: [(&str, Flood, Course); 9] = [
    ("Forged", Flood::Forged, Course::Steady),
    ("Botnet", Flood::Botnet, Course::Steady),
    ("Reflection", Flood::Reflection, Course::Steady),
    ("Forged, in pulses", Flood::Forged, PULSES),
    ("Botnet, in pulses", Flood::Botnet, PULSES),
    ("Reflection, in pulses", Flood::Reflection, PULSES),
    ("In the clients' names", Flood::Impersonation(Some(45)), Course::Steady),
    ("Bots that were quiet", Flood::QuietBots, Course::Steady),
    ("Each address twice", Flood::Repeated(2), Course::Steady),
];

/// A sender that falls below this share of its rate is reported.
pub const LEAST_PACE: f64 = 0.98;

#[derive(Clone, Copy, PartialEq)]
enum Mechanism {
    Fair,
    FirstCome,
    Nftables,
}

impl Mechanism {
    fn name(self) -> &'static str {
        match self {
            Self::Fair => "limiter",
            Self::FirstCome => "limiter, first-come",
            Self::Nftables => "nftables",
        }
    }

    fn install(self, server: &Server) {
        match self {
            Self::Fair => limiter(&format!("attach {ETH} {LIMITS}")),
            Self::FirstCome => limiter(&format!("attach {ETH} {LIMITS} --share first-come")),
            Self::Nftables => {
                let hook = format!("type filter hook ingress device {ETH} priority 0;");
                let chain = format!("chain input {{ {hook}{NFTABLES_RULES}\n}}");
                let table = format!(
                    "table netdev bench {{\n{}{chain}\n}}\n",
                    Quota { rate: 1000, capacity: 1000 }.nft_set("meters", ROOM)
                );
                shell(&format!("nft -f '{}'", server.file("rules.nft", &table)))
            }
        };
    }
}

pub fn run() {
    let mut rows = Vec::new();
    let mut warnings = Vec::new();
    for (name, flood, course) in FLOODS {
        for mechanism in [Mechanism::Fair, Mechanism::FirstCome, Mechanism::Nftables] {
            // First-come cannot tell floods apart, so one of each course shows it.
            if mechanism == Mechanism::FirstCome && flood != Flood::Forged {
                continue;
            }
            // The others learn nothing from a calm, and start with their buckets full.
            let calm = if mechanism == Mechanism::Fair { CALM } else { 0 };
            let workload = Workload { course, calm, length: LENGTH, ..Workload::of(flood) };
            let (shares, warning) = on_own_thread(|| measure(mechanism, workload));
            let names = [name, mechanism.name()].map(String::from);
            warnings.extend(warning.map(|warning| format!("{}: {warning}", names.join("; "))));
            rows.push(names.into_iter().chain(shares.map(percent)).collect());
        }
    }
    print_cells(
        &format!("`{LIMITS}`, from one second into a flood of 200,000 packets a second"),
        &[
            "Flood",
            "Limited by",
            "Known clients' packets",
            "New clients served",
            "Passed, of the total rate",
        ],
        rows.into_iter(),
    );
    warnings.iter().for_each(|warning| println!("{warning}"));
    print_cells(
        &format!("`{LIMITS}`, under all the forged packets that one CPU can run the program on"),
        &["", "Million packets a second", "Known clients' packets", "New clients served"],
        [on_own_thread(at_full_speed)].into_iter(),
    );
}

/// The flood is made inside the kernel on one CPU, and the clients cross the veth from the other.
fn at_full_speed() -> Vec<String> {
    const BATCH: u32 = 100_000;
    let server = Server::start();
    Mechanism::Fair.install(&server);
    let workload = Workload { flood_per_second: 0, length: 8000, ..Workload::of(Flood::Forged) };
    let driver = Driver::on_eth0(1 << 31).sending(workload.forged_frame());
    let sender = server.sender();
    let receiver = Wire::ip_receiver(&server.namespace, ETH);
    let mut link = Paced::new(vec![receiver], |frames| sender.send_all(frames));
    let is_over = AtomicBool::new(false);
    let flood = || {
        pin_to_cpu(1);
        let started = Instant::now();
        let batches = (0..2000).take_while(|_| !is_over.load(Relaxed)).map(|_| driver.send(BATCH));
        batches.count() as f64 * f64::from(BATCH) / started.elapsed().as_secs_f64()
    };
    std::thread::scope(|scope| {
        let mut flooder = None;
        let outcome = workload.run(&mut |time, frames| {
            if time.as_millis() == workload.calm.into() {
                flooder = Some(scope.spawn(flood));
            }
            link.deliver(frames)
        });
        is_over.store(true, Relaxed);
        let millions = format!("{:.1}", flooder.unwrap().join().unwrap() / 1e6);
        vec![
            "limiter".into(),
            millions,
            percent(outcome.known_packets),
            percent(outcome.new_clients),
        ]
    })
}

/// The row's three shares, and any reason to doubt them.
fn measure(mechanism: Mechanism, workload: Workload) -> ([f64; 3], Option<String>) {
    let server = Server::start();
    mechanism.install(&server);
    // A plain receiver would see frames before netfilter's ingress hook does.
    let sender = server.sender();
    let receiver = Wire::ip_receiver(&server.namespace, ETH);
    let mut link = Paced::new(vec![receiver], |frames| sender.send_all(frames));
    let outcome = workload.run(&mut |_, frames| link.deliver(frames));

    let (arrived, seconds) = link.since(workload.calm + workload.counted_from);
    let pace = (workload.length - workload.counted_from) as f64 / 1000.0 / seconds;
    let doubts = [
        (pace < LEAST_PACE).then(|| format!("the sender kept {} of its pace", percent(pace))),
        (link.late > 0).then(|| format!("{} frames came too late to count", link.late)),
    ];
    let warning = doubts.into_iter().flatten().reduce(|first, next| format!("{first}, and {next}"));
    ([outcome.known_packets, outcome.new_clients, arrived as f64 / seconds / TOTAL_RATE], warning)
}
