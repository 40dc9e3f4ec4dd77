use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::{
    captures::{WIDE, at, packets, pcap, pcapng, replay, report, udp},
    limiter,
};

const PACKETS: u64 = 3000;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn captures() -> [Vec<u8>; 2] {
    let packet = |n| udp(&format!("10.0.0.{}", n % 7), 53, n as usize % 90);
    let seen: Vec<_> = (0..PACKETS).map(|n| at(n * 997, &packet(n))).collect();
    [pcap(&seen), pcapng(&seen)]
}

#[test]
fn a_gzipped_capture_gives_the_same_report_from_a_pipe_and_from_a_file() {
    for capture in captures() {
        let expected = report(&capture, "--rate 50pps");
        let file = tempfile::NamedTempFile::new();
        let path = file.as_ref().unwrap().path();
        std::fs::write(path, gzip(&capture)).unwrap();
        let from_file = limiter(&format!("replay {} --rate 50pps --json", path.display()));
        assert_eq!(from_file.json_lines()[0], expected);
        assert_eq!(report(&gzip(&capture), "--rate 50pps"), expected);
        assert_eq!(report(&gzip(&capture), "--suggest"), report(&capture, "--suggest"));
    }
}

#[test]
fn a_gzip_of_several_members_is_read_to_its_end() {
    let [capture, _] = captures();
    let members: Vec<_> = capture.chunks(50_000).flat_map(gzip).collect();
    assert_eq!(packets(&report(&members, WIDE)), [PACKETS, 0]);
}

#[test]
fn a_gzip_that_is_cut_off_gives_the_results_so_far_and_a_warning() {
    for packed in captures().map(|capture| gzip(&capture)) {
        for kept in [packed.len() / 2, packed.len() - 3] {
            let outcome = replay(&packed[..kept], WIDE);
            let report = &outcome.json_lines()[0];
            assert!(packets(report)[0] > PACKETS / 3 && report["cut_off"] == true, "{report}");
            assert!(outcome.errors.contains("the gzip file is cut off"), "{}", outcome.errors);
        }
        replay(&packed[..12], WIDE).assert_refused(1, "the gzip file is cut off");
    }
}

#[test]
fn a_damaged_gzip_is_refused_wherever_the_damage_is() {
    for packed in captures().map(|capture| gzip(&capture)) {
        for place in [2, 30, packed.len() / 3, packed.len() / 2, packed.len() - 6] {
            let mut damaged = packed.clone();
            damaged[place] ^= 0x55;
            replay(&damaged, WIDE).assert_refused(1, "the gzip file is damaged");
        }
    }
}

#[test]
fn a_gzip_of_something_else_is_not_a_capture() {
    replay(&gzip(&b"some text ".repeat(9)), WIDE).assert_refused(1, "not a pcap");
}
