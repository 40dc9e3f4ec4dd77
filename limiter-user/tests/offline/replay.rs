use std::time::Duration;

use etherparse::PacketBuilder;
use fastrand::Rng;
use pcap_file::{
    DataLink,
    pcap::{PcapHeader, PcapPacket, PcapWriter},
    pcapng::{
        PcapNgWriter,
        blocks::{
            enhanced_packet::EnhancedPacketBlock, interface_description::InterfaceDescriptionBlock,
        },
    },
};
use serde_json::json;

use crate::captures::{packets, replay, report};

/// Milliseconds, the last two bytes of the source, and the size of the IP packet.
type Sent = (u64, u16, usize);

const SNAP_LENGTH: usize = 64;

const LINKS: [(DataLink, &[u8]); 5] = [
    (DataLink::ETHERNET, &[2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 8, 0]),
    (DataLink::RAW, &[]),
    (DataLink::NULL, &[2, 0, 0, 0]),
    (DataLink::LINUX_SLL, &[0, 0, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0, 8, 0]),
    (DataLink::LINUX_SLL2, &[8, 0, 0, 0, 0, 0, 0, 2, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0]),
];

fn record(header: &[u8], (milliseconds, source, size): Sent) -> (Duration, u32, Vec<u8>) {
    let [high, low] = source.to_be_bytes();
    let mut frame = header.to_vec();
    let datagram = PacketBuilder::ipv4([10, 0, high, low], [192, 0, 2, 1], 64).udp(4000, 53);
    datagram.write(&mut frame, &vec![0; size - 28]).unwrap();
    let time = Duration::from_secs(1_700_000_000) + Duration::from_millis(milliseconds);
    (time, frame.len() as u32, frame[..frame.len().min(SNAP_LENGTH)].to_vec())
}

fn pcap((datalink, header): (DataLink, &[u8]), sent: &[Sent]) -> Vec<u8> {
    let mut writer =
        PcapWriter::with_header(Vec::new(), PcapHeader { datalink, ..PcapHeader::default() })
            .unwrap();
    for (time, length, data) in sent.iter().map(|sent| record(header, *sent)) {
        writer.write_packet(&PcapPacket::new(time, length, data).unwrap()).unwrap();
    }
    writer.into_inner()
}

/// Each packet is on an interface of another link type. Their IP ids differ, or they would be one.
fn pcapng(sent: &[Sent]) -> Vec<u8> {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    for (link, _) in LINKS {
        writer.write_pcapng_block(InterfaceDescriptionBlock::new(link, 0)).unwrap();
    }
    for (sent, interface_id) in sent.iter().zip((0..LINKS.len() as u32).cycle()) {
        let header = LINKS[interface_id as usize].1;
        let (timestamp, original_len, mut data) = record(header, *sent);
        data[header.len() + 5] = interface_id as u8;
        let packet = EnhancedPacketBlock {
            interface_id,
            timestamp,
            original_len,
            data: data.into(),
            options: Vec::new(),
        };
        writer.write_pcapng_block(packet).unwrap();
    }
    writer.into_inner()
}

const WORKED_EXAMPLE: [Sent; 5] =
    [(0, 7, 1000), (0, 7, 1000), (0, 7, 1000), (500, 8, 50), (1000, 7, 1000)];
const LIMIT: &str = "--rate 2/s --capacity 5 --cost 2";

#[test]
fn every_format_gives_the_same_result_at_the_original_lengths() {
    for capture in
        LINKS.map(|link| pcap(link, &WORKED_EXAMPLE)).into_iter().chain([pcapng(&WORKED_EXAMPLE)])
    {
        let report = report(&capture, LIMIT);
        assert_eq!([packets(&report), packets(&report["rules"][0])], [[4, 1]; 2]);
        let worst = json!({
            "source": "10.0.0.7",
            "passed": { "packets": 3, "bytes": 3000 },
            "dropped": { "packets": 1, "bytes": 1000 },
        });
        assert_eq!(report["sources"][0], worst);
    }
}

#[test]
fn timestamps_that_step_backwards_create_no_tokens() {
    let capture = pcap(LINKS[0], &[10_000, 9000, 10_000, 1000, 10_000].map(|time| (time, 7, 50)));
    let outcome = replay(&capture, "--rate 1/s --capacity 2");
    assert_eq!(packets(&outcome.json_lines()[0]), [2, 3]);
    assert!(outcome.errors.contains("2 timestamps step backwards"));
}

#[test]
fn a_capture_that_is_cut_off_gives_the_results_so_far_and_a_warning() {
    for capture in [pcap(LINKS[0], &WORKED_EXAMPLE), pcapng(&WORKED_EXAMPLE)] {
        for missing in [1, 30, 70] {
            let outcome = replay(&capture[..capture.len() - missing], LIMIT);
            assert_eq!(packets(&outcome.json_lines()[0]), [3, 1]);
            assert!(outcome.errors.contains("cut off"));
        }
    }
}

#[test]
fn what_is_not_a_readable_capture_is_refused_by_its_cause() {
    let wireless = pcap((DataLink::IEEE802_11, &[]), &WORKED_EXAMPLE);
    for (capture, cause) in
        [(&b""[..], "not a pcap"), (b"\xfd7zXZ\0", "xzcat"), (&wireless, "link type")]
    {
        replay(capture, LIMIT).assert_refused(1, cause);
    }
}

#[test]
fn sources_that_the_table_does_not_track_are_listed_too() {
    let report = report(&pcap(LINKS[0], &WORKED_EXAMPLE), &format!("{LIMIT} --allow 10.0.0.7"));
    assert_eq!(packets(&report["sources"][0]), [4, 0]);
}

#[test]
fn an_offender_is_counted_in_full_among_more_sources_than_there_is_room_for() {
    let sent: Vec<_> = (1..5000).flat_map(|n| [(0, 0, 50), (0, n, 50)]).collect();
    let outcome = replay(&pcap(LINKS[0], &sent), "--rate 1/s --capacity 9 --max-sources 64");
    assert_eq!(packets(&outcome.json_lines()[0]["sources"][0]), [9, 4990]);
    assert!(outcome.errors.contains("more than 64 sources"));
}

#[test]
fn replaying_with_a_suggestion_bears_it_out() {
    let mut random = Rng::with_seed(1);
    let mut sent = Vec::new();
    for source in 0..2000 {
        let count = 20_000 / (1 + usize::from(source)) + random.usize(..3);
        sent.extend((0..count).map(|_| (random.u64(..60_000), source, random.usize(28..1500))));
    }
    sent.sort_unstable();
    let capture = pcap(LINKS[0], &sent);
    let found = report(&capture, "--suggest");
    let suggestions = found["suggestions"].as_array().unwrap();
    assert_eq!(
        suggestions.iter().map(|one| &one["percent"]).collect::<Vec<_>>(),
        [100.0, 99.9, 99.0, 100.0, 99.9, 99.0]
    );
    for (suggestion, most) in suggestions.iter().zip([0, 2, 20].repeat(2)) {
        let report =
            report(&capture, &format!("{} --top 2000", suggestion["flags"].as_str().unwrap()));
        let limited = report["sources"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|source| packets(source)[1] > 0)
            .count();
        assert_eq!(suggestion["sources_limited"], limited, "{suggestion}");
        assert!(limited <= most && (limited > 0) == (most > 0), "{suggestion}");
    }
}

#[test]
fn replies_are_judged_like_any_other_packet_with_a_note() {
    let outcome = replay(&pcapng(&WORKED_EXAMPLE), &format!("{LIMIT} --allow-replies"));
    assert_eq!(packets(&outcome.json_lines()[0]), [4, 1]);
    assert!(outcome.errors.contains("note: a capture does not tell who opened"));
}
