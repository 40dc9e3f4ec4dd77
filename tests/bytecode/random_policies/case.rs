//! A random policy and the traffic to send it, from one seed.
//!
//! Time moves in whole steps, and every rate is a whole number of the data path's units a step, so
//! nothing is rounded. A step is at least one of replay's ticks, so a cached refusal never outlives
//! the instant at which it was right.

use std::{net::IpAddr, time::Duration};

use fastrand::Rng;
use limiter_tests::frames::{ETHERNET_LENGTH, Frame, ip, udp_between};

/// Every rate is an amount in this many steps.
pub const PERIOD: i64 = 64;

pub const LARGEST_PACKET: i64 = 1448;

/// The first rule's port, which is also where a flood goes.
const FIRST_PORT: u16 = 9;

/// How long a flood has lasted when the other traffic begins.
const WARM_UP_STEPS: i64 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Per {
    Source,
    Subnet,
    All,
}

#[derive(Clone, Copy)]
pub enum Meter {
    Strict,
    Loose,
    /// Of one period.
    Window,
    Srtcm {
        excess: i64,
    },
    Trtcm {
        peak_rate: i64,
        peak_capacity: i64,
    },
}

#[derive(Clone, Copy)]
pub struct Limit {
    pub per: Per,
    pub meter: Meter,
    pub rate: i64,
    pub capacity: i64,
    /// The tokens that a packet costs, or nothing for a limit in bytes.
    pub cost: Option<i64>,
}

impl Limit {
    fn random(random: &mut Rng) -> Self {
        let kind = random.u8(..6);
        let per = random.usize(..4);
        let per = [Per::Source, Per::Source, Per::Subnet, Per::All][per];
        // A shared limit is larger, or it would hide the others.
        let sharers = [1, 3, 10][per as usize];
        let cost = random.bool().then(|| random.i64(1..=3));
        let capacity = |random: &mut Rng| match cost {
            Some(cost) => random.i64(cost..=6 * cost * sharers),
            None => random.i64(500..=5000 * sharers),
        };
        let rate = |random: &mut Rng| {
            let most = sharers << if random.u8(..6) == 0 { 16 } else { 4 };
            random.i64(1..=most) * if cost.is_some() { 1 } else { 8 * PERIOD }
        };
        let bucket = Self {
            per,
            meter: Meter::Strict,
            rate: rate(random),
            capacity: capacity(random),
            cost,
        };
        let meter = match kind {
            0 | 1 => Meter::Strict,
            2 => Meter::Loose,
            3 => Meter::Srtcm { excess: capacity(random) },
            4 => {
                let peak_rate = bucket.rate + rate(random);
                Meter::Trtcm { peak_rate, peak_capacity: capacity(random) }
            }
            _ => {
                let count = random.i64(1..=8 * sharers);
                return Self {
                    per,
                    meter: Meter::Window,
                    rate: count,
                    capacity: count,
                    cost: Some(1),
                };
            }
        };
        Self { meter, ..bucket }
    }

    /// At the shortest step a packet is paid off within 20 ms, so a flood leaves no debts behind.
    fn quick(random: &mut Rng) -> Self {
        let cost = random.bool().then(|| random.i64(1..=3));
        let (rate, capacity) = match cost {
            Some(cost) => (random.i64(13..100) * cost, random.i64(cost..=6 * cost)),
            None => (random.i64(800..4000) * PERIOD, random.i64(500..=5000)),
        };
        Self { per: Per::Source, meter: Meter::Strict, rate, capacity, cost }
    }

    /// The one place where a limit is written out.
    fn text(&self, step: Duration, is_first_come: bool) -> String {
        let unit = self.cost.map_or("B", |_| "");
        let period = (step * PERIOD as u32).as_millis();
        let rate = |amount| format!("'{amount}{unit}/{period}ms'");
        let per = ["source", "subnet", "all"][self.per as usize];
        let mut keys = vec![format!("per = '{per}'"), format!("rate = {}", rate(self.rate))];
        keys.push(match self.meter {
            Meter::Strict => "conformance = 'strict'".into(),
            Meter::Loose => "conformance = 'loose'".into(),
            Meter::Window => "meter = 'sliding-window'".into(),
            Meter::Srtcm { excess } => format!("meter = 'srtcm', excess_capacity = {excess}"),
            Meter::Trtcm { peak_rate, peak_capacity } => format!(
                "meter = 'trtcm', peak_rate = {}, peak_capacity = {peak_capacity}",
                rate(peak_rate)
            ),
        });
        if is_first_come && per != "source" {
            keys.push("share = 'first-come'".into());
        }
        if !matches!(self.meter, Meter::Window) {
            keys.push(format!("capacity = {}", self.capacity));
            keys.extend(self.cost.map(|cost| format!("cost = {cost}")));
        }
        format!("{{ {} }}", keys.join(", "))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    /// In steps.
    pub time: i64,
    pub rule: usize,
    pub source: IpAddr,
    /// From the IP header on.
    pub size: i64,
    /// Whether a surge of forged sources comes just before it.
    pub follows_surge: bool,
}

impl Packet {
    pub fn frame(&self) -> Frame {
        let headers = if self.source.is_ipv4() { 28 } else { 48 };
        let port = FIRST_PORT + self.rule as u16;
        let frame = udp_between(self.source, 40_000, port, self.size as usize - headers);
        assert_eq!(frame.len(), ETHERNET_LENGTH + self.size as usize);
        frame
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Room {
    Plenty,
    Tiny,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    Calm,
    Flood,
}

pub struct Case {
    seed: u64,
    pub room: Room,
    pub slots: u32,
    pub step: Duration,
    pub rules: Vec<Vec<Limit>>,
    pub packets: Vec<Packet>,
}

impl Case {
    pub fn new(seed: u64, room: Room, load: Load) -> Self {
        let random = &mut Rng::with_seed(seed);
        let mut rules: Vec<Vec<_>> = (0..random.usize(1..=3))
            .map(|_| (0..random.usize(1..=4)).map(|_| Limit::random(random)).collect())
            .collect();
        let mut step = Duration::from_millis([4, 40, 1000, 200_000][random.usize(..4)]);
        if load == Load::Flood {
            rules[0] = vec![Limit::quick(random)];
            step = Duration::from_millis(4);
        }
        let (slots, crowd) = match room {
            Room::Plenty => (1 << 17, 24),
            Room::Tiny => (8 * random.u32(1..=8), 200),
        };
        let packets = traffic(random, rules.len(), crowd, load);
        Self { seed, room, slots, step, rules, packets }
    }

    /// For a real clock: every rate is so much a day, and every packet comes at once.
    pub fn within_an_instant(mut self) -> Self {
        self.step = Duration::from_secs(86_400) / PERIOD as u32;
        self.packets.iter_mut().for_each(|packet| packet.time = 0);
        self
    }

    pub fn time_of(&self, packet: &Packet) -> Duration {
        self.step * packet.time as u32
    }

    /// The model knows nothing of fair sharing.
    pub fn policy(&self) -> String {
        self.text(true)
    }

    /// It has no key for a way of sharing, and is first-come anyway.
    pub fn policy_for_the_previous_release(&self) -> String {
        self.text(false)
    }

    fn text(&self, is_first_come: bool) -> String {
        let mut text =
            String::from(if self.room == Room::Tiny { "window_sources = 8\n" } else { "" });
        for (port, limits) in (FIRST_PORT..).zip(&self.rules) {
            let limits: Vec<_> =
                limits.iter().map(|limit| limit.text(self.step, is_first_come)).collect();
            text += &format!("[[rule]]\nname = 'to-{port}'\nprotocol = 'udp'\nport = {port}\n");
            text += &format!("limit = [\n  {}\n]\n", limits.join(",\n  "));
        }
        text
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { seed, slots, step, .. } = self;
        write!(f, "seed {seed}, {slots} slots, steps of {step:?}\n{}", self.policy())
    }
}

/// Bursts, half of them from four busy sources, with a pause now and then.
fn traffic(random: &mut Rng, rules: usize, crowd: u32, load: Load) -> Vec<Packet> {
    let mut packets = Vec::new();
    let mut time = 0;
    for burst in 0..1500 {
        let is_warming_up = load == Load::Flood && burst <= 4;
        time += match random.u32(..200) {
            _ if is_warming_up => WARM_UP_STEPS / 4,
            0 => random.i64(1..=5 * PERIOD),
            1..80 => random.i64(1..=3),
            _ => 0,
        };
        let among = if random.bool() { 4 } else { crowd };
        let source = source(random.u32(..among));
        let rule = random.usize(..rules);
        let has_surge = is_warming_up || (load == Load::Flood && random.u32(..150) == 0);
        for index in 0..random.usize(1..=3) {
            let size = random.i64(48..=LARGEST_PACKET);
            packets.push(Packet {
                time,
                rule,
                source,
                size,
                follows_surge: has_surge && index == 0,
            });
        }
    }
    packets
}

/// A few sources to a subnet, in both families. Some IPv6 sources have two addresses.
fn source(number: u32) -> IpAddr {
    let subnet = number / 9;
    let host = number % 9;
    match host % 3 {
        0 => ip(&format!("fd00:0:{subnet}:{}::{host}", host / 6)),
        _ => ip(&format!("10.0.{subnet}.{host}")),
    }
}
