//! Real TCP between the client and the server of a test.

use std::process::Command;

use serde_json::Value;

use crate::{
    daemon::{Daemon, wait_for},
    router::IP_BYTES_PER_BYTE,
    server::{Server, shell},
};

/// Left out of each result, as the flow is finding its rate and spending its first burst.
const STARTUP_SECONDS: usize = 2;

/// The steady rate at the receiver, in megabits of IP packets a second. `-R` makes it a download.
pub fn megabits(server: &Server, port: u16, options: &str) -> f64 {
    let mut listener =
        Daemon::start(Command::new("iperf3").args(["-s1", "--json", "-p", &port.to_string()]));
    wait_for(&format!(":{port} "), || shell("ss -Hltn"));
    let client = server
        .on_client(&format!("timeout 120 iperf3 -c 192.0.2.1 -p {port} -C cubic --json {options}"));
    listener.child.wait().unwrap();
    let report: Value =
        serde_json::from_str(&if options.contains("-R") { client } else { listener.log() })
            .unwrap();
    let [steady @ .., _] = &report["intervals"].as_array().unwrap()[STARTUP_SECONDS..] else {
        panic!("{report}")
    };
    let sum =
        |field| steady.iter().map(|interval| interval["sum"][field].as_f64().unwrap()).sum::<f64>();
    sum("bytes") * IP_BYTES_PER_BYTE * 8e-6 / sum("seconds")
}
