//! Recognises one packet that was captured on several devices, such as a bridge and its port.
//!
//! A flood may repeat one packet exactly, so equal bytes alone prove nothing. Equal packets count
//! as often as the device that saw most of them.

use std::hash::BuildHasher;

use foldhash::{HashMap, quality::FixedState};
use pcap_file::DataLink;

use super::{frame::Contents, reader::Record};

/// Long enough for a forwarded packet to get through a queue, and shorter than TCP's least timeout.
const WINDOW_NANOSECONDS: u64 = 50_000_000;

/// A bridge's copy follows within microseconds. A slower repeat is not worth a warning.
const SUSPECT_NANOSECONDS: u64 = 1_000_000;

/// Sightings in each of the two generations.
const ROOM: usize = 1 << 16;

/// Any further device that sees a packet is taken to have a copy.
const MOST_DEVICES: usize = 64;

/// Enough to take in TCP's sequence numbers and checksum, and little enough for any snap length.
const TRANSPORT_BYTES: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device {
    interface: Option<u32>,
    /// The kernel's number for it, which only Linux cooked v2 gives.
    index: Option<[u8; 4]>,
    is_outgoing: bool,
    /// Linux cooked v1 mixes all devices, and names none.
    is_mixed: bool,
}

impl Device {
    /// Nothing, in a capture of one device.
    pub fn of(record: &Record) -> Option<Self> {
        const OUTGOING: u8 = 4;
        let interface = record.interface;
        let data = &*record.data;
        let (index, packet_type) = match record.link {
            DataLink::LINUX_SLL => (None, data.get(1)),
            DataLink::LINUX_SLL2 => (data.get(4..8)?.try_into().ok(), data.get(10)),
            _ if interface.is_some() => (None, None),
            _ => return None,
        };
        let is_mixed = record.link == DataLink::LINUX_SLL;
        Some(Self { interface, index, is_outgoing: packet_type == Some(&OUTGOING), is_mixed })
    }
}

pub enum Sighting {
    New,
    Copy,
    /// A copy or a repeat: the capture does not say.
    Suspect,
}

/// Equal packets, each within the window of the one before.
#[derive(Default)]
struct Run {
    last_time: u64,
    counted: u64,
    by_device: Vec<(Device, u64)>,
}

#[derive(Default)]
pub struct Copies {
    recent: HashMap<u64, Run>,
    older: HashMap<u64, Run>,
    /// How much of its room `recent` has used.
    used: usize,
    recent_since: u64,
}

impl Copies {
    /// `now` never steps back.
    pub fn sight(&mut self, now: u64, device: Device, contents: Contents) -> Sighting {
        if self.used >= ROOM || now - self.recent_since > WINDOW_NANOSECONDS {
            self.older = std::mem::take(&mut self.recent);
            self.used = 0;
            self.recent_since = now;
        }
        let run = self.recent.entry(fingerprint(contents)).or_insert_with_key(|fingerprint| {
            let run = self.older.remove(fingerprint).unwrap_or_default();
            self.used += run.by_device.len();
            run
        });
        let gap = now - std::mem::replace(&mut run.last_time, now);
        if gap > WINDOW_NANOSECONDS {
            run.counted = 0;
            run.by_device.clear();
        }
        let seen = match run.by_device.iter().position(|(other, _)| *other == device) {
            Some(at) => &mut run.by_device[at].1,
            None if run.by_device.len() == MOST_DEVICES => return Sighting::Copy,
            None => {
                self.used += 1;
                &mut run.by_device.push_mut((device, 0)).1
            }
        };
        *seen += 1;
        if *seen <= run.counted {
            return Sighting::Copy;
        }
        run.counted = *seen;
        let is_suspect = device.is_mixed && *seen > 1 && gap <= SUSPECT_NANOSECONDS;
        if is_suspect { Sighting::Suspect } else { Sighting::New }
    }
}

/// Leaves out what changes on the way through a host: tags, padding, the TTL and the marks.
fn fingerprint(contents: Contents) -> u64 {
    const ARP_LENGTH: usize = 28;
    let packet = contents.bytes.get(contents.start..).unwrap_or_default();
    let mut start = [0; 40 + TRANSPORT_BYTES];
    let captured = packet.len().min(start.len());
    start[..captured].copy_from_slice(&packet[..captured]);
    let number_at = |at: usize| usize::from(u16::from_be_bytes([start[at], start[at + 1]]));
    let end = match start[0] >> 4 {
        4 => {
            // A length of zero stands for one that does not fit the field.
            let length = Some(number_at(2)).filter(|length| *length >= 20).unwrap_or(usize::MAX);
            [start[1], start[8], start[10], start[11]] = [0; 4];
            length.min(20 + TRANSPORT_BYTES)
        }
        6 => {
            [start[0], start[1], start[7]] = [0x60, start[1] & 0x0f, 0];
            start.len()
        }
        _ => ARP_LENGTH,
    };
    FixedState::default().hash_one(&start[..end])
}
