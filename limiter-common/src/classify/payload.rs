//! Looks for a rule's bytes in a packet's payload.

use bytemuck::NoUninit;

use super::LookupTables;
use crate::{
    layout::classifier::{Classifier, Pattern},
    parse::{Frame, Packet, Piece},
};

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
pub enum Finding {
    Absent = 0,
    Present,
    /// The bytes are in another fragment.
    Elsewhere,
    /// The packet had them, and its capture does not.
    NotCaptured,
}

#[inline(always)]
pub fn pattern(tables: &impl LookupTables, classifier: &Classifier, index: u32) -> Pattern {
    let start = classifier.patterns.wrapping_add(index.wrapping_mul(Pattern::ENTRIES as u32));
    let word = |offset| tables.field_entry(start.wrapping_add(offset));
    Pattern {
        rule: word(0),
        offset: word(1),
        length: word(2),
        value: [word(3), word(4)],
        mask: [word(5), word(6)],
    }
}

/// In a merged packet, `segment` says where to look. In any other it is zero.
#[inline(always)]
pub fn find(
    frame: &impl Frame,
    Packet { origin, flow, .. }: &Packet,
    pattern: &Pattern,
    segment: u32,
) -> Finding {
    let payload = flow.payload_offset + segment * frame.segment_size();
    let start = payload + pattern.offset as u32;
    let end = start + pattern.length as u32;
    if frame.segment_size() != 0 {
        if end > frame.length().min(payload + frame.segment_size()) {
            return Finding::Absent;
        }
    } else if end > origin.ip_offset() as u32 + flow.length {
        return if flow.piece == Piece::Whole { Finding::Absent } else { Finding::Elsewhere };
    }
    if end > frame.length() {
        return Finding::Elsewhere;
    }
    let Some(bytes) = frame.bytes(start, pattern.length as u32) else {
        return Finding::NotCaptured;
    };
    let [first, second]: [u64; 2] = bytemuck::cast(bytes);
    let differences = (first & pattern.mask[0] ^ pattern.value[0])
        | (second & pattern.mask[1] ^ pattern.value[1]);
    if differences == 0 { Finding::Present } else { Finding::Absent }
}
