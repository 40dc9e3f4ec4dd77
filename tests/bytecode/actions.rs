use etherparse::{NetSlice, SlicedPacket};
use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{ip, tagged, udp, v4, with_traffic_class},
    scripted::{Drop, Link, Pass, secs},
};

const ECT: u8 = 0b10;
const CE: u8 = 0b11;

fn traffic_class(frame: &[u8]) -> u8 {
    match SlicedPacket::from_ethernet(frame).unwrap().net.unwrap() {
        NetSlice::Ipv4(packet) => {
            let header = packet.header().to_header();
            assert_eq!(header.header_checksum, header.calc_header_checksum());
            packet.header().slice()[1]
        }
        NetSlice::Ipv6(packet) => packet.header().traffic_class(),
        NetSlice::Arp(_) => unreachable!(),
    }
}

#[test]
#[ignore = "needs root"]
fn a_dscp_changes_nothing_else_and_keeps_the_checksum_right() {
    let link = Link::limited("--rate 1/hour --capacity 1 --action dscp:af11");
    for source in [v4(1), ip("2001:db8::1")] {
        assert_eq!(link.output_for(&udp(source)), (Pass, udp(source)));
        for class in 0..=255 {
            let frame = |class| tagged(&with_traffic_class(&udp(source), class), &[0x8100]);
            let (verdict, output) = link.output_for(&frame(class));
            assert_eq!(traffic_class(&output), 10 << 2 | class & CE);
            assert_eq!((verdict, output), (Pass, frame(10 << 2 | class & CE)));
        }
    }
    assert_eq!(link.counted(Reason::ExcessDscp), 512);
}

#[test]
#[ignore = "needs root"]
fn ecn_marks_the_capable_drops_the_rest_and_drops_a_sender_that_ignores_it() {
    for meter in ["--capacity 3", "--meter sliding-window"] {
        let link = Link::limited(&format!("--rate 3/3s {meter} --action ecn"));
        for source in [v4(1), ip("2001:db8::1")] {
            let capable = with_traffic_class(&udp(source), 8 << 2 | ECT);
            let send = |frame| {
                let (verdict, output) = link.output_for(frame);
                (verdict == Pass).then(|| traffic_class(&output))
            };
            assert_eq!([(); 3].map(|()| send(&capable)), [Some(8 << 2 | ECT); 3]);
            assert_eq!(link.send(&udp(source)), Drop);
            let marked = Some(8 << 2 | CE);
            assert_eq!([(); 5].map(|()| send(&capable)), [marked, marked, marked, None, None]);
        }
        assert_eq!([Reason::Ecn, Reason::SourceLimit].map(|reason| link.counted(reason)), [6, 6]);
        let capable = with_traffic_class(&udp(v4(1)), ECT);
        assert_eq!(link.passes_at(secs(1.0), &capable, 5), 1, "marked packets keep to the rate");
    }
}

#[test]
#[ignore = "needs root"]
fn a_cached_drop_never_refuses_a_packet_that_could_be_marked() {
    let link = Link::limited("--rate 1/s --capacity 5 --action ecn").with_real_ticks();
    assert_eq!(link.passes_at(secs(0.0), &udp(v4(1)), 30), 5);
    assert_eq!(link.send(&with_traffic_class(&udp(v4(1)), ECT)), Pass);
}

#[test]
#[ignore = "needs root"]
fn each_colour_has_its_own_action_and_counter() {
    let link = Link::limited(
        "--meter srtcm --rate 1/hour --capacity 1 --green dscp:af11 --yellow dscp:af12 --red dscp:af13",
    );
    assert_eq!(
        [(); 4].map(|()| traffic_class(&link.output_for(&udp(v4(1))).1) >> 2),
        [10, 12, 14, 14]
    );
    assert_eq!(
        [Reason::GreenDscp, Reason::YellowDscp, Reason::ExcessDscp]
            .map(|reason| link.counted(reason)),
        [1, 1, 2]
    );
}

#[test]
#[ignore = "needs root"]
fn what_one_limit_lets_through_is_still_held_by_the_next() {
    let link = Link::with_policy(
        r#"[[rule]]
           name = "soft-then-hard"
           limit = [{ rate = "1/hour", capacity = 2, action = "pass" }, { rate = "1/hour", capacity = 5 }]"#,
    );
    assert_eq!(link.passes_at(secs(0.0), &udp(v4(1)), 9), 5);
    assert_eq!(
        [Reason::WithinLimit, Reason::ExcessPassed].map(|reason| link.counted(reason)),
        [2, 3]
    );
}

#[test]
#[ignore = "needs root"]
fn a_dry_run_marks_nothing() {
    let link = Link::limited("--rate 1/hour --capacity 1 --action dscp:cs1 --dry-run");
    assert_eq!([(); 2].map(|()| link.output_for(&udp(v4(1))).1), [(); 2].map(|()| udp(v4(1))));
    assert_eq!(link.counted(Reason::ExcessDscp), 1);
}
