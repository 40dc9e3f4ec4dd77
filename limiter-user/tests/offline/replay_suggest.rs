//! From a capture to a first policy.

use crate::{
    captures::{Seen, at, pcap, report, tcp, tcp_between, udp, udp_between},
    check::run,
    limiter_reading,
};

const HOST: &str = "192.0.2.1";
const MIRROR: &str = "198.51.100.80";

fn steady(per_second: u64, packet: Vec<u8>) -> impl Iterator<Item = Seen> {
    (0..3 * per_second).map(move |number| at(number * 1_000_000 / per_second, &packet))
}

/// The busiest client sends 150 pps, while the host downloads at 8,000.
fn a_server_that_downloads(more: impl Iterator<Item = Seen>) -> Vec<u8> {
    let mut seen: Vec<_> = more.collect();
    seen.extend(steady(150, udp("10.0.0.1", 53, 40)));
    seen.extend(steady(20, udp("2001:db8:7::7", 53, 40)));
    seen.extend(steady(90, tcp("10.0.0.2", 500)));
    seen.extend((1..100).map(|port| at(port * 9000, &udp("10.0.0.3", 2000 + port as u16, 0))));
    seen.extend(steady(8000, tcp_between([MIRROR, HOST], [443, 51_000], 1400)));
    seen.sort_by_key(|seen| seen.microseconds);
    pcap(&seen)
}

#[test]
fn the_hosts_own_download_sets_no_number_and_a_note_says_so() {
    let acks = steady(4000, tcp_between([HOST, MIRROR], [51_000, 443], 0));
    for capture in [a_server_that_downloads(std::iter::empty()), a_server_that_downloads(acks)] {
        let outcome = limiter_reading("replay - --suggest --json", &capture);
        assert!(outcome.errors.contains("this host's own downloads"), "{}", outcome.errors);
        let first = &outcome.json_lines()[0]["suggestions"][0];
        assert_eq!(first["rate"], "200pps");
        assert_eq!(report(&capture, first["flags"].as_str().unwrap())["dropped"]["packets"], 0);
    }
}

#[test]
fn a_suggested_policy_is_clean_has_a_rule_for_each_service_and_loses_nothing() {
    let capture = a_server_that_downloads(std::iter::empty());
    let policy = limiter_reading("replay - --suggest --toml --allow 10.9.0.0/16", &capture).out;
    let checked = run("check --json", &policy, "").json_lines().remove(0);
    assert_eq!(checked["warnings"], serde_json::json!([]), "{policy}");
    let rules = checked["rules"].as_array().unwrap().iter();
    let rules: Vec<_> = rules.map(|rule| [&rule["name"], &rule["limits"][0]["rate"]]).collect();
    assert_eq!(rules, [["udp-53", "400pps"], ["tcp-443", "200pps"], ["everything-else", "1kpps"]]);
    assert_eq!([&checked["limits"][0]["per"], &checked["allow"][0]], ["all", "10.9.0.0/16"]);
    assert!(
        policy.contains("it loses nothing")
            && policy.contains("busiest of 2 sources fitted 200pps")
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), &policy).unwrap();
    let replayed = report(&capture, &format!("--config {}", file.path().display()));
    assert_eq!(
        [&replayed["dropped"]["packets"], &replayed["reasons"]["reply"]["packets"]],
        [0, 23_990]
    );
}

#[test]
fn connections_that_begin_with_a_syn_ack_and_ports_that_are_only_scanned_get_no_rule() {
    let with_flags = |flags: u8, mut segment: Vec<u8>| {
        segment[33] = flags;
        segment
    };
    let short_downloads = (0..3000).flat_map(|number| {
        let data = tcp_between([MIRROR, HOST], [50_001, 20_000 + number as u16], 1400);
        let syn_ack = with_flags(0x12, data.clone());
        [syn_ack, data.clone(), data.clone(), data].map(|segment| at(number * 1000, &segment))
    });
    let scan = [(23, 0x02), (445, 0x14)].into_iter().flat_map(|(port, flags)| {
        steady(2, with_flags(flags, tcp_between(["10.0.0.9", HOST], [4000, port], 0)))
    });
    let capture = a_server_that_downloads(short_downloads.chain(scan));
    let policy = limiter_reading("replay - --suggest --toml", &capture).out;
    assert!(
        policy.matches("[[rule]]").count() == 3 && policy.ends_with("\"1kpps\" }]\n"),
        "{policy}"
    );
}

#[test]
fn neither_a_reflected_flood_nor_a_client_that_the_host_answers_is_a_download() {
    let reflected = steady(100, udp_between([MIRROR, HOST], [123, 51_000], 400));
    let clients = ["10.0.0.1", "10.0.0.2"].into_iter().flat_map(|client| {
        let requests = steady(100, tcp_between([client, HOST], [40_000, 443], 0));
        requests.chain(steady(100, tcp_between([HOST, client], [443, 40_000], 1000)))
    });
    let mut seen: Vec<_> = reflected.chain(clients).collect();
    seen.sort_by_key(|seen| seen.microseconds);
    assert_eq!(report(&pcap(&seen), "--rate 10pps --allow-replies")["download_packets"], 0);
}
