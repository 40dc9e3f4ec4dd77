//! nsd and dnsperf under a flood of forged queries.

use std::{
    net::{IpAddr, Ipv4Addr},
    process::Command,
    time::Duration,
};

use limiter_tests::{
    daemon::Daemon,
    floods::LIMITS,
    frames::{self, Frame},
};
use rustix::process::{Pid, Signal, kill_process};

use super::site::{SERVER, Site, known_client, new_client};
use crate::{on_own_thread, percent, print_cells};

const FLOOD_PER_SECOND: usize = 200_000;
const KNOWN_CLIENTS: u32 = 20;
const NEW_CLIENTS: u32 = 50;

const ZONE: &str = "$ORIGIN example.
@ 60 SOA www admin 1 60 60 60 60
@ 60 NS www
www 60 A 192.0.2.1
";

/// The clients' question, as dnsperf reads it and as it is on the wire.
const QUESTION: &str = "www.example A\n";
const QUERY: &[u8] = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x03www\x07example\0\0\x01\0\x01";

pub fn run() {
    let subjects = [
        ("No limiter", None),
        ("First-come", Some(format!("{LIMITS} --share first-come"))),
        ("Fair", Some(LIMITS.into())),
    ];
    let mut warnings = Vec::new();
    let rows = subjects.into_iter().map(|(name, flags)| {
        let (shares, warning) = on_own_thread(|| measure(flags.as_deref()));
        warnings.extend(warning.map(|warning| format!("{name}: {warning}")));
        [name.into()].into_iter().chain(shares.map(percent)).collect()
    });
    print_cells(
        &format!(
            "nsd and dnsperf under {FLOOD_PER_SECOND} forged queries a second, with `{LIMITS}`"
        ),
        &["", "Known clients' queries answered", "New clients answered in three tries"],
        rows,
    );
    warnings.iter().for_each(|warning| println!("{warning}"));
}

fn measure(flags: Option<&str>) -> ([f64; 2], Option<String>) {
    let site = Site::start();
    let _nsd = Nsd::start(&site);
    flags.inspect(|flags| site.attach(flags));
    let questions = site.server.file("questions", QUESTION);
    let dnsperf = |client: Ipv4Addr, per_second: u32, count: u32| {
        format!("dnsperf -s {SERVER} -a {client} -d {questions} -t 1 -Q {per_second} -n {count}")
    };
    let known = |count| {
        let lines = (0..KNOWN_CLIENTS).map(|client| dnsperf(known_client(client), 20, count));
        let reports = site.clients(Duration::from_millis(7), lines);
        f64::from(reports.iter().map(|report| answers(report)).sum::<u32>())
            / f64::from(KNOWN_CLIENTS * count)
    };
    // dnsperf never asks again, so three queries stand for a resolver's three tries.
    let new = || {
        let lines = (0..NEW_CLIENTS).map(|client| dnsperf(new_client(client), 2, 3));
        let reports = site.clients(Duration::from_millis(40), lines);
        reports.iter().filter(|report| answers(report) > 0).count() as f64 / f64::from(NEW_CLIENTS)
    };
    assert!(known(40) > 0.99, "nsd does not answer even without a flood");
    site.flooded(FLOOD_PER_SECOND, forged_query, || known(60), new)
}

fn answers(report: &str) -> u32 {
    let count = report
        .split_once("Queries completed:")
        .and_then(|(_, rest)| rest.split_whitespace().next());
    count.unwrap_or_else(|| panic!("dnsperf failed: {report}")).parse().unwrap()
}

fn forged_query(source: IpAddr) -> Frame {
    let mut frame = Frame::new();
    frames::from(source).udp(40_000, 53).write(&mut frame, QUERY).unwrap();
    frame
}

struct Nsd(Daemon);

impl Nsd {
    fn start(site: &Site) -> Self {
        let zone = site.server.file("zone", ZONE);
        // Its own rate limiting is off, so that every loss is the flood's or limiter's.
        let config = format!(
            r#"server:
                ip-address: {SERVER}
                server-count: 1
                rrl-ratelimit: 0
                username: ""
                database: ""
                pidfile: ""
                zonesdir: "{directory}"
                xfrdir: "{directory}"
                xfrdfile: "{zone}.state"
                zonelistfile: "{zone}.list"
            remote-control:
                control-enable: no
            zone:
                name: example
                zonefile: "{zone}"
            "#,
            directory = zone.rsplit_once('/').unwrap().0,
        );
        let config = site.server.file("nsd.conf", &config);
        let daemon = Daemon::start(Command::new("nsd").args(["-d", "-c", &config]));
        daemon.wait_for("nsd started");
        Self(daemon)
    }
}

impl Drop for Nsd {
    /// Asks first, so that it takes the processes that it forked with it.
    fn drop(&mut self) {
        if kill_process(Pid::from_child(&self.0.child), Signal::TERM).is_ok() {
            let _ = self.0.child.wait();
        }
    }
}
