//! Who is served during a flood of twenty times the total, counted on the wire in real time.

use limiter_tests::{
    floods::{Course, Flood, LIMITS, Workload},
    paced::Paced,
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

/// In milliseconds. The slowest client sends once a second, and has to be seen twice.
const CALM: u64 = 2200;
const LENGTH: u64 = 3500;

const PULSES: Course = Course::Pulses(100, 400);

const FLOODS: [(&str, Flood, Course); 8] = [
    ("Forged", Flood::Forged, Course::Steady),
    ("Botnet", Flood::Botnet, Course::Steady),
    ("Reflection", Flood::Reflection, Course::Steady),
    ("Forged, in pulses", Flood::Forged, PULSES),
    ("Botnet, in pulses", Flood::Botnet, PULSES),
    ("Reflection, in pulses", Flood::Reflection, PULSES),
    ("In the clients' names", Flood::Impersonation(Some(45)), Course::Steady),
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
    let (mut rows, mut warnings) = (Vec::new(), Vec::new());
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
}

/// The row's three shares, and any reason to doubt them.
fn measure(mechanism: Mechanism, workload: Workload) -> ([f64; 3], Option<String>) {
    let server = Server::start();
    mechanism.install(&server);
    // A plain receiver would see frames before netfilter's ingress hook does.
    let (sender, receiver) = (server.sender(), Wire::ip_receiver(&server.namespace, ETH));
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
