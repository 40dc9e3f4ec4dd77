//! nginx and curl under a flood of forged SYNs.

use std::{net::Ipv4Addr, process::Command, time::Duration};

use limiter_tests::{
    daemon::{Daemon, wait_for},
    frames,
    server::{ETH, json, packets, shell},
};

use super::site::{SERVER, Site, known_client, new_client};
use crate::{on_own_thread, print_cells};

const EXAMPLE: &str = include_str!("../../../examples/web.toml");
const EXAMPLE_TOTAL: &str = r#"rate = "200000/s""#;

const FLOOD_PER_SECOND: usize = 75_000;
const KNOWN_CLIENTS: u32 = 30;

/// Of the known clients together, and as many again from one new client each.
const CONNECTIONS: u32 = 120;
const GAP: Duration = Duration::from_millis(33);

pub fn run() {
    assert!(EXAMPLE.contains(EXAMPLE_TOTAL), "the example's total has changed");
    let low =
        |share| EXAMPLE.replace(EXAMPLE_TOTAL, &format!("rate = '15000/s'\nshare = '{share}'"));
    let subjects = [
        ("No limiter", None),
        ("web.toml", Some(EXAMPLE.into())),
        ("With a total of 15000/s, first-come", Some(low("first-come"))),
        ("With a total of 15000/s, fair", Some(low("fair"))),
    ];
    let mut warnings = Vec::new();
    let rows = subjects.into_iter().map(|(name, policy)| {
        let (counts, warning) = on_own_thread(|| measure(policy.as_deref()));
        warnings.extend(warning.map(|warning| format!("{name}: {warning}")));
        [name.into()].into_iter().chain(counts.map(|count| count.to_string())).collect()
    });
    print_cells(
        &format!(
            "nginx and curl under {FLOOD_PER_SECOND} forged SYNs a second: connections of {CONNECTIONS} \
             that fail or take over a second"
        ),
        &[
            "",
            "Known clients",
            "New clients",
            "SYN cookies sent",
            "Dropped by limiter",
            "Lost on the way",
        ],
        rows,
    );
    warnings.iter().for_each(|warning| println!("{warning}"));
}

fn measure(policy: Option<&str>) -> ([usize; 5], Option<String>) {
    let site = Site::start();
    let _nginx = nginx(&site);
    if let Some(policy) = policy {
        site.attach(&format!("--config {}", site.server.file("web.toml", policy)));
    }
    let slow = |count, client: fn(u32) -> Ipv4Addr| {
        let reports = site.clients(GAP, (0..count).map(|connection| curl(client(connection))));
        reports.iter().filter(|report| *report != "200").count()
    };
    let returning = |connection| known_client(connection % KNOWN_CLIENTS);
    // Each comes twice, a second apart.
    assert_eq!(slow(2 * KNOWN_CLIENTS, returning), 0, "nginx is slow even without a flood");
    let ([known, new], warning) = site.flooded(
        FLOOD_PER_SECOND,
        |source| frames::tcp(source, 80, true, false),
        || slow(CONNECTIONS, returning),
        || slow(CONNECTIONS, new_client),
    );
    let dropped = policy.map_or(0, |_| packets(&json(&format!("stats {ETH}"))).1);
    ([known, new, cookies_sent(), dropped as usize, lost_on_the_way(&site)], warning)
}

/// With an XDP program, veth takes frames through a ring of 256, which a stalled CPU lets overflow.
fn lost_on_the_way(site: &Site) -> usize {
    let link = site.server.on_client(&format!("ip -json -statistics link show {ETH}"));
    let link: serde_json::Value = serde_json::from_str(&link).unwrap();
    link[0]["stats64"]["tx"]["dropped"].as_u64().unwrap() as usize
}

/// Prints the answer's status, which is 000 if there was none within a second.
fn curl(client: Ipv4Addr) -> String {
    format!(
        "curl --disable --silent --noproxy * --max-time 1 --interface {client} \
         --write-out %{{http_code}} http://{SERVER}/"
    )
}

fn cookies_sent() -> usize {
    let counter = shell("nstat --ignore --noupdate --zeros TcpExtSyncookiesSent");
    counter.lines().last().unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn nginx(site: &Site) -> Daemon {
    let pid = site.server.file("nginx.pid", "");
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {pid}.{kind};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid {pid}; events {{}}
        http {{ access_log off; {temporary} server {{ listen {SERVER}:80; return 200 ''; }} }}"
    );
    let config = site.server.file("nginx.conf", &config);
    let daemon = Daemon::start(Command::new("nginx").args(["-e", "stderr", "-c", &config]));
    wait_for(":80", || shell("ss --listening --tcp --numeric") + &daemon.log());
    daemon
}
