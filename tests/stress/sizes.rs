//! Ten times the usual sizes, under caps on memory and time that grow only as the input does.

use std::{
    io::BufWriter,
    process::{Command, Stdio},
    time::Duration,
};

use limiter_tests::{
    baselines::Driver,
    frames::{udp, v4},
    server::{Server, binary, json, limiter, packets},
};
use pcap_file::pcap::{PcapPacket, PcapWriter};
use serde_json::Value;

use super::extent;

/// `limiter`, which is killed if its heap or its time on a CPU passes these.
fn capped(bytes: u32, seconds: u32, arguments: &str) -> Command {
    const TO_START: u32 = 64 << 20;
    let mut command = Command::new("prlimit");
    command.args([format!("--data={}", TO_START + bytes), format!("--cpu={}", 10 + seconds)]);
    command.arg(binary()).args(arguments.split(' '));
    command
}

fn printed(mut command: Command) -> Vec<u8> {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", output.status);
    output.stdout
}

#[test]
#[ignore = "needs root"]
fn a_huge_list_is_checked_applied_and_printed() {
    let server = Server::start();
    let entries = extent(100_000, 4_000_000);
    server.file("drop.txt", &(0..entries).map(|n| format!("{}\n", v4(2 * n))).collect::<String>());
    let policy = server.file("policy.toml", "deny_files = ['drop.txt']");
    let run = |arguments: &str| printed(capped(200 * entries, entries / 100_000, arguments));
    limiter("attach eth0 --rate 1000pps");
    run(&format!("check {policy}"));
    run(&format!("apply eth0 {policy}"));
    let last = 2 * (entries - 1);
    assert_eq!([last - 1, last].map(|source| server.passes(&udp(v4(source)), 1)), [1, 0]);
    let exported = run("status eth0 --config");
    assert!(exported.iter().filter(|byte| **byte == b'\n').count() > entries as usize);
}

#[test]
#[ignore = "needs root"]
fn a_huge_capture_of_new_sources_is_replayed_in_fixed_memory() {
    let count = extent(500_000, 50_000_000);
    // Half of it is for known sources, which every policy learns.
    let mut replay = capped(128 << 20, count / 200_000, "replay - --rate 100pps --json");
    let mut replay = replay.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut capture = PcapWriter::new(BufWriter::new(replay.stdin.take().unwrap())).unwrap();
    for n in 0..count {
        let time = Duration::from_micros(n.into());
        let frame = udp(v4(n));
        capture.write_packet(&PcapPacket::new(time, frame.len() as u32, &frame).unwrap()).unwrap();
    }
    drop(capture);
    let report: Value = serde_json::from_slice(&replay.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(packets(&report), (count.into(), 0));
}

#[test]
#[ignore = "needs root"]
fn a_huge_full_table_is_read_watched_and_resized() {
    let _server = Server::start();
    let slots = extent(1 << 16, 10 << 18);
    limiter(&format!("attach eth0 --rate 1/min --max-sources {slots}"));
    Driver::on_eth0(2 * slots).send(8 * slots);
    assert!(json("status eth0")["table"]["used"].as_u64().unwrap() > u64::from(slots) * 9 / 10);

    let run = |arguments: &str| printed(capped(128 * slots, slots / 100_000, arguments));
    run("watch eth0 --count 2 --interval 100ms");
    run(&format!("upgrade eth0 --max-sources {}", 2 * slots));
    let stats: Value = serde_json::from_slice(&run("stats eth0 --json")).unwrap();
    let (passed, dropped) = packets(&stats);
    assert_eq!(passed + dropped, 8 * u64::from(slots));
}
