//! Who has become known by the time that a flood comes.

use fastrand::Rng;
use limiter_tests::{
    floods::{Flood, LIMITS, Workload, one_by_one},
    frames::{udp, udp_between, v4},
    scripted::{policy, secs},
};
use limiter_user::offline::Engine;

use super::{engine, passes};

#[test]
fn a_total_that_is_overrun_keeps_no_other_rule_from_learning() {
    let rules = "rule = [
        { name = 'small', port = 7, limit = [{ per = 'all', rate = 10 }] },
        { name = 'rest', limit = [{ rate = 1000 }, { per = 'all', rate = 10000 }] },
    ]";
    let engine = Engine::new(policy(rules), 1 << 18);
    let mut deliver = one_by_one(|time, frame| passes(&engine, time, frame));
    let outcome = Workload::of(Flood::Botnet).run(&mut |time, frames| {
        if time.as_millis() % 50 == 0 {
            passes(&engine, time, &udp_between(v4(1), 9, 7, 18));
        }
        deliver(time, frames)
    });
    assert!(outcome.known_packets >= 0.99, "{outcome:?}");
}

#[test]
fn clients_that_seldom_send_are_learned_between_honest_peaks() {
    const CLIENTS: u32 = 20_000;
    const FLOOD_AT: u32 = 310;
    let engine = engine(LIMITS);
    let mut random = Rng::with_seed(3);
    let mut served = Vec::new();
    // Each step is one client's turn, which comes round in 100 s.
    for step in 0..(FLOOD_AT + 10) * CLIENTS / 100 {
        let second = step * 100 / CLIENTS;
        let time = secs(f64::from(step) * 0.005);
        let (others, sources) = match second {
            FLOOD_AT.. => (500, 1 << 20..1 << 28),
            _ if second % 60 >= 58 => (100, 1 << 16..(1 << 16) + 300),
            _ => (0, 0..1),
        };
        (0..others).for_each(|_| _ = passes(&engine, time, &udp(v4(random.u32(sources.clone())))));
        let has_passed = passes(&engine, time, &udp(v4(step % CLIENTS)));
        served.extend((second > FLOOD_AT).then_some(has_passed));
    }
    let share = served.iter().filter(|is_served| **is_served).count() as f64 / served.len() as f64;
    assert!(share >= 0.99, "{share}");
}

#[test]
fn a_rule_for_unknown_sources_spares_clients_of_any_rule() {
    let rules = "rule = [
        { name = 'flood', known = false, port = 53, action = 'drop' },
        { name = 'limited', port = 1, limit = [{ rate = 100 }] },
        { name = 'free', port = 2 },
    ]";
    let engine = Engine::new(policy(rules), 1 << 16);
    let send =
        |time, client, port| passes(&engine, secs(time), &udp_between(v4(client), 9, port, 9));
    for time in [0.0, 1.0] {
        assert_eq!([send(time, 1, 1), send(time, 2, 2), send(time, 3, 53)], [true, true, false]);
    }
    assert_eq!([1, 2, 3, 4].map(|client| send(2.0, client, 53)), [true, true, false, false]);
}
