//! Tells which frames the capturing host merged, and how large their packets were on the wire.
//!
//! XDP sees packets before the host merges them (GRO), and tcpdump sees them after. A capture holds
//! neither the MTU nor the size of a segment, so both are inferred from each flow.
//!
//! It takes the size that divides a frame exactly: the MSS of the flow's SYN, the size of its
//! unmerged packets, or a full packet at an MTU of 1500, 9000 or 9001. Otherwise it takes the size
//! that it last found for the flow. A frame that nothing explains is a jumbo frame up to 9,216
//! bytes, unless other flows show merging and none shows jumbo frames.

use std::num::NonZero;

use lru::LruCache;

use super::segments::Segmentable;

pub const USUAL_MTU: usize = 1500;

/// The second is Amazon's.
const JUMBO_MTUS: [usize; 2] = [9000, 9001];

/// Switches carry nothing longer.
const LONGEST_JUMBO: usize = 9216;

/// TCP's least MSS, less room for options. It also bounds the packets that one frame can become.
const LEAST_SEGMENT: usize = 496;

/// QUIC's least. A shorter packet is more likely a whole message than a full segment.
const LEAST_FULL_PAYLOAD: usize = 1200;

const FLOWS_REMEMBERED: NonZero<usize> = NonZero::new(1 << 16).unwrap();

#[derive(Clone, Copy, Default)]
pub struct MergedFrames {
    pub frames: u64,
    /// What those frames were on the wire.
    pub packets: u64,
    /// The frames that were cut to the usual MTU for want of evidence.
    pub assumed: u64,
    /// Frames over the usual MTU that were left whole, though the real MTU is not known.
    pub taken_as_jumbo: u64,
}

/// Sizes of payload.
#[derive(Default)]
struct Flow {
    /// The MSS in its SYN.
    announced: Option<usize>,
    /// Its longest packet within the usual MTU.
    longest_whole: Option<usize>,
    /// The segment size that last explained a frame exactly.
    confirmed: Option<usize>,
}

pub struct Unmerger {
    mtu: Option<usize>,
    flows: LruCache<u64, Flow>,
    /// A frame too long for any link was made of packets within the usual MTU.
    has_usual_link: bool,
    has_jumbo_link: bool,
    pub counts: MergedFrames,
}

impl Unmerger {
    pub fn new(mtu: Option<u16>) -> Self {
        Self {
            mtu: mtu.map(usize::from),
            flows: LruCache::sparse(FLOWS_REMEMBERED),
            has_usual_link: false,
            has_jumbo_link: false,
            counts: MergedFrames::default(),
        }
    }

    /// The payload of each packet that `frame` was on the wire. Nothing, if it was one packet.
    pub fn segment_size(&mut self, frame: &Segmentable) -> Option<usize> {
        let payload = frame.payload_length();
        if let Some(announced) = frame.announced_size() {
            self.flows.put(frame.flow(), Flow { announced: Some(announced), ..Flow::default() });
            return None;
        }
        if payload < LEAST_SEGMENT {
            return None;
        }
        let size = self.infer(frame).filter(|size| *size < payload);
        if let Some(size) = size {
            self.counts.frames += 1;
            self.counts.packets += payload.div_ceil(size) as u64;
        } else if self.mtu.is_none() && frame.header_length() + payload > USUAL_MTU {
            self.counts.taken_as_jumbo += 1;
        }
        size
    }

    fn infer(&mut self, frame: &Segmentable) -> Option<usize> {
        let headers = frame.header_length();
        let payload = frame.payload_length();
        let length = headers + payload;
        let longest = self.mtu.unwrap_or(LONGEST_JUMBO);
        let is_possible = |size: &usize| *size >= LEAST_SEGMENT && headers + size <= longest;
        let divides = |size: &usize| payload.is_multiple_of(*size);
        let full_under = |mtu: usize| mtu.checked_sub(headers).filter(is_possible);

        let flow = self.flows.get_or_insert_mut(frame.flow(), Flow::default);
        let announced = flow.announced.and_then(|mss| mss.checked_sub(frame.option_length()));
        let announced = announced.filter(is_possible);
        if length <= longest.min(USUAL_MTU) {
            // A peer may send more than it asks for, so only an exact multiple counts here.
            let size = announced.filter(divides);
            if size.is_none() && payload >= LEAST_FULL_PAYLOAD {
                flow.longest_whole = flow.longest_whole.max(Some(payload));
            }
            return size;
        }

        let known = flow.confirmed.or(announced).filter(is_possible);
        let given = self.mtu.and_then(full_under);
        if known.or(given).is_some_and(|size| payload < size) {
            return None;
        }
        let neighbour = flow.longest_whole.filter(is_possible);
        let [jumbo, other_jumbo] = JUMBO_MTUS.map(full_under);
        let candidates = [known, given, neighbour, full_under(USUAL_MTU), jumbo, other_jumbo];
        if let Some(size) = candidates.into_iter().flatten().find(divides) {
            flow.confirmed = Some(size);
            let is_jumbo = headers + size > USUAL_MTU;
            self.has_jumbo_link |= is_jumbo;
            self.has_usual_link |= !is_jumbo && length > LONGEST_JUMBO;
            return Some(size);
        }
        if let Some(size) = known.or(given) {
            return Some(size);
        }
        let is_merged = length > longest || (self.has_usual_link && !self.has_jumbo_link);
        let size = neighbour.or(full_under(USUAL_MTU)).filter(|_| is_merged)?;
        self.counts.assumed += 1;
        Some(size)
    }
}
