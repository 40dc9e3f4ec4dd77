use std::collections::HashSet;

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    baselines::Driver,
    frames::{ip, udp, v4},
    on_two_cpus,
    scripted::{Drop, Link, Pass, policy, secs},
};
use limiter_user::{
    attachment::{Program, TimeSource},
    cli::policy_from_flags,
    lab::PrivateBpffs,
    policy::Policy,
    stats::{Report, Traffic},
};

#[test]
#[ignore = "needs root"]
fn a_crowd_neither_frees_an_offender_nor_locks_out_a_newcomer() {
    let link = Link::with_table("--rate 1/min --capacity 3", 64);
    let offender = udp(ip("192.0.2.66"));
    assert_eq!(link.passes_at(secs(0.0), &offender, 4), 3);
    // Each of the crowd empties its bucket later than the offender did, and so owes more.
    for source in 0..5000 {
        assert_eq!(link.passes_at(secs(10.0), &udp(v4(source)), 3), 3);
    }
    assert_eq!([link.send(&offender), link.send(&udp(ip("192.0.2.10")))], [Drop, Pass]);
    assert_eq!(link.report().totals.forgotten_early, 5002 - 64);
}

#[test]
#[ignore = "needs root"]
fn a_crowd_that_is_refused_too_does_not_outrank_an_offender() {
    for limit in ["--rate 1/min", "--rate 1/min --meter sliding-window"] {
        let link = Link::with_table(limit, 64).with_real_ticks();
        let offender = udp(ip("192.0.2.66"));
        let mut passed = 0;
        for (round, time) in (0..3).zip([0.0, 10.0, 20.0]) {
            passed += link.passes_at(secs(time), &offender, 100);
            for source in round * 1000..(round + 1) * 1000 {
                assert_eq!(link.passes_at(secs(time + 1.0), &udp(v4(source)), 2), 1, "{limit}");
            }
        }
        assert_eq!(passed, 1, "{limit}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_packet_never_evicts_its_own_first_slot() {
    let link = Link::with_table("--rate 1/min --subnet-rate 1/min", 8);
    let verdicts: Vec<_> = (0..12).map(|subnet| link.send(&udp(v4(subnet << 8)))).collect();
    assert_eq!(verdicts, [Pass; 12]);
}

#[test]
#[ignore = "needs root"]
fn a_rule_with_more_buckets_than_a_group_has_slots_still_decides() {
    let limit = "{ per = 'subnet', meter = 'trtcm', rate = '9/min', peak_rate = '9/min' }";
    let rule = format!("rule = [{{ name = 'a', limit = [{}] }}]", [limit; 4].join(", "));
    let link = Link::new(policy(&rule), 8, true);
    assert_eq!(link.passes_at(secs(0.0), &udp(v4(1)), 20), 9);
    assert_eq!(link.counted(Reason::SubnetLimit), 11);
}

#[test]
#[ignore = "needs root"]
fn a_forged_flood_under_slow_limits_loses_nothing_to_contention() {
    let link =
        Link::with_table("--rate 100/hour --subnet-rate 1000/hour", 1 << 18).with_real_ticks();
    link.driver(u32::MAX).send(400_000);
    assert_eq!(link.counted(Reason::WithinLimit), 400_000);
}

#[test]
#[ignore = "needs root"]
fn two_cpus_that_read_the_real_clock_out_of_order_both_pass() {
    // Between two packets of one CPU, a token accrues many times over. So there is always one for each.
    let pins = PrivateBpffs::new().unwrap();
    let limit = "--rate 1Gpps --capacity 2";
    let limit = policy_from_flags(Policy::default(), limit).unwrap();
    let (root, program) =
        Program::first(&pins.path(), &limit, 64, true, TimeSource::Kernel).unwrap();
    let drivers = [(); 2].map(|()| Driver::new(root.xdp().unwrap().fd().unwrap(), 1));
    on_two_cpus(|cpu| drivers[cpu].send(1_000_000));
    assert_eq!(Report::of(&program.state, 0).counts.dropped.packets, 0);
}

#[test]
#[ignore = "needs root"]
fn a_newcomer_replaces_a_full_bucket_before_one_in_debt() {
    let link = Link::with_table("--rate 1/s --capacity 1000", 8).with_real_ticks();
    for source in 0..7 {
        assert_eq!(link.passes_at(secs(0.0), &udp(v4(source)), 900), 900);
    }
    for source in 100..200 {
        assert_eq!(link.send_at(secs(source.into()), &udp(v4(source)), 1), [Pass]);
    }
    assert_eq!(link.report().totals.forgotten_early, 0);
    for source in 0..7 {
        assert_eq!(link.passes_at(secs(200.0), &udp(v4(source)), 400), 300);
    }
}

#[test]
#[ignore = "needs root"]
fn a_table_with_room_tracks_every_source_exactly() {
    let link = Link::with_table("--rate 1/s --capacity 2", 1 << 18).with_real_ticks();
    // More offenders than a CPU's cache of refusals holds.
    for _ in 0..5 {
        (0..10_000).for_each(|source| _ = link.send(&udp(v4(source))));
    }
    let sources = link.report().sources;
    assert_eq!(sources.len(), 10_000);
    for entry in sources {
        assert_eq!(entry.counts.passed, Traffic { packets: 2, bytes: 92 });
        assert_eq!(entry.counts.dropped, Traffic { packets: 3, bytes: 138 });
    }
}

#[test]
#[ignore = "needs root"]
fn two_cpus_racing_for_one_bucket_share_one_allowance() {
    let link = Link::limited("--rate 1/s --capacity 1000000").with_real_ticks();
    let drivers = [link.driver(1), link.driver(1)];
    on_two_cpus(|cpu| drivers[cpu].send(1_000_000));
    let counts = link.counts_of(v4(0)).unwrap();
    assert_eq!((counts.passed.packets, counts.dropped.packets), (1_000_000, 1_000_000));
    assert_eq!(link.report().counts, counts);
}

#[test]
#[ignore = "needs root"]
fn two_cpus_claiming_a_slot_for_one_source_give_it_one_bucket() {
    // Each round brings four new sources, and leaves the last round's rested and evictable.
    let link = Link::with_table("--rate 1/s --capacity 1", 8).with_real_ticks();
    let ready = std::sync::atomic::AtomicU32::new(0);
    let rounds = 20_000;
    let meet = |round: u32| {
        ready.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        while ready.load(std::sync::atomic::Ordering::SeqCst) < 2 * (round + 1) {
            std::hint::spin_loop();
        }
    };
    on_two_cpus(|_| {
        for round in 0..rounds {
            let frames = [0, 1, 2, 3].map(|n| udp(v4(round * 4 + n)));
            meet(round);
            link.set_time(secs(f64::from(round) * 100.0));
            frames.iter().for_each(|frame| _ = link.send(frame));
        }
    });
    let totals = link.report().totals;
    assert_eq!((totals.newcomers, totals.forgotten_early), (4 * u64::from(rounds), 0));
    assert_eq!(totals.counts().passed.packets, 4 * u64::from(rounds));
}

#[test]
#[ignore = "needs root"]
fn two_cpus_churning_a_tiny_table_corrupt_nothing() {
    let link = Link::with_table("--rate 1/s --capacity 1000000", 16).with_real_ticks();
    let drivers = [link.driver(40), link.driver(40)];
    on_two_cpus(|cpu| drivers[cpu].send(1_000_000));
    assert_eq!(link.counted(Reason::WithinLimit), 2_000_000);
    let sources: Vec<_> = link.report().sources.iter().map(|entry| entry.source).collect();
    assert_eq!(sources.iter().collect::<HashSet<_>>().len(), sources.len(), "{sources:?}");
    assert!(sources.iter().all(|source| (0..40).any(|n| *source == v4(n).into())), "{sources:?}");
}
