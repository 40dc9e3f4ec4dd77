//! Reads the sample that is always taken.

use std::{collections::BTreeMap, fmt};

use limiter_common::{
    layout::{
        survey::{HEAD_BYTES, Sample, SampleSlot},
        word::Word,
    },
    survey::{
        part::{BANDS, Kind, Part},
        rates::PERIOD_BITS,
    },
};
use serde::{Deserialize, Serialize};

use crate::{plan::View, policy::Protocol};

const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub packets: f64,
    pub bits: f64,
}

impl Rates {
    pub fn times(self, factor: f64) -> Self {
        Self { packets: self.packets * factor, bits: self.bits * factor }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { packets: self.packets + other.packets, bits: self.bits + other.bits }
    }
}

/// The samples of one stretch of time.
#[derive(Clone, Default)]
pub struct Samples {
    pub all: Vec<Sample>,
    pub seconds: f64,
}

impl Samples {
    /// Of the last `span` nanoseconds, or as much of that as the ring holds.
    pub fn read(view: View, span: u64, now: u64) -> Self {
        let slots = view.survey.map_or(&[][..], |survey| survey.samples);
        let mut all: Vec<_> = slots.iter().filter_map(sample_in).collect();
        let is_full =
            view.survey.is_some_and(|survey| survey.state.written.get() > slots.len() as u64);
        let oldest = all.iter().map(|sample| sample.time).min().filter(|_| is_full);
        let from = now.saturating_sub(span).max(oldest.unwrap_or(0));
        all.retain(|sample| (from..=now).contains(&sample.time));
        Self { all, seconds: now.saturating_sub(from).max(1) as f64 / SECOND as f64 }
    }

    pub fn only(&self, is_wanted: impl Fn(&Sample) -> bool) -> Self {
        Self { all: self.all.iter().copied().filter(is_wanted).collect(), seconds: self.seconds }
    }

    pub fn by<K: Ord>(&self, key: impl Fn(&Sample) -> K) -> BTreeMap<K, Self> {
        let mut groups = BTreeMap::new();
        for sample in &self.all {
            let empty = || Self { all: Vec::new(), seconds: self.seconds };
            groups.entry(key(sample)).or_insert_with(empty).all.push(*sample);
        }
        groups
    }

    /// Or a few more, if there are few.
    pub fn latest_quarter(&self) -> Self {
        const FEWEST: usize = 32;
        let mut all = self.all.clone();
        all.sort_unstable_by_key(|sample| std::cmp::Reverse(sample.time));
        all.truncate((all.len() / 4).max(FEWEST));
        Self { all, seconds: self.seconds / 4.0 }
    }

    pub fn packets(&self) -> u64 {
        self.all.iter().map(|sample| u64::from(sample.weight)).sum()
    }

    pub fn rates(&self) -> Rates {
        let bytes: u64 =
            self.all.iter().map(|sample| u64::from(sample.weight) * u64::from(sample.size)).sum();
        let total = Rates { packets: self.packets() as f64, bits: bytes as f64 * 8.0 };
        if self.all.is_empty() { total } else { total.times(1.0 / self.seconds) }
    }

    /// Of the packets, from 0 to 1.
    pub fn share(&self, is_counted: impl Fn(&Sample) -> bool) -> f64 {
        self.only(is_counted).packets() as f64 / self.packets().max(1) as f64
    }

    pub fn passed(&self) -> Self {
        self.only(|sample| !sample.is(Sample::DROPPED))
    }

    pub fn dropped(&self) -> Self {
        self.only(|sample| sample.is(Sample::DROPPED))
    }

    pub fn incoming(&self) -> Self {
        self.only(|sample| !sample.is(Sample::OUTGOING))
    }

    /// The share of known sources' packets that passes, if they send any.
    pub fn known_passing(&self) -> Option<f64> {
        let known = self.only(|sample| sample.is(Sample::KNOWN) && !sample.is(Sample::OUTGOING));
        (!known.all.is_empty()).then(|| known.share(|sample| !sample.is(Sample::DROPPED)))
    }

    /// An IPv6 source is its /64 here.
    pub fn by_source(&self) -> BTreeMap<u64, Self> {
        self.by(|sample| sample.source.high)
    }

    /// About how many other packets each packet's source has sent, judged by how often two samples
    /// have the same. A client among a forged flood must not outweigh it, so none counts for much.
    pub fn repeats(&self) -> f64 {
        let count = self.all.len().max(1) as f64;
        let groups = self.by_source().into_values().map(|samples| samples.all.len());
        let repeated: usize = groups.filter(|samples| *samples > 1).sum();
        let chance = (repeated as f64 / count).min(0.999_999);
        -(1.0 - chance).ln() * self.packets() as f64 / count
    }
}

/// Nothing for a slot that is empty, or is being written.
fn sample_in(slot: &SampleSlot) -> Option<Sample> {
    let sample: Sample = bytemuck::cast(slot.sample.each_ref().map(Word::get));
    (sample.time != 0 && sample.time == slot.sample[0].get()).then_some(sample)
}

/// The starts of the frames that were sampled after `since`, in order.
pub fn frames(view: View, since: u64) -> Vec<(Sample, Vec<u8>)> {
    let slots = view.survey.map_or(&[][..], |survey| survey.samples);
    let frames = slots.iter().filter_map(|slot| {
        let sample = sample_in(slot).filter(|sample| sample.time > since)?;
        let head: [u8; HEAD_BYTES] = bytemuck::cast(slot.head.each_ref().map(Word::get));
        let length = HEAD_BYTES.min(sample.frame_length as usize);
        (sample.time == slot.sample[0].get()).then(|| (sample, head[..length].to_vec()))
    });
    let mut frames: Vec<_> = frames.collect();
    frames.sort_by_key(|(sample, _)| sample.time);
    frames
}

/// Incoming traffic of one protocol, port and band of sizes.
#[derive(Clone, Debug, Serialize)]
pub struct PartReport {
    /// Such as `UDP from port 123`.
    pub traffic: String,
    pub sizes: String,
    pub passed: Rates,
    pub dropped: Rates,
    /// Packets a second.
    pub usual: f64,
}

impl PartReport {
    /// The largest first.
    pub fn all(view: View, samples: &Samples) -> Vec<Self> {
        let parts = samples.incoming().by(Part::of).into_iter().map(|(part, samples)| Self {
            traffic: Stream::from(part).to_string(),
            sizes: sizes(part.band.into()),
            passed: samples.passed().rates(),
            dropped: samples.dropped().rates(),
            usual: view.survey.map_or(0.0, |survey| {
                per_second(survey.state.parts[part.place(view.environment.secret[4])].usual())
            }),
        });
        let mut parts: Vec<_> = parts.collect();
        let size = |part: &Self| part.passed.packets + part.dropped.packets;
        parts.sort_by(|a, b| size(b).total_cmp(&size(a)));
        parts
    }
}

/// From packets in a period.
pub fn per_second(packets: u64) -> f64 {
    packets as f64 * SECOND as f64 / (1u64 << PERIOD_BITS) as f64
}

fn sizes(band: usize) -> String {
    let least = band.checked_sub(1).map_or(0, |below| BANDS[below]);
    BANDS.get(band).map_or(format!("{least}+"), |next| format!("{least}-{}", next - 1))
}

/// The parts of one protocol and port, of every size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream {
    pub kind: Kind,
    /// Nothing stands for many ports.
    pub port: Option<u16>,
    pub is_source_port: bool,
}

impl From<Part> for Stream {
    fn from(Part { kind, port, is_source_port, .. }: Part) -> Self {
        Self { kind, port: Some(port), is_source_port }
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = match (self.kind, self.port) {
            (Kind::Udp, _) => "UDP",
            (Kind::Syn, _) => "TCP SYN",
            (Kind::SynAck, _) => "TCP SYN-ACK",
            (Kind::Tcp, _) => "TCP",
            (Kind::Icmp, _) => return f.write_str("ICMP"),
            (Kind::Unreadable, _) => return f.write_str("fragments"),
            (Kind::NotIp, _) => return f.write_str("ARP and other frames"),
            (Kind::OtherIp, None) => return f.write_str("other protocols"),
            (Kind::OtherIp, Some(number)) => {
                return write!(f, "protocol {}", Protocol(vec![number as u8]));
            }
        };
        match self.port {
            None => write!(f, "{name} to many ports"),
            Some(0) => write!(f, "{name} to high ports"),
            Some(port) if self.is_source_port => write!(f, "{name} from port {port}"),
            Some(port) => write!(f, "{name} to port {port}"),
        }
    }
}
