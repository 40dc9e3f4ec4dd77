//! Chooses a packet's rule. Tables narrow the candidates first, and the dear tests, of the payload
//! and the host's sockets, are made only for a rule that would otherwise win.

use super::{Carrier, Host, Progress, Work, sockets, steps};
use crate::{
    classify::{
        self, Missing, before,
        payload::{self, Finding},
    },
    layout::{
        classifier::{Classifier, MAX_PATTERNS},
        plan::{FIRST_RULE, UNMATCHED_RULE, UNREADABLE_RULE},
    },
    opaque::opaque,
    parse::Piece,
};

/// The plan of the rule. `work.candidates` starts as the rules that the source allows.
#[inline(always)]
pub(super) fn rule(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> u32 {
    let (settings, classifier) = (host.settings(), &host.settings().classifier);
    if settings.has_flow_rules {
        if classifier.has_destinations != 0 {
            host.call::<steps::MatchDestination>(work);
        }
        work.doubtful = 0;
        if work.packet.flow.is_unreadable() {
            core::hint::cold_path();
            host.call::<steps::NoteDoubts>(work);
        }
        let flow = &work.packet.flow;
        work.candidates &=
            classify::by_flow(host, &classifier.fields, flow, Missing::RulesOut).unwrap_or(0);
        if classifier.with_payload != 0 {
            match_payload(host, frame, work);
        }
        if classifier.established | classifier.not_established != 0 {
            match_sockets(host, frame, work);
        }
        if work.doubtful != 0 && host.call::<steps::WeighDoubts>(work) == Progress::Refused {
            return UNREADABLE_RULE;
        }
    }
    classify::first_of(work.candidates).map_or(UNMATCHED_RULE, |first| FIRST_RULE + first)
}

/// Refuses the rule that the packet does match, if that would let it escape one that it might match.
///
/// A later fragment may have been overtaken by accident, so any rule that restricts will do for it.
/// Nobody honest cuts a header short or buries it, and yet the host may accept such a packet.
#[inline(always)]
pub(super) fn weigh_doubts(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let Classifier { restrictive, dropping, .. } = host.settings().classifier;
    let is_orphan = work.packet.flow.piece == Piece::Later;
    if !is_orphan {
        work.candidates |= work.doubtful & dropping;
    }
    let earlier = before(work.candidates);
    let (first, strict_enough) =
        (earlier.wrapping_add(1), if is_orphan { restrictive } else { dropping });
    let would_escape = work.doubtful & earlier & restrictive != 0 && first & strict_enough == 0;
    Some(if would_escape { Progress::Refused } else { Progress::Continue })
}

#[inline(always)]
pub(super) fn match_destination(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let classifier = &host.settings().classifier;
    work.candidates &= classify::by_destination(host, classifier, &work.packet.flow).unwrap_or(0);
    Some(Progress::Continue)
}

/// For a packet that lacks part of its protocol's header.
#[inline(always)]
pub(super) fn note_doubts(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (classifier, flow) = (&host.settings().classifier, &work.packet.flow);
    work.doubtful =
        work.candidates & classify::by_flow(host, &classifier.fields, flow, Missing::MightFit)?;
    work.candidates &=
        !(classifier.with_payload | classifier.established | classifier.not_established);
    Some(Progress::Continue)
}

#[inline(always)]
fn match_payload(host: &impl Host, frame: &impl Carrier, work: &mut Work) {
    let classifier = &host.settings().classifier;
    let with_sockets = classifier.established | classifier.not_established;
    let certain = work.candidates & !(classifier.with_payload | with_sockets);
    work.untested = work.candidates & classifier.with_payload & before(certain);
    work.candidates &= !classifier.with_payload;
    for index in 0..MAX_PATTERNS {
        if work.untested == 0 || opaque(index.into()) >= classifier.pattern_count.into() {
            break;
        }
        work.position = index;
        frame.call::<steps::TryPattern>(host, work);
    }
}

#[inline(always)]
pub(super) fn try_pattern(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    let pattern = payload::pattern(host, &host.settings().classifier, work.position)?;
    if work.untested & pattern.rule == 0 {
        return None;
    }
    match payload::find(frame, &work.packet, &pattern) {
        Finding::Present => {
            work.candidates |= pattern.rule;
            work.untested &= !pattern.rule;
            work.undecided &= !pattern.rule;
        }
        Finding::Absent => {}
        Finding::Elsewhere => work.doubtful |= pattern.rule,
        Finding::NotCaptured => work.leave_undecided(frame, pattern.rule),
    }
    None
}

#[inline(always)]
fn match_sockets(host: &impl Host, frame: &impl Carrier, work: &mut Work) {
    let classifier = &host.settings().classifier;
    let first = before(work.candidates).wrapping_add(1);
    if first & (classifier.established | classifier.not_established) == 0 {
        return;
    }
    // A SYN is never established, so that much needs no socket.
    let is_syn = work.packet.flow.is_syn() == Some(true);
    if !is_syn && !frame.is_live() {
        return work.leave_undecided(frame, first);
    }
    work.candidates &= match !is_syn && sockets::ask::<steps::IsEstablished>(host, frame, work) {
        true => !classifier.not_established,
        false => !classifier.established,
    };
}

impl Work {
    /// The rule stays a candidate, so that it is known whether it would have been the first.
    #[inline(always)]
    fn leave_undecided(&mut self, frame: &impl Carrier, rule: u64) {
        if !frame.is_live() {
            self.candidates |= rule;
            self.undecided |= rule;
        }
    }
}
