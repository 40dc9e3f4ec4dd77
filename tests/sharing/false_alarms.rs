//! Made-up days of honest traffic. With `--nocapture` these print the figures of docs/attack.md.

use std::{collections::BTreeMap, f64::consts::TAU};

use fastrand::Rng;
use limiter_tests::{
    frames::{ETHERNET_LENGTH, Frame, changed, tcp, udp_between, v4},
    scripted::secs,
};
use limiter_user::stats::FloodTracker;

use super::{engine, passes};
use crate::stress::extent;

const HOUR: u32 = 3600;

#[derive(Clone, Copy, Debug)]
enum Site {
    /// 20,000 resolvers, of which a few send most, at up to 1,500 queries a second.
    Dns,
    /// Up to 80 visits a second, each from a new address.
    Web,
    /// Up to 30 players at 50 packets a second, who come and go ten at a time.
    Game,
}

/// From a seventh at 8:00 to all at 20:00. From 21:00 it triples within ten minutes, for an hour.
fn load(second: u32) -> f64 {
    let hour = f64::from(second % (24 * HOUR)) / f64::from(HOUR);
    let rush = if (21.0..22.0).contains(&hour) { ((hour - 21.0) * 6.0).min(1.0) } else { 0.0 };
    (0.57 + 0.43 * ((hour - 20.0) / 24.0 * TAU).cos()) * (1.0 + 2.0 * rush)
}

fn segment(source: u32, source_port: u16, port: u16, size: u16) -> Frame {
    let mut frame = tcp(v4(source), port, false, true);
    frame.resize(ETHERNET_LENGTH + usize::from(size), 0);
    let frame = changed(frame, ETHERNET_LENGTH + 2, &size.to_be_bytes());
    changed(frame, ETHERNET_LENGTH + 20, &source_port.to_be_bytes())
}

impl Site {
    fn add_clients(self, second: u32, random: &mut Rng, frames: &mut Vec<Frame>) {
        let busy = load(second) * (0.7 + 0.6 * random.f64());
        match self {
            Self::Dns => frames.extend((0..(1500.0 * busy) as u32).map(|_| {
                let resolver = (20_000.0 * random.f64().powi(4)) as u32;
                udp_between(v4(resolver << 8), random.u16(1024..), 53, random.usize(30..110))
            })),
            Self::Web => (0..(80.0 * busy) as u32).for_each(|_| {
                let visitor = random.u32(..1 << 24);
                let port = random.u16(32_768..);
                frames.push(tcp(v4(visitor), 443, true, false));
                let sizes = [570, 140, 700].into_iter().chain(vec![52; random.usize(4..24)]);
                frames.extend(sizes.map(|size| segment(visitor, port, 443, size)));
            }),
            Self::Game => {
                let round = second / 900;
                let players = 10 * (3.0 * load(second - second % 60)).round() as u32;
                frames.extend((0..players * 50).map(|packet| {
                    let player = round * 100 + packet / 50;
                    udp_between(v4(player << 8), 27_005, 27_015, random.usize(40..160))
                }));
            }
        }
    }
}

/// Each hour has these, of 15 s each, at 5,000 packets a second.
fn transfer(second: u32) -> Option<Frame> {
    let peer = 0xff_0000 + second / HOUR;
    Some(match second % HOUR / 15 {
        // A download, and one over QUIC.
        8 => segment(peer, 443, 50_000, 1500),
        12 => udp_between(v4(peer), 443, 50_001, 1252),
        // A backup to this host, one through a tunnel, and the ACKs of one from this host.
        16 => segment(peer, 50_002, 22, 1500),
        20 => udp_between(v4(peer), 51_820, 51_820, 1424),
        24 => segment(peer, 22, 50_003, 52),
        _ => return None,
    })
}

/// The start of each alarm, and what it named.
fn alarms(site: Site, seconds: u32) -> Vec<(u32, Option<String>)> {
    const START: u32 = 21 * HOUR - 30;
    let engine = engine("--rate 100kpps");
    let mut random = Rng::with_seed(5);
    let nanoseconds = |second: u32| secs(second.into()).as_nanos() as u64;
    let mut tracker = FloodTracker::new(engine.view(), "eth0", nanoseconds(START));
    let mut alarms = BTreeMap::new();
    let mut frames = Vec::new();
    for second in START..START + seconds {
        frames.clear();
        site.add_clients(second, &mut random, &mut frames);
        let bulk = transfer(second);
        let mut all: Vec<_> =
            frames.iter().chain(bulk.iter().flat_map(|frame| [frame; 5000])).collect();
        random.shuffle(&mut all);
        for (index, frame) in all.iter().enumerate() {
            passes(&engine, secs(f64::from(second) + index as f64 / all.len() as f64), frame);
        }
        for flood in tracker.update(engine.view(), nanoseconds(second + 1)) {
            alarms.entry(flood.serial).or_insert((second, flood.traffic));
        }
    }
    alarms.into_values().collect()
}

fn assert_raises_none(site: Site) {
    let seconds = extent(720, 24 * HOUR as usize) as u32;
    let alarms = alarms(site, seconds);
    println!("{site:?}: {} alarms in {seconds} s", alarms.len());
    assert_eq!(alarms, []);
}

#[test]
fn transfers_and_a_busy_evening_raise_no_alarm_on_a_dns_server() {
    assert_raises_none(Site::Dns);
}

#[test]
fn transfers_and_a_busy_evening_raise_no_alarm_on_a_web_server() {
    assert_raises_none(Site::Web);
}

#[test]
fn transfers_and_a_busy_evening_raise_no_alarm_on_a_game_server() {
    assert_raises_none(Site::Game);
}
