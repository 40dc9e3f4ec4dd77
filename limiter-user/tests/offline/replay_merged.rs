use pcap_file::DataLink;
use serde_json::json;

use crate::captures::{
    CLIENTS, Seen, WIDE, at, packets, pcap, pcap_of, replay, report, syn, tcp, udp,
};

/// The payload of a full segment under an MTU.
fn full(client: &str, mtu: usize) -> usize {
    mtu - tcp(client, 0).len()
}

/// A millisecond apart.
fn spaced(sent: impl IntoIterator<Item = Vec<u8>>) -> Vec<Seen> {
    sent.into_iter().zip(0..).map(|(packet, n)| at(n * 1000, &packet)).collect()
}

fn count(sent: impl IntoIterator<Item = Vec<u8>>, flags: &str) -> u64 {
    packets(&report(&pcap(&spaced(sent)), &format!("{WIDE}{flags}")))[0]
}

/// 4,400 pps for five seconds, in frames of so many segments.
fn download(client: &str, segments: usize) -> Vec<Seen> {
    let frame = tcp(client, segments * full(client, 1500));
    (0..22_000).step_by(segments).map(|n| at(n / 44 * 10_000, &frame)).collect()
}

#[test]
fn a_suggestion_is_for_the_packets_on_the_wire_and_says_so() {
    for client in CLIENTS {
        let outcome = replay(&pcap(&download(client, 44)), "--suggest");
        let found = &outcome.json_lines()[0];
        assert_eq!(found["busiest_second"], json!({ "packets": 4400, "bytes": 4400 * 1500 }));
        assert_eq!(found["suggestions"][0]["flags"], "--rate 5kpps --capacity 44");
        assert!(outcome.errors.contains("500 frames") && outcome.errors.contains("22,000 packets"));
    }
}

#[test]
fn merged_frames_are_judged_as_their_packets_would_be_at_any_snap_length() {
    for client in CLIENTS {
        for limit in ["--rate 1000pps --capacity 30", "--rate 10mbit"] {
            let wire = report(&pcap(&download(client, 1)), limit);
            for snap_length in [54, 64, 128, 70_000] {
                let capture = pcap_of(DataLink::ETHERNET, snap_length, &download(client, 44));
                let merged = report(&capture, limit);
                assert!(packets(&merged)[1] > 0);
                assert_eq!(merged["sources"], wire["sources"], "{client} {snap_length}");
                assert_eq!(merged["reasons"], wire["reasons"]);
            }
        }
    }
}

#[test]
fn a_handshake_gives_the_segment_size() {
    for client in CLIENTS {
        for mss in [536, 1300, 8940] {
            let size = usize::from(mss) - 12;
            let sent = [syn(client, mss), tcp(client, 6 * size + 9), tcp(client, 2 * size)];
            let report = report(&pcap(&spaced(sent)), WIDE);
            assert_eq!(packets(&report), [1 + 7 + 2, 0], "{client} {mss}");
            assert_eq!(report["merged_frames"], 2);
        }
    }
}

#[test]
fn a_peer_with_jumbo_frames_does_not_hide_that_the_path_has_none() {
    let frames = [40 * 1448, 30 * 1448, 5000].map(|payload| tcp(CLIENTS[0], payload));
    assert_eq!(count([syn(CLIENTS[0], 8960)].into_iter().chain(frames), ""), 1 + 40 + 30 + 4);
}

#[test]
fn an_unmerged_neighbour_gives_the_segment_size() {
    for client in CLIENTS {
        assert_eq!(count([1228, 50 * 1228].map(|payload| tcp(client, payload)), ""), 51);
        assert_eq!(count([1200, 3 * 1200].map(|payload| udp(client, 443, payload)), ""), 4);
    }
}

#[test]
fn the_merged_frames_of_one_flow_show_that_the_link_has_no_jumbo_frames() {
    assert_eq!(count([tcp(CLIENTS[0], 40 * 1448), tcp(CLIENTS[1], 4001)], ""), 40 + 3);
}

#[test]
fn a_peer_that_sends_more_than_it_announced_is_not_cut_up() {
    assert_eq!(count([syn(CLIENTS[0], 1300), tcp(CLIENTS[0], 1448)], ""), 2);
    assert_eq!(count([syn(CLIENTS[0], 13), tcp(CLIENTS[0], 10 * 1448)], ""), 11);
}

#[test]
fn jumbo_frames_stay_whole() {
    for client in CLIENTS {
        let sizes = [4000, full(client, 9000), full(client, 9000), 2 * full(client, 1500), 7001];
        let frames = sizes.map(|payload| tcp(client, payload));
        assert_eq!(count(frames.clone(), ""), 5);
        assert_eq!(count([syn(client, 8960), frames[3].clone(), frames[3].clone()], ""), 3);
        assert_eq!(count([1024, 8192, 8192, 4096].map(|size| udp(client, 2049, size)), ""), 4);
    }
}

#[test]
fn merged_jumbo_frames_are_cut_into_jumbo_frames() {
    for client in CLIENTS {
        let size = full(client, 9000);
        assert_eq!(count([7 * size, 7 * size, 20_000].map(|size| tcp(client, size)), ""), 17);
    }
}

#[test]
fn what_is_assumed_for_want_of_evidence_is_said_and_can_be_overruled() {
    let [large, middling] = [60_001, 4001].map(|payload| [tcp(CLIENTS[0], payload)]);
    let outcome = replay(&pcap(&spaced(large.clone())), WIDE);
    assert_eq!(packets(&outcome.json_lines()[0]), [42, 0]);
    assert!(outcome.errors.contains("assuming an MTU of 1500"), "{}", outcome.errors);
    assert_eq!(count(large, " --mtu 9000"), 7);

    let outcome = replay(&pcap(&spaced(middling.clone())), WIDE);
    assert_eq!(packets(&outcome.json_lines()[0]), [1, 0]);
    assert!(outcome.errors.contains("--mtu 1500"), "{}", outcome.errors);
    assert_eq!(count(middling, " --mtu 1500"), 3);
    replay(&[], "--suggest --mtu 20").assert_refused(2, "--mtu");
}

#[test]
fn a_frame_whose_ip_length_is_zero_is_as_long_as_its_record_says() {
    for client in CLIENTS {
        let mut frame = tcp(client, 120 * full(client, 1500));
        let expected = json!({ "packets": 120, "bytes": 120 * 1500 });
        assert_eq!(report(&pcap(&[at(0, &frame)]), WIDE)["passed"], expected);
        if client.contains(':') {
            // Some kernels put the length in an option, which is never on the wire.
            let length = (frame.len() as u32 - 32).to_be_bytes();
            frame.splice(40..40, [[6, 0, 0xc2, 4], length].concat());
            frame[6] = 0;
            assert_eq!(report(&pcap(&[at(0, &frame)]), WIDE)["passed"], expected);
        }
    }
}

#[test]
fn each_packet_of_a_merged_frame_has_the_headers_of_its_tunnel() {
    let inner = tcp(CLIENTS[0], 40 * (1500 - 24 - 52));
    let mut frame = [&udp("10.9.9.9", 0, 0)[..20], &[0, 0, 8, 0], &inner].concat();
    frame[9] = 47;
    frame[2..4].copy_from_slice(&(inner.len() as u16 + 24).to_be_bytes());
    let tagged = Seen { is_tagged: true, ..at(0, &frame) };
    assert_eq!(report(&pcap(&[tagged]), WIDE)["passed"], json!({ "packets": 40, "bytes": 60_000 }));
}

#[test]
fn a_large_frame_with_any_bytes_for_headers_is_counted() {
    let mut random = fastrand::Rng::with_seed(3);
    let sent = (0..4000).map(|n| {
        let mut frame = match n % 3 {
            0 => syn(CLIENTS[n % 2], random.u16(..)),
            _ => tcp(CLIENTS[n % 2], random.usize(..12_000)),
        };
        for _ in 0..3 {
            let telling = [0, 4, 6, 17, 41, 43, 47, 60, 255, random.u8(..)];
            frame[random.usize(1..44)] = random.choice(telling).unwrap();
        }
        frame
    });
    let seen = spaced(sent);
    for snap_length in [20, 40, 60, 200] {
        let report = report(&pcap_of(DataLink::ETHERNET, snap_length, &seen), WIDE);
        assert!((4000..60_000).contains(&packets(&report).iter().sum::<u64>()), "{report}");
    }
}
