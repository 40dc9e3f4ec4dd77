//! Honest clients and a flood, a millisecond at a time, and how each of them fares.

use std::{net::IpAddr, time::Duration};

use fastrand::Rng;

use crate::frames::{self, ETHERNET_LENGTH, Frame, ip, v4};

pub const LIMITS: &str = "--rate 1000pps --total-rate 10000pps";

/// Milliseconds from a new client's first try to each of its three.
const TRIES: [u64; 3] = [0, 400, 1200];

const CLIENT_TTL: u8 = 52;

const FIRST_OF_THE_FLOOD: u32 = 1 << 21;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flood {
    /// One packet from each random address, like the clients' in every other way.
    Forged,
    /// Each address sends so many, as far apart as a client's retries.
    Repeated(usize),
    /// Forged, with a random source port, size and TTL.
    Varied,
    /// Addresses that send 100 packets a second each.
    Botnet,
    /// The same, which send one a second before the flood.
    QuietBots,
    /// Forged, and without the options that the clients' SYNs have.
    BareSyns,
    /// 50,000 addresses that answer from port 123, with 468 bytes.
    Reflection,
    /// In the known clients' names, from this TTL or else from a random one.
    Impersonation(Option<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    Steady,
    /// Milliseconds on, and then off.
    Pulses(u64, u64),
    /// Rises from nothing over so many milliseconds.
    Ramp(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub flood: Flood,
    pub course: Course,
    pub flood_per_second: u64,
    /// They send 1 to 30 packets a second each, and 8.6 on average.
    pub known_clients: u32,
    pub new_clients_per_second: u64,
    /// In milliseconds: the time before the flood, and the flood's own.
    pub calm: u64,
    pub length: u64,
    /// What is sent earlier in the flood than this is not counted.
    pub counted_from: u64,
    /// How much further away the clients are once the flood has begun.
    pub added_hops: u8,
    pub is_ipv6: bool,
    pub is_tcp: bool,
}

/// Shares from 0 to 1, and the packets a second that arrived from everyone.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub known_packets: f64,
    pub new_clients: f64,
    pub first_tries: f64,
    pub per_second: f64,
    /// During the whole flood.
    pub arrived: u64,
}

#[derive(Clone, Copy)]
enum Sender {
    Known,
    New(usize),
    Flood,
}

/// What [`Workload::run`] hands over in one millisecond.
pub type Deliver<'a> = dyn FnMut(Duration, &[Frame]) -> Vec<bool> + 'a;

impl Workload {
    /// Twenty times the total of [`LIMITS`].
    pub fn of(flood: Flood) -> Self {
        Self {
            flood,
            course: Course::Steady,
            flood_per_second: 200_000,
            known_clients: 500,
            new_clients_per_second: 200,
            calm: 5000,
            length: 5000,
            counted_from: 1000,
            added_hops: 0,
            is_ipv6: false,
            is_tcp: false,
        }
    }

    /// `deliver` sends a millisecond's frames, and says which of them arrived.
    pub fn run(&self, deliver: &mut Deliver) -> Outcome {
        let mut random = Rng::with_seed(1);
        let template = self.template();
        let new_clients = (self.length * self.new_clients_per_second / 1000) as usize + 1;
        let mut is_served = vec![false; new_clients];
        let mut tries = vec![0; new_clients];
        let mut known = [0u64; 2];
        let mut counted = 0;
        let mut arrived = 0;
        let mut senders = Vec::new();
        let mut frames = Vec::<Frame>::new();
        for now in 0..self.calm + self.length {
            let elapsed = now.checked_sub(self.calm);
            senders.clear();
            senders.extend(self.known_senders(now).map(|client| (Sender::Known, client)));
            if let Some(elapsed) = elapsed {
                let waiting = self.new_senders(elapsed).filter(|client| !is_served[*client]);
                senders
                    .extend(waiting.map(|client| (Sender::New(client), 1 << 20 | client as u32)));
                senders.extend(
                    self.flood_senders(elapsed, &mut random).map(|frame| (Sender::Flood, frame)),
                );
            } else if self.flood == Flood::QuietBots {
                let bots = (now as u32 % 1000..self.bots()).step_by(1000);
                senders.extend(bots.map(|bot| (Sender::Flood, FIRST_OF_THE_FLOOD + bot)));
            }
            random.shuffle(&mut senders);
            frames.resize(senders.len(), Frame::new());
            for (frame, (sender, source)) in frames.iter_mut().zip(&senders) {
                let hops = if elapsed.is_some() { self.added_hops } else { 0 };
                let client_ttl = (!matches!(sender, Sender::Flood)).then_some(CLIENT_TTL - hops);
                self.fill(frame, &template, *source, client_ttl, &mut random);
            }
            let is_counted = elapsed.is_some_and(|elapsed| elapsed >= self.counted_from);
            let verdicts = deliver(Duration::from_millis(now), &frames);
            for ((sender, _), has_arrived) in senders.iter().zip(verdicts) {
                match *sender {
                    Sender::Known if is_counted => known[usize::from(has_arrived)] += 1,
                    Sender::New(client) => {
                        is_served[client] |= has_arrived;
                        tries[client] += 1;
                    }
                    _ => {}
                }
                counted += u64::from(has_arrived && is_counted);
                arrived += u64::from(has_arrived && elapsed.is_some());
            }
        }
        // Those who had time for all their tries.
        let client_at = |elapsed| (elapsed * self.new_clients_per_second / 1000) as usize;
        let new = client_at(self.counted_from)..client_at(self.length - TRIES[2]);
        let served_within = |most: usize| {
            let served = new.clone().filter(|client| is_served[*client] && tries[*client] <= most);
            served.count() as f64 / new.len() as f64
        };
        Outcome {
            known_packets: known[1] as f64 / (known[0] + known[1]) as f64,
            new_clients: served_within(TRIES.len()),
            first_tries: served_within(1),
            per_second: counted as f64 * 1000.0 / (self.length - self.counted_from) as f64,
            arrived,
        }
    }

    pub fn forged_frame(&self) -> Frame {
        let mut frame = Frame::new();
        self.fill(&mut frame, &self.template(), 0, None, &mut Rng::with_seed(1));
        frame
    }

    /// The address of a known client, or of any other sender by its number.
    pub fn address(&self, source: u32) -> IpAddr {
        // Spread out, so that no subnet has many.
        let spread = source.wrapping_add(1).wrapping_mul(0x9e37_79b1);
        match self.is_ipv6 {
            true => IpAddr::V6((0x2001_0db8 << 96 | u128::from(spread) << 64 | 1).into()),
            false => IpAddr::V4(spread.into()),
        }
    }

    fn known_senders(&self, now: u64) -> impl Iterator<Item = u32> {
        (0..self.known_clients).filter(move |client| {
            // In thousandths of a packet a second: from 1 to 30, with most near the low end.
            let rank = (f64::from(*client) + 0.5) / f64::from(self.known_clients);
            let rate = (1000.0 + 29_000.0 * rank.powf(2.8)) as u64;
            let sent_by = |now: u64| (now * rate + u64::from(*client) * 618_034) / 1_000_000;
            sent_by(now + 1) > sent_by(now)
        })
    }

    fn new_senders(&self, elapsed: u64) -> impl Iterator<Item = usize> {
        let per_second = self.new_clients_per_second;
        let started = TRIES.into_iter().filter_map(move |delay| elapsed.checked_sub(delay));
        started.flat_map(move |at| {
            (at * per_second / 1000..(at + 1) * per_second / 1000).map(|number| number as usize)
        })
    }

    fn flood_senders(&self, elapsed: u64, random: &mut Rng) -> impl Iterator<Item = u32> {
        const FIRST: u32 = FIRST_OF_THE_FLOOD;
        let most = self.flood_per_second / 1000;
        let count = match self.course {
            Course::Pulses(on, off) if elapsed % (on + off) >= on => 0,
            Course::Ramp(length) => (most * elapsed / length).min(most),
            _ => most,
        };
        (0..count).map(move |packet| match self.flood {
            Flood::Forged | Flood::Varied | Flood::BareSyns => random.u32(FIRST..),
            Flood::Repeated(times) => {
                let nth = packet % times as u64;
                let each = most / times as u64;
                FIRST + ((elapsed + 400 * nth) * (each + 1) + packet / times as u64) as u32
            }
            Flood::Botnet | Flood::QuietBots => FIRST + random.u32(..self.bots()),
            Flood::Reflection => FIRST + random.u32(..50_000),
            Flood::Impersonation(_) => random.u32(..self.known_clients),
        })
    }

    fn bots(&self) -> u32 {
        (self.flood_per_second / 100) as u32
    }

    fn template(&self) -> Frame {
        let source = if self.is_ipv6 { ip("2001:db8::1") } else { v4(0) };
        if self.is_tcp {
            frames::tcp(source, 53, true, false)
        } else {
            frames::udp_between(source, 40_000, 53, 0)
        }
    }

    /// The flood has no `client_ttl`. Checksums stay as in the template, as nothing here reads them.
    fn fill(
        &self,
        frame: &mut Frame,
        template: &[u8],
        source: u32,
        client_ttl: Option<u8>,
        random: &mut Rng,
    ) {
        let mut size = random.usize(60..=120);
        let mut ttl = client_ttl.unwrap_or(CLIENT_TTL);
        let mut source_port = random.u16(32_768..);
        let mut port = 53;
        match self.flood {
            // Those of Windows, Linux and macOS.
            Flood::BareSyns => size = client_ttl.map_or(40, |_| [52, 60, 64][source as usize % 3]),
            _ if client_ttl.is_some() => {}
            Flood::Varied => {
                (size, ttl, source_port) = (random.usize(60..1400), random.u8(1..), random.u16(..))
            }
            Flood::Reflection => {
                (size, ttl, source_port, port) = (468, 241, 123, random.u16(1024..))
            }
            Flood::Impersonation(given) => ttl = given.unwrap_or_else(|| random.u8(1..)),
            _ => {}
        }
        frame.clear();
        frame.extend(template);
        frame.resize(ETHERNET_LENGTH + size, 0);
        let packet = &mut frame[ETHERNET_LENGTH..];
        let transport = match self.address(source) {
            IpAddr::V4(address) => {
                packet[2..4].copy_from_slice(&(size as u16).to_be_bytes());
                packet[8] = ttl;
                packet[12..16].copy_from_slice(&address.octets());
                20
            }
            IpAddr::V6(address) => {
                packet[4..6].copy_from_slice(&(size as u16 - 40).to_be_bytes());
                packet[7] = ttl;
                packet[8..24].copy_from_slice(&address.octets());
                40
            }
        };
        packet[transport..][..4]
            .copy_from_slice([source_port, port].map(u16::to_be_bytes).as_flattened());
    }
}

/// A [`Deliver`] that hands frames to `send` one by one, spread over their millisecond.
pub fn one_by_one(
    mut send: impl FnMut(Duration, &[u8]) -> bool,
) -> impl FnMut(Duration, &[Frame]) -> Vec<bool> {
    move |start, frames| {
        let gap = Duration::from_millis(1) / frames.len().max(1) as u32;
        (0..).zip(frames).map(|(index, frame)| send(start + gap * index, frame)).collect()
    }
}
