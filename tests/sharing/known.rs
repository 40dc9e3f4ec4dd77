use std::{net::IpAddr, time::Duration};

use fastrand::Rng;
use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{ip, udp, udp_between, v4, with_ttl},
    scripted::{policy, secs},
};
use limiter_user::{offline::Engine, stats::Totals};

use super::{engine, passes};

/// What makes a sender's frames, and its packets a second.
type Sender<'a> = (&'a dyn Fn(&mut Rng) -> Vec<u8>, f64);

/// Each source sends at its rate, at random moments. Gives what each got, in packets a second.
fn rates(engine: &Engine, from: f64, to: f64, senders: &[Sender]) -> Vec<f64> {
    let mut random = Rng::with_seed(2);
    let mut passed = vec![0.0; senders.len()];
    let total: f64 = senders.iter().map(|(_, rate)| rate).sum();
    for packet in 0..((to - from) * total) as u64 {
        let mut pick = random.f64() * total;
        let is_picked = |(_, rate): &(_, f64)| {
            pick -= rate;
            pick < 0.0
        };
        let sender = senders.iter().position(is_picked).unwrap_or(0);
        let time = secs(from + packet as f64 / total);
        passed[sender] +=
            f64::from(passes(engine, time, &senders[sender].0(&mut random))) / (to - from);
    }
    passed
}

fn from(source: IpAddr) -> impl Fn(&mut Rng) -> Vec<u8> {
    let frame = udp(source);
    move |_| frame.clone()
}

fn forged(random: &mut Rng) -> Vec<u8> {
    udp(v4(random.u32(1 << 24..1 << 31)))
}

#[track_caller]
fn assert_near(got: &[f64], expected: &[f64], tolerance: f64) {
    let is_near = |(got, expected): (&f64, &f64)| (got / expected - 1.0).abs() <= tolerance;
    assert!(got.iter().zip(expected).all(is_near), "{got:.0?} for {expected:?}");
}

#[test]
fn known_sources_that_overrun_the_total_get_equal_shares_and_small_ones_lose_nothing() {
    let engine = engine("--total-rate 10000pps");
    let sources = [1, 2, 3, 4, 5].map(|n| from(v4(n)));
    let at = |rates: [f64; 5]| std::array::from_fn::<_, 5, _>(|n| (&sources[n] as _, rates[n]));
    rates(&engine, 0.0, 3.0, &at([20.0; 5]));
    let wanted = at([500.0, 2000.0, 4000.0, 10_000.0, 50_000.0]);
    rates(&engine, 3.0, 6.0, &wanted);
    assert_near(
        &rates(&engine, 6.0, 16.0, &wanted),
        &[500.0, 2000.0, 2500.0, 2500.0, 2500.0],
        0.03,
    );
}

#[test]
fn a_known_source_that_wants_everything_does_not_keep_a_newcomer_out() {
    let engine = engine("--total-rate 1000pps");
    let greedy = from(v4(1));
    let newcomer = from(v4(2));
    rates(&engine, 0.0, 3.0, &[(&greedy, 20.0)]);
    rates(&engine, 3.0, 6.0, &[(&greedy, 5000.0)]);
    assert_near(
        &rates(&engine, 6.0, 26.0, &[(&greedy, 5000.0), (&newcomer, 15.0)]),
        &[985.0, 15.0],
        0.15,
    );
    // By now it is known, and may have its half.
    let busier: [Sender; 2] = [(&greedy, 5000.0), (&newcomer, 5000.0)];
    rates(&engine, 26.0, 29.0, &busier);
    assert_near(&rates(&engine, 29.0, 34.0, &busier), &[500.0, 500.0], 0.05);
}

#[test]
fn a_million_known_sources_outlast_an_hour_of_silence() {
    const SOURCES: u32 = 1_000_000;
    let engine = engine("--total-rate 200kpps");
    let round = |start: u64, flood: u32| {
        let mut random = Rng::with_seed(start);
        let served = (0..SOURCES).filter(|source| {
            let time = Duration::from_secs(start) + Duration::from_micros(8) * *source;
            (0..flood).for_each(|_| _ = passes(&engine, time, &forged(&mut random)));
            passes(&engine, time, &udp(v4(*source)))
        });
        served.count() as f64 / f64::from(SOURCES)
    };
    assert_eq!([round(0, 0), round(10, 0)], [1.0, 1.0]);
    rates(&engine, 3698.0, 3700.0, &[(&forged, 400_000.0)]);
    let served = round(3700, 3);
    assert!(served >= 0.99, "{served}");
}

#[test]
fn a_subnet_serves_its_known_sources_first() {
    let engine = engine("--rate 1000pps --subnet-rate 500pps");
    let client = from(ip("2001:db8:0:1::1"));
    let neighbours =
        |random: &mut Rng| udp(IpAddr::from([0x2001, 0xdb8, 0, random.u16(2..), 0, 0, 0, 1]));
    rates(&engine, 0.0, 3.0, &[(&client, 300.0)]);
    let flooded: [Sender; 2] = [(&client, 300.0), (&neighbours, 10_000.0)];
    rates(&engine, 3.0, 4.0, &flooded);
    assert_near(&rates(&engine, 4.0, 24.0, &flooded), &[300.0, 200.0], 0.05);
}

#[test]
fn a_flooded_destination_serves_its_known_sources_first() {
    let rules = "rule = [{ name = 'guests', limit = [{ per = 'destination', rate = 500 }] }]";
    let engine = Engine::new(policy(rules), 1 << 16);
    let client = from(v4(1));
    rates(&engine, 0.0, 3.0, &[(&client, 300.0)]);
    let flooded: [Sender; 2] = [(&client, 300.0), (&forged, 10_000.0)];
    rates(&engine, 3.0, 4.0, &flooded);
    assert_near(&rates(&engine, 4.0, 14.0, &flooded), &[300.0, 200.0], 0.05);
}

#[test]
fn a_limit_over_all_rules_serves_the_known_sources_of_each_first() {
    let toml = "limit = [{ per = 'all', rate = 1000 }]
        rule = [{ name = 'a', port = 1 }, { name = 'b', port = 2, limit = [{ rate = 900 }] }]";
    for flooded_ports in [1..2, 3..4, 1..4] {
        let engine = Engine::new(policy(toml), 1 << 16);
        let [a, b, c] = [1, 2, 3].map(|n| move |_: &mut Rng| udp_between(v4(n.into()), 9, n, 18));
        let flood = |random: &mut Rng| {
            udp_between(v4(random.u32(100..1 << 24)), 9, random.u16(flooded_ports.clone()), 18)
        };
        let all: [Sender; 4] = [(&a, 200.0), (&b, 200.0), (&c, 200.0), (&flood, 20_000.0)];
        rates(&engine, 0.0, 3.0, &all[..3]);
        rates(&engine, 3.0, 4.0, &all);
        assert_near(&rates(&engine, 4.0, 24.0, &all), &[200.0, 200.0, 200.0, 400.0], 0.05);
    }
}

#[test]
fn a_second_total_that_stays_full_does_not_end_the_first_one_s_overrun() {
    let totals = "limit = [{ per = 'all', rate = 500 }, { per = 'all', rate = '1gbit' }]";
    let engine = Engine::new(policy(totals), 1 << 16);
    let client = from(v4(1));
    rates(&engine, 0.0, 3.0, &[(&client, 300.0)]);
    rates(&engine, 3.0, 9.0, &[(&client, 300.0), (&forged, 5000.0)]);
    let last_refusal = engine.view().sharing.unwrap().state.rules[0].total.last_at.get();
    assert!(last_refusal > secs(8.9).as_nanos() as u64, "{last_refusal}");
}

#[test]
fn a_flood_in_a_client_s_name_neither_crowds_it_out_nor_gets_it_banned() {
    for total in ["", ", { per = 'all', rate = 10000 }"] {
        let ban = "ban = { after = 100, within = '10s', for = '1h' }";
        let rule = format!("rule = [{{ name = 'a', {ban}, limit = [{{ rate = 1000 }}{total}] }}]");
        let engine = Engine::new(policy(&rule), 64);
        let client = from(v4(1));
        let spoofed = |_: &mut Rng| with_ttl(&udp(v4(1)), 57);
        rates(&engine, 0.0, 3.0, &[(&client, 300.0)]);
        let flooded: [Sender; 2] = [(&client, 300.0), (&spoofed, 50_000.0)];
        rates(&engine, 3.0, 4.0, &flooded);
        let passed = rates(&engine, 4.0, 24.0, &flooded);
        assert_near(&passed, &[300.0], 0.03);
        assert_eq!(passed[1], 0.0, "the flood's TTL is banned");
        let banned = || Totals::read(engine.view().cpus).of(Reason::Banned).packets;
        let before = banned();
        // A client's own excess still counts against it.
        rates(&engine, 24.0, 25.0, &[(&from(v4(2)), 5000.0)]);
        assert!(banned() > before);
    }
}

#[test]
fn a_limit_that_is_never_overrun_refuses_nobody() {
    let engine = engine("--rate 1/s --capacity 100 --subnet-rate 200/hour --total-rate 300/hour");
    let burst = |time, frame: &[u8], times| {
        (0..times).filter(|_| passes(&engine, secs(time), frame)).count()
    };
    assert_eq!([0.0, 1.0].map(|time| burst(time, &udp(v4(1)), 1)), [1, 1]);
    assert_eq!(burst(2.0, &with_ttl(&udp(v4(1)), 30), 100), 100);
    assert_eq!([2, 256].map(|source| burst(2.0, &udp(v4(source)), 98)), [98, 98]);
}

fn burst(engine: &Engine, time: f64, sources: std::ops::Range<u32>) -> usize {
    sources.filter(|source| passes(engine, secs(time), &udp(v4(*source)))).count()
}

#[test]
fn bursts_that_fit_the_capacity_do_not_keep_an_overrun_going() {
    for limit in ["--total-rate 1000pps", "--subnet-rate 1000pps"] {
        let engine = engine(limit);
        let burst =
            |time, size: u32| (0..4).map(|_| burst(&engine, time, 0..size / 4)).sum::<usize>();
        assert_eq!(burst(1.0, 1020), 1000);
        let passed: Vec<_> = (1..8).map(|nth| burst(1.0 + 4.0 * f64::from(nth), 960)).collect();
        assert_eq!(passed[2..], [960; 5], "{limit}");
    }
}

#[test]
fn clients_become_known_between_pulses() {
    let engine = engine("--total-rate 1000pps");
    let client = from(v4(1));
    for start in [0.0, 5.0, 10.0] {
        rates(&engine, start, start + 0.1, &[(&forged, 20_000.0)]);
        rates(&engine, start + 0.1, start + 5.0, &[(&client, 5.0)]);
    }
    let bots = |random: &mut Rng| udp(v4(random.u32(100..300)));
    let flooded: [Sender; 2] = [(&client, 200.0), (&bots, 20_000.0)];
    rates(&engine, 15.0, 16.0, &flooded);
    assert_near(&rates(&engine, 16.0, 22.0, &flooded), &[200.0], 0.1);
}

#[test]
fn a_flood_cannot_make_itself_known_through_another_rule() {
    let rules = "rule = [
        { name = 'ssh', port = 22, ban = { after = 99, within = '1s', for = '1h' }, limit = [{ rate = 100 }] },
        { name = 'rest', limit = [{ per = 'all', rate = 1000 }] },
    ]";
    let engine = Engine::new(policy(rules), 1 << 16);
    let client = from(v4(1));
    rates(&engine, 0.0, 3.0, &[(&client, 200.0)]);
    let to_port =
        |port| move |random: &mut Rng| udp_between(v4(random.u32(100..5000)), 9, port, 18);
    let flooded: [Sender; 3] =
        [(&client, 200.0), (&to_port(9), 20_000.0), (&to_port(22), 10_000.0)];
    rates(&engine, 3.0, 6.0, &flooded);
    assert_near(&rates(&engine, 6.0, 12.0, &flooded), &[200.0], 0.1);
}

#[test]
fn no_choice_of_ttls_gets_a_known_client_banned() {
    let rule = "rule = [{ name = 'a', ban = { after = 100, within = '10s', for = '1h' }, limit = [{ rate = 100 }] }]";
    for ttls in [0..=255, 128..=128] {
        let engine = Engine::new(policy(rule), 64);
        let client = from(v4(1));
        // Its first packets come all at once, and the rest seldom.
        [0.0, 0.0, 0.0, 0.0, 2.0].iter().for_each(|time| _ = burst(&engine, *time, 1..2));
        let spoofed = |random: &mut Rng| with_ttl(&udp(v4(1)), random.u8(ttls.clone()));
        rates(&engine, 3.0, 13.0, &[(&client, 5.0), (&spoofed, 20_000.0)]);
        assert_eq!(burst(&engine, 15.0, 1..2), 1, "{ttls:?}");
    }
}

#[test]
fn a_newcomer_that_never_slows_down_gets_its_share_from_a_busy_known_source() {
    let engine = engine("--total-rate 1000pps");
    let known = from(v4(1));
    let newcomer = from(v4(2));
    rates(&engine, 0.0, 3.0, &[(&known, 20.0)]);
    rates(&engine, 3.0, 8.0, &[(&known, 1200.0)]);
    let both: [Sender; 2] = [(&known, 1200.0), (&newcomer, 900.0)];
    rates(&engine, 8.0, 24.0, &both);
    assert_near(&rates(&engine, 24.0, 34.0, &both), &[500.0, 500.0], 0.05);
}

#[test]
fn a_slow_total_serves_known_sources_first_too() {
    let engine = engine("--total-rate 30/min");
    assert_eq!([0.0, 10.0].map(|time| burst(&engine, time, 1..2)), [1, 1]);
    let served = (2..20).map(|step| {
        rates(&engine, f64::from(step) * 10.0, f64::from(step + 1) * 10.0, &[(&forged, 20.0)]);
        burst(&engine, f64::from(step + 1) * 10.0, 1..2)
    });
    assert_eq!(served.sum::<usize>(), 18);
}
