//! Which traffic is named as a flood, and how soon.

use fastrand::Rng;
use limiter_tests::{
    frames::{ETHERNET_LENGTH, Frame, changed, tcp, udp_between, v4},
    scripted::{policy, secs},
};
use limiter_user::{
    offline::Engine,
    stats::{Flood, FloodTracker, Handling, Senders},
};

use super::passes;

const DNS: &str = include_str!("../../examples/dns.toml");
const PLAIN: &str = "rule = [{ name = 'plain', limit = [{ rate = 1000 }] }]";

type Maker = fn(&mut Rng) -> Frame;

fn query(random: &mut Rng) -> Frame {
    udp_between(v4(random.u32(..200) << 8), random.u16(1024..), 53, 40)
}

fn forged_query(random: &mut Rng) -> Frame {
    udp_between(v4(random.u32(1 << 16..1 << 24)), random.u16(32_768..), 53, 40)
}

fn reflected(random: &mut Rng) -> Frame {
    udp_between(v4((1 << 20) + random.u32(..3000)), 389, random.u16(1024..), 1372)
}

fn forged_syn(random: &mut Rng) -> Frame {
    let syn = tcp(v4(random.u32(1 << 16..1 << 24)), 53, true, false);
    changed(syn, ETHERNET_LENGTH + 20, &random.u16(1024..).to_be_bytes())
}

fn to_any_port(random: &mut Rng) -> Frame {
    udp_between(v4(random.u32(1 << 16..1 << 24)), random.u16(40_000..), random.u16(..32_768), 600)
}

struct Server {
    engine: Engine,
    tracker: FloodTracker,
    random: Rng,
    second: u32,
}

impl Server {
    fn new(toml: &str) -> Self {
        let engine = Engine::new(policy(toml), 1 << 18);
        let tracker = FloodTracker::new(engine.view(), "eth0", 0);
        Self { engine, tracker, random: Rng::with_seed(4), second: 0 }
    }

    /// After ten seconds of queries.
    fn under(toml: &str) -> Self {
        let mut server = Self::new(toml);
        assert!(server.after(10, &[]).is_empty());
        server
    }

    /// What is reported once each of these has come at its rate, beside the queries, for so long.
    fn after(&mut self, seconds: u32, floods: &[(Maker, u32)]) -> Vec<Flood> {
        let mut reported = Vec::new();
        for _ in 0..seconds {
            for step in 0..1000 {
                let time = secs(f64::from(self.second) + f64::from(step) / 1000.0);
                for (make, rate) in floods.iter().chain(&[(query as Maker, 1000)]) {
                    (0..rate / 1000)
                        .for_each(|_| _ = passes(&self.engine, time, &make(&mut self.random)));
                }
            }
            self.second += 1;
            let now = secs(self.second.into()).as_nanos() as u64;
            reported = self.tracker.update(self.engine.view(), now);
        }
        reported
    }
}

#[test]
fn a_flood_that_passes_is_named_within_a_second_with_the_command_that_stops_it() {
    let rule = "limiter mitigate eth0";
    let total = "limiter set eth0 --total-rate";
    for (make, traffic, remedy) in [
        (reflected as Maker, "UDP from port 389", rule),
        (forged_syn, "TCP SYN to port 53", rule),
        (forged_query, "UDP to port 53", total),
        (to_any_port, "UDP to many ports", rule),
    ] {
        let floods = Server::under(PLAIN).after(1, &[(make, 24_000)]);
        let [flood] = &floods[..] else { panic!("{floods:?}") };
        assert_eq!((flood.traffic.as_deref(), flood.handling), (Some(traffic), Handling::Nothing));
        assert!(
            flood.remedy.as_ref().is_some_and(|offered| offered.starts_with(remedy)),
            "{flood:?}"
        );
        assert!((20_000.0..29_000.0).contains(&flood.size().packets), "{flood:?}");
    }
}

#[test]
fn two_floods_at_once_are_two_and_the_dns_example_holds_each_with_a_total() {
    let floods = Server::under(DNS).after(4, &[(reflected, 24_000), (forged_syn, 20_000)]);
    let mut seen: Vec<_> =
        floods.iter().map(|flood| (flood.traffic.as_deref(), flood.handling)).collect();
    seen.sort_by_key(|(traffic, _)| *traffic);
    let held = |traffic| (Some(traffic), Handling::SharedLimit);
    assert_eq!(seen, [held("TCP SYN to port 53"), held("UDP from port 389")]);
    assert!(floods.iter().all(|flood| flood.known_passing == Some(1.0)), "{floods:?}");
}

#[test]
fn a_flood_that_a_drop_rule_eats_is_reported_for_as_long_as_it_lasts() {
    let mut server =
        Server::under("rule = [{ name = 'ldap', source_port = 389, action = 'drop' }]");
    let flood = &server.after(120, &[(reflected, 5000)])[0];
    assert_eq!((&*flood.rule, flood.handling, flood.ended), ("ldap", Handling::DropRule, false));
    assert!(flood.remedy.is_none() && flood.seconds > Some(119.0), "{flood:?}");
    assert!(server.after(2, &[])[0].ended);
    assert!(server.after(1, &[]).is_empty());
}

#[test]
fn a_flood_that_passes_for_minutes_does_not_become_usual() {
    let mut server = Server::under(PLAIN);
    assert_eq!(server.after(300, &[(forged_query, 12_000)]).len(), 1);
    assert!(server.after(10, &[]).is_empty());
    assert_eq!(server.after(1, &[(forged_query, 12_000)]).len(), 1);
}

#[test]
fn the_sources_of_a_flood_that_passes_are_unknown_in_its_second_wave() {
    let mut server = Server::under(PLAIN);
    assert_eq!(server.after(5, &[(reflected, 12_000)])[0].senders, Senders::Repeating);
    server.after(15, &[]);
    assert_eq!(server.after(3, &[(reflected, 12_000)])[0].senders, Senders::Repeating);
}

#[test]
fn reflectors_that_were_there_from_the_start_do_not_become_clients() {
    let flood = &Server::new(PLAIN).after(12, &[(reflected, 6000)])[0];
    assert_eq!(
        (flood.senders, flood.remedy.as_deref()),
        (Senders::Repeating, Some("limiter mitigate eth0"))
    );
}

#[test]
fn neither_a_total_that_is_there_nor_the_end_of_a_dry_run_is_offered_in_vain() {
    for toml in [DNS.into(), format!("dry_run = true\n{PLAIN}")] {
        let flood = &Server::under(&toml).after(2, &[(forged_syn, 2000)])[0];
        assert_eq!(flood.remedy.as_deref(), Some("limiter mitigate eth0"));
    }
}

#[test]
fn a_flood_that_is_seldom_sampled_beside_a_larger_one_is_not_said_to_have_paused() {
    let mut server = Server::under(PLAIN);
    server.after(2, &[(reflected, 20_000), (forged_syn, 250_000)]);
    let floods = server.after(1, &[(reflected, 1000), (forged_syn, 250_000)]);
    assert!(floods.len() == 2 && floods[1].size().packets > 0.0, "{floods:?}");
}
