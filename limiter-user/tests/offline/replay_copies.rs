use pcap_file::DataLink;

use crate::captures::{
    CLIENTS, Seen, WIDE, at, packets, pcap_of, pcapng, replay, report, tcp, udp,
};

/// Those that name devices.
fn formats(seen: &[Seen]) -> [Vec<u8>; 2] {
    [pcap_of(DataLink::LINUX_SLL2, 96, seen), pcapng(seen)]
}

fn cooked_v1(seen: &[Seen]) -> Vec<u8> {
    pcap_of(DataLink::LINUX_SLL, 96, seen)
}

fn count(capture: &[u8]) -> u64 {
    packets(&report(capture, WIDE))[0]
}

/// Identical packets, so many nanoseconds apart.
fn flood(client: &str, count: u64, gap: u64) -> impl Iterator<Item = Seen> {
    let packet = udp(client, 53, 100);
    (0..count).map(move |n| at(n * gap / 1000, &packet))
}

fn on_devices(seen: impl Iterator<Item = Seen>, devices: u8) -> Vec<Seen> {
    seen.flat_map(|seen| (0..devices).map(move |device| seen.clone().on(device))).collect()
}

#[test]
fn a_packet_on_a_bridge_and_its_port_counts_once_with_a_note() {
    for client in CLIENTS {
        for capture in formats(&on_devices(flood(client, 1000, 20_000), 2)) {
            let outcome = replay(&capture, "--rate 1/min --capacity 600");
            let report = &outcome.json_lines()[0];
            assert_eq!((packets(report), &report["copies"]), ([600, 400], &1000.into()));
            assert!(outcome.errors.contains("another device"), "{}", outcome.errors);
            assert_eq!(self::report(&capture, "--suggest")["busiest_second"]["packets"], 1000);
        }
    }
}

#[test]
fn a_packet_counts_once_though_only_some_devices_saw_its_tag() {
    let mut seen = on_devices(flood(CLIENTS[0], 500, 20_000), 3);
    seen.iter_mut().for_each(|seen| seen.is_tagged = seen.device < 2);
    assert_eq!(formats(&seen).map(|capture| count(&capture)), [500; 2]);
}

#[test]
fn a_flood_over_both_links_of_a_bond_counts_in_full_and_once() {
    let pairs = flood(CLIENTS[0], 1000, 5000).zip([1, 2].into_iter().cycle());
    let seen: Vec<_> = pairs.flat_map(|(seen, link)| [seen.clone().on(link), seen]).collect();
    assert_eq!(formats(&seen).map(|capture| count(&capture)), [1000; 2]);
}

#[test]
fn a_forwarded_packet_counts_once() {
    let forwarded = |seen: Seen| {
        let mut out = Seen { is_outgoing: true, ..seen.clone().on(1) };
        out.microseconds = seen.microseconds + 30;
        out.packet[8] = 63;
        out.packet[10] = 0;
        [seen, out]
    };
    let seen: Vec<_> = flood(CLIENTS[0], 500, 100_000).flat_map(forwarded).collect();
    assert_eq!(count(&cooked_v1(&seen)), 500);
    assert_eq!(formats(&seen).map(|capture| count(&capture)), [500; 2]);
}

#[test]
fn a_flood_of_identical_packets_on_one_device_counts_in_full_at_any_speed() {
    for gap in [0, 100, 250, 500, 700, 1000, 20_000] {
        let mut seen: Vec<_> = flood(CLIENTS[0], 3000, gap).collect();
        seen.push(at(100_000, &udp(CLIENTS[1], 53, 0)).on(1));
        assert_eq!(formats(&seen).map(|capture| count(&capture)), [3001; 2], "{gap}");
    }
}

#[test]
fn repeats_that_cooked_v1_cannot_explain_get_a_warning() {
    let bridged = on_devices(flood(CLIENTS[0], 100, 10_000_000), 2);
    let outcome = replay(&cooked_v1(&bridged), WIDE);
    assert_eq!(packets(&outcome.json_lines()[0]), [200, 0]);
    assert!(outcome.errors.contains("100 packets") && outcome.errors.contains("LINUX_SLL2"));
    let alone: Vec<_> = flood(CLIENTS[0], 100, 10_000_000).collect();
    assert_eq!(replay(&cooked_v1(&alone), WIDE).errors, "");
}

#[test]
fn the_same_bytes_on_another_device_much_later_are_another_packet() {
    let packet = udp(CLIENTS[0], 53, 9);
    let seen = [at(0, &packet), at(200_000, &packet).on(1)];
    assert_eq!(formats(&seen).map(|capture| count(&capture)), [2; 2]);
}

#[test]
fn interfaces_that_were_written_in_turns_are_put_back_in_order() {
    let mut seen = on_devices(flood(CLIENTS[0], 100_000, 50_000), 2);
    seen.sort_by_key(|seen| (seen.microseconds / 250_000, seen.device));
    let outcome = replay(&pcapng(&seen), "--rate 20kpps --capacity 2");
    assert_eq!(packets(&outcome.json_lines()[0]), [100_000, 0]);
    assert!(!outcome.errors.contains("backwards"), "{}", outcome.errors);
}

#[test]
fn more_packets_at_once_than_are_remembered_still_count_once_each() {
    let packet = |n: u32| udp(&std::net::Ipv4Addr::from(0x0a00_0000 + n).to_string(), 53, 0);
    let seen = on_devices((0..70_000).map(|n| at(0, &packet(n))), 3);
    assert_eq!(count(&pcap_of(DataLink::LINUX_SLL2, 64, &seen)), 70_000);
}

#[test]
fn a_merged_frame_on_two_devices_counts_as_its_packets_once() {
    let seen = on_devices([at(0, &tcp(CLIENTS[0], 40 * 1448))].into_iter(), 2);
    assert_eq!(formats(&seen).map(|capture| count(&capture)), [40; 2]);
}
