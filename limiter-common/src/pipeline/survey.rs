//! Takes the sample that is always on: about a thousand packets a second on each busy CPU.
//!
//! Each CPU counts down a random interval, and samples at most one packet in four. The sample goes
//! to a ring, and into the usual rate of its part of the traffic. So a surge is noticed with no
//! daemon.

use bytemuck::Zeroable;

use super::share::sender;
use crate::{
    host::{Carrier, Host},
    layout::{
        counters::Reason,
        cpu::Cpu,
        key::{Family, stir},
        survey::{PARTS, SAMPLES, Sample},
    },
    opaque::bounded,
    parse::{self, Field, Packet, ip::has_ports},
    sharing::known::Standing,
    step::{apply, step},
    survey::part::{Kind, Part},
};

/// The mean number of packets for each sample, while there are few.
const LEAST_INTERVAL: u64 = 4;

/// After so many ticks the next packet is taken, or a long interval would outlast its flood.
const MOST_TICKS: u32 = 16;

/// Whether the next packet that this CPU counts is to be sampled.
#[inline(always)]
pub(super) fn is_due(host: &impl Host, cpu: &Cpu) -> bool {
    let due = cpu.sample_due.own();
    cpu.unsampled.own() >= due >> 32 || host.tick().wrapping_sub(due as u32) > MOST_TICKS
}

/// For a packet that has just been counted. Its flow has been read.
#[apply(step)]
pub(super) fn take(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    row: u32,
    reason: Reason,
) -> Option<()> {
    let mut sample = Sample::zeroed();
    describe(host, frame, packet, &mut sample);
    sample.row = row as u8;
    sample.reason = reason as u8;
    sample.flags |= Sample::DROPPED * u8::from(reason.is_drop());
    sample.time = host.now().max(1);
    sample.weight = weigh(host, sample.time).saturating_mul(packet.origin.segments);
    if !frame.is_outgoing() {
        count(host, &sample);
    }
    keep(host, frame, &sample)
}

#[apply(step)]
fn describe(host: &impl Host, frame: &impl Carrier, packet: &Packet, sample: &mut Sample) {
    let Packet { origin, flow, .. } = packet;
    sample.frame_length = frame.length();
    sample.size = origin.size.checked_div(origin.segments).unwrap_or(0);
    sample.flags = Sample::OUTGOING * u8::from(frame.is_outgoing());
    if origin.kind != parse::Kind::Ip {
        return;
    }
    let number = |field: Field| field.get().unwrap_or(0);
    sample.source = origin.source;
    sample.destination = flow.destination;
    sample.is_to_ipv6 = (flow.family == Family::Ipv6).into();
    sample.ttl = origin.ttl;
    sample.protocol = number(flow.protocol) as u8;
    sample.tcp_flags = number(flow.tcp_flags) as u8;
    if origin.segments == 1 {
        // Without Ethernet's padding, as a rule would match it.
        sample.size = sample.size.min(flow.length);
    }
    if has_ports(sample.protocol) {
        sample.source_port = number(flow.source_port) as u16;
        sample.port = number(flow.port) as u16;
    }
    let standing = sender::standing(host, origin);
    let flag = |flag: u8, is_set: bool| flag * u8::from(is_set);
    sample.flags |= Sample::IP
        | flag(Sample::IPV6, origin.family == Family::Ipv6)
        | flag(Sample::REPLY, packet.is_reply)
        | flag(Sample::KNOWN, standing == Standing::Known)
        | flag(Sample::SPOOFED, standing == Standing::Spoofed)
        | flag(Sample::UNREADABLE, flow.is_unreadable());
}

/// Gives the packets that this sample stands for, and says when the next one is due.
#[apply(step)]
fn weigh(host: &impl Host, now: u64) -> u32 {
    let Some(cpu) = host.cpu() else { return 1 };
    let packets = cpu.unsampled.own().clamp(1, u32::MAX.into());
    let is_early = packets <= cpu.sample_due.own() >> 32;
    let elapsed = now.wrapping_sub(cpu.sampled_at.own()).max(1);
    let fitting = packets * u64::from(host.settings().sample_gap) / elapsed;
    let mean = cpu.sample_interval.own().clamp(LEAST_INTERVAL, 1 << 20);
    // A burst is over in microseconds, so the interval follows it slowly.
    let next = match is_early {
        true => fitting.min(mean),
        false => (3 * mean + fitting.min(2 * mean)).div_ceil(4),
    };
    let next = next.max(LEAST_INTERVAL);
    // At random, or traffic with a period could hide between samples.
    let interval = next / 2 + stir(now, packets) % next;
    cpu.sample_interval.set(next);
    cpu.sample_due.set(interval << 32 | u64::from(host.tick()));
    cpu.sampled_at.set(now);
    cpu.unsampled.set(0);
    // After a pause, the packets before it may have been of another kind.
    (if is_early { packets.min(2 * LEAST_INTERVAL) } else { packets }) as u32
}

#[apply(step)]
fn count(host: &impl Host, sample: &Sample) -> Option<()> {
    let survey = host.survey()?;
    if survey.began_at.get() == 0 {
        survey.began_at.set(sample.time);
    }
    let part = Part::of(sample);
    // Sources do not become a crowd by sending what this side has asked for, or has accepted.
    let makes_a_crowd = part.kind != Kind::Tcp && !sample.is(Sample::REPLY);
    count_in(host, sample, part.place(host.settings().secret[4]) as u32, makes_a_crowd);
    count_in(host, sample, part.place_of_whole() as u32, makes_a_crowd)
}

#[apply(step)]
fn count_in(host: &impl Host, sample: &Sample, place: u32, makes_a_crowd: bool) -> Option<()> {
    let survey = host.survey()?;
    let rates = &survey.parts[bounded::<PARTS>(place)];
    if rates.count(survey, sample) && makes_a_crowd {
        survey.crowd.note(rates.offered.get(), sample.time);
    }
    Some(())
}

#[apply(step)]
fn keep(host: &impl Host, frame: &impl Carrier, sample: &Sample) -> Option<()> {
    let survey = host.survey()?;
    let written = survey.written.get();
    // Another CPU has taken this slot, so the sample is lost.
    survey.written.replace(written, written + 1).then_some(())?;
    let slot = host.sample_slot(written as u32 % SAMPLES)?;
    let words: &[u64; size_of::<Sample>() / 8] = bytemuck::cast_ref(sample);
    slot.sample[0].set(0);
    for (word, bits) in slot.sample.iter().zip(words).skip(1) {
        word.set(*bits);
    }
    frame.copy_head(&slot.head);
    slot.sample[0].set(words[0]);
    Some(())
}
