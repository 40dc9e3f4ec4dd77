use limiter_common::layout::counters::Reason;
use limiter_tests::{
    floods::{Flood, Workload, one_by_one},
    frames::{udp, v4, with_ttl},
    on_two_cpus,
    scripted::{Link, Pass, policy, secs},
};
use limiter_user::{offline::Engine, policy::Direction};

/// A fiftieth of the usual workload's limits.
const LIMITS: &str = "--rate 100pps --subnet-rate 150pps --total-rate 200pps";

fn small(flood: Flood) -> Workload {
    let flood_per_second = 4000;
    let known_clients = 10;
    let new_clients_per_second = 10;
    Workload {
        flood_per_second,
        known_clients,
        new_clients_per_second,
        calm: 3000,
        length: 2500,
        ..Workload::of(flood)
    }
}

#[test]
#[ignore = "needs root"]
fn replay_and_the_kernel_share_a_flood_alike() {
    for flood in [Flood::Varied, Flood::Botnet, Flood::Impersonation(None)] {
        let link = Link::with_table(LIMITS, 1 << 16);
        let engine = Engine::like(link.program.state.view());
        let outcome = small(flood).run(&mut one_by_one(|time, frame| {
            let verdict = link.send_at(time, frame, 1)[0];
            let now = link.program.state.control().scripted_now.get();
            assert_eq!(engine.send(now, &frame), verdict, "{flood:?} at {time:?}");
            verdict == Pass
        }));
        assert!(outcome.known_packets >= 0.99, "{flood:?}: {outcome:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_total_that_is_added_in_mid_flood_serves_the_earlier_clients() {
    for added_after in [1000, 60_000] {
        let mut link = Link::with_table("--rate 1000pps", 1 << 16);
        let workload = Workload {
            flood_per_second: 20_000,
            known_clients: 50,
            length: added_after + 4000,
            counted_from: added_after,
            ..Workload::of(Flood::Botnet)
        };
        let outcome = workload.run(&mut |time, frames| {
            if time.as_millis() == (workload.calm + added_after).into() {
                link.set_at(time, "--total-rate 1000pps");
            }
            one_by_one(|time, frame| link.passes_at(time, frame, 1) == 1)(time, frames)
        });
        assert!(outcome.known_packets >= 0.99 && outcome.per_second < 1300.0, "{outcome:?}");
    }
}

/// How many of twenty packets from `source` pass, during two seconds of a forged flood.
fn through_a_flood(link: &Link, start: f64, source: u32) -> usize {
    let step = |step: u32| {
        let time = secs(start + f64::from(step) / 10.0);
        link.set_time(time);
        (0..100)
            .for_each(|packet| _ = link.send(&udp(v4((start as u32) << 12 | step << 7 | packet))));
        link.passes_at(time + secs(0.001), &udp(v4(source)), usize::from(step >= 10) * 2)
    };
    (0..20).map(step).sum()
}

#[test]
#[ignore = "needs root"]
fn known_sources_outlast_changes_of_policy() {
    let mut link = Link::limited("--total-rate 200pps");
    assert_eq!([0.0, 1.0].map(|time| link.passes_at(secs(time), &udp(v4(1)), 1)), [1, 1]);
    link.set_at(secs(2.0), "--rate 100pps --total-rate off");
    link.apply_at(
        secs(3.0),
        policy("rule = [{ name = 'other', limit = [{ per = 'all', rate = 100 }] }]"),
    );
    assert_eq!(through_a_flood(&link, 3600.0, 1), 20);
    let log = &link.program.state.view().sharing.unwrap().logs;
    assert_eq!(
        log.iter().flat_map(|cpu| &cpu.rules).map(|rule| rule.known_passed.get()).sum::<u64>(),
        20
    );
}

#[test]
#[ignore = "needs root"]
fn a_cached_drop_of_a_spoofed_packet_does_not_refuse_the_real_client() {
    let link = Link::limited("--rate 100pps --total-rate 10kpps").with_real_ticks();
    let real = udp(v4(1));
    let forged = with_ttl(&udp(v4(1)), 57);
    assert_eq!([0.0, 1.0].map(|time| link.passes_at(secs(time), &real, 1)), [1, 1]);
    assert_eq!(link.passes_at(secs(2.0), &forged, 200), 100);
    assert_eq!([&forged, &real].map(|frame| link.passes_at(secs(2.3), frame, 25)), [0, 25]);
}

#[test]
#[ignore = "needs root"]
fn a_client_s_second_path_has_the_whole_bucket_once_that_has_refilled() {
    let link = Link::limited("--rate 100pps --total-rate 10kpps").with_real_ticks();
    let usual = udp(v4(1));
    let longer = with_ttl(&udp(v4(1)), 61);
    assert_eq!([0.0, 1.0].map(|time| link.passes_at(secs(time), &usual, 1)), [1, 1]);
    assert_eq!(link.passes_at(secs(2.0), &usual, 150), 100);
    assert_eq!(link.passes_at(secs(3.0), &longer, 90), 90);
}

#[test]
#[ignore = "needs root"]
fn each_limit_of_a_source_keeps_half_from_a_flood_in_its_name() {
    let limits = "{ rate = '10kpps' }, { rate = '4600B/s', capacity = 4600 }";
    let rule = format!("{{ name = 'a', limit = [{limits}, {{ per = 'all', rate = '10kpps' }}] }}");
    let link = Link::with_policy(&format!("rule = [{rule}]")).with_real_ticks();
    let real = udp(v4(1));
    let forged = with_ttl(&udp(v4(1)), 57);
    assert_eq!([0.0, 1.0].map(|time| link.passes_at(secs(time), &real, 1)), [1, 1]);
    assert_eq!(link.passes_at(secs(2.0), &forged, 200), 100);
    assert_eq!([&forged, &real].map(|frame| link.passes_at(secs(2.3), frame, 25)), [0, 25]);
}

#[test]
#[ignore = "needs root"]
fn outgoing_packets_with_any_hop_count_share_their_destination_s_whole_bucket() {
    let mut link = Link::limited("--rate 100pps --total-rate 10kpps --direction egress");
    let mut passes_at = |time, ttl, times| {
        link.set_time(secs(time));
        let frame = with_ttl(&udp(v4(1)), ttl);
        (0..times).filter(|_| link.passes_tc(Direction::Egress, &frame)).count()
    };
    assert_eq!([0.0, 1.0, 3.0].map(|time| passes_at(time, 64, 101)), [100; 3]);
    assert_eq!(passes_at(5.0, 40, 101), 100);
}

#[test]
#[ignore = "needs root"]
fn two_cpus_in_a_forged_flood_keep_the_total_and_leave_known_sources_their_part() {
    let link = Link::with_table("--rate 1000pps --total-rate 10000pps", 1 << 18).with_real_ticks();
    assert_eq!([0.0, 1.0].map(|time| link.passes_at(secs(time), &udp(v4(1)), 1)), [1, 1]);
    let drivers = [(); 2].map(|()| link.driver(u32::MAX));
    let mut served = 0;
    for step in 0..=40 {
        let time = secs(2.0 + f64::from(step) / 10.0);
        link.set_time(time);
        on_two_cpus(|cpu| drivers[cpu].send(10_000));
        served += link.passes_at(time, &udp(v4(1)), if step > 10 { 50 } else { 0 });
    }
    assert_eq!(served, 30 * 50);
    let passed = link.counted(Reason::WithinLimit) - 2;
    assert!((40_000..=50_000).contains(&passed), "{passed}");
    assert_eq!(link.counted(Reason::Contended), 0);
}
