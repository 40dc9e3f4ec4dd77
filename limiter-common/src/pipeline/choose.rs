//! Chooses a packet's rule. Tables narrow the candidates first, and the dear tests, of the payload
//! and the connection, are made only for a rule that would otherwise win.

use super::{connections::recognise, share::sender};
use crate::{
    classify::{
        self, Missing, before,
        payload::{self, Finding},
    },
    host::{Carrier, Host},
    layout::{
        classifier::{Classifier, MAX_PATTERNS, Pattern, RuleSet},
        plan::{FIRST_RULE, UNMATCHED_RULE, UNREADABLE_RULE},
    },
    opaque::opaque,
    parse::{Flow, MOST_SEGMENTS, Packet, Piece},
    sharing::known::Standing,
    step::{apply, scalars, step},
};

pub(super) enum Choice {
    Rule(u32),
    /// A capture does not tell whether the frame matches it.
    Undecided(u32),
}

#[repr(C)]
#[derive(Default)]
struct Candidates {
    /// The rules that nothing has ruled out yet.
    possible: RuleSet,
    /// Those that the packet might match, if all of it could be read.
    unreadable: RuleSet,
    /// Those that cannot be judged from a capture.
    undecided: RuleSet,
    /// Those whose patterns are still to be looked for in its payload.
    untested: RuleSet,
}

/// `by_source` has the rules that the packet's source allows. The dry rules that match are left in the packet.
#[inline(always)]
pub(super) fn rule(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &mut Packet,
    by_source: RuleSet,
) -> Choice {
    let classifier = &host.settings().classifier;
    let mut candidates = Candidates::among(by_source);
    if host.settings().has_flow_rules {
        narrow(host, frame, packet, &mut candidates);
    }
    packet.dry_rules = candidates.possible & classifier.dry;
    candidates.possible &= !classifier.dry;
    if candidates.unreadable != 0 && candidates.would_escape(classifier, packet.flow.piece) {
        return Choice::Rule(UNREADABLE_RULE);
    }
    match !frame.is_live() && first(candidates.possible) & candidates.undecided != 0 {
        true => Choice::Undecided(first_rule(candidates.possible)),
        false => Choice::Rule(first_rule(candidates.possible)),
    }
}

/// For a later fragment, which has been given its first one's ports.
#[apply(step)]
#[needs(tries_dry_rules())]
pub(super) fn dry_rules_of_fragment(host: &impl Host, flow: &Flow, by_source: u64) -> u64 {
    let mut candidates = Candidates::among(by_source & host.settings().classifier.dry);
    match_headers(host, flow, &mut candidates);
    candidates.possible
}

/// The policy's rules that stand above the one whose plan has this place.
#[inline(always)]
pub(super) fn above(place: u32) -> RuleSet {
    place.checked_sub(FIRST_RULE).map_or(RuleSet::MAX, |position| (1 << (position % 64)) - 1)
}

#[inline(always)]
fn narrow(host: &impl Host, frame: &impl Carrier, packet: &Packet, candidates: &mut Candidates) {
    let classifier = &host.settings().classifier;
    match_headers(host, &packet.flow, candidates);
    if host.settings().asks_for_known() {
        match_standing(host, packet, candidates);
    }
    if classifier.with_payload != 0 {
        match_payload(host, frame, packet, candidates);
    }
    if host.settings().asks_for_established() {
        match_connection(host, frame, packet, candidates);
    }
}

#[apply(step)]
#[needs(asks_for_known())]
fn match_standing(host: &impl Host, packet: &Packet, candidates: &mut Candidates) {
    let classifier = &host.settings().classifier;
    if (candidates.possible | candidates.unreadable) & classifier.with_standing() == 0 {
        return;
    }
    let is_known = sender::standing(host, &packet.origin) == Standing::Known;
    let ruled_out = if is_known { classifier.not_known } else { classifier.known };
    candidates.possible &= !ruled_out;
    candidates.unreadable &= !ruled_out;
}

/// The place of its plan.
#[inline(always)]
pub(super) fn first_rule(rules: RuleSet) -> u32 {
    classify::first_of(rules).map_or(UNMATCHED_RULE, |first| FIRST_RULE + first)
}

/// The first of these rules, as a set.
#[inline(always)]
pub(super) fn first(rules: RuleSet) -> RuleSet {
    rules & rules.wrapping_neg()
}

#[inline(always)]
fn match_headers(host: &impl Host, flow: &Flow, candidates: &mut Candidates) {
    let classifier = &host.settings().classifier;
    if classifier.has_destinations != 0 {
        candidates.possible &= by_destination(host, flow);
    }
    if flow.is_unreadable() {
        let might_fit = classify::by_flow(host, &classifier.fields, flow, Missing::MightFit);
        candidates.unreadable = candidates.possible & might_fit;
        candidates.possible &= !(classifier.with_payload | classifier.with_connections());
    }
    candidates.possible &= classify::by_flow(host, &classifier.fields, flow, Missing::RulesOut);
}

#[apply(step)]
#[needs(has_flow_rules)]
fn by_destination(host: &impl Host, flow: &Flow) -> u64 {
    classify::by_destination(host, &host.settings().classifier, flow).unwrap_or(0)
}

#[inline(always)]
fn match_payload(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    candidates: &mut Candidates,
) {
    let classifier = &host.settings().classifier;
    let uncertain = classifier.with_payload | classifier.with_connections() | classifier.dry;
    let certain = candidates.possible & !uncertain;
    candidates.untested = candidates.possible & classifier.with_payload & before(certain);
    candidates.possible &= !classifier.with_payload;
    for index in 0..MAX_PATTERNS {
        if candidates.untested == 0 || opaque(index.into()) >= classifier.pattern_count.into() {
            break;
        }
        try_pattern(host, frame, packet, index, candidates);
    }
}

#[apply(step)]
#[needs(has_patterns())]
fn try_pattern(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    index: u32,
    candidates: &mut Candidates,
) {
    let pattern = payload::pattern(host, &host.settings().classifier, index);
    if candidates.untested & pattern.rule == 0 {
        return;
    }
    let finding = match frame.segment_size() {
        0 => payload::find(frame, packet, &pattern, 0),
        _ => find_in_segments(host, frame, packet, &pattern),
    };
    match finding {
        Finding::Present => {
            candidates.possible |= pattern.rule;
            candidates.untested &= !pattern.rule;
            candidates.undecided &= !pattern.rule;
        }
        Finding::Absent => {}
        Finding::Elsewhere => candidates.unreadable |= pattern.rule,
        Finding::NotCaptured if frame.is_live() => {}
        Finding::NotCaptured => candidates.leave_undecided(pattern.rule),
    }
}

scalars!(Finding);

/// A merged packet has one fate. So that no segment escapes a rule, it matches one that restricts
/// if any segment does, and any other only if all do.
#[apply(step)]
#[needs(has_patterns())]
fn find_in_segments(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    pattern: &Pattern,
) -> Finding {
    let Classifier { restrictive, dry, .. } = host.settings().classifier;
    let (decisive, otherwise) = match pattern.rule & (restrictive | dry) {
        0 => (Finding::Absent, Finding::Present),
        _ => (Finding::Present, Finding::Absent),
    };
    for segment in 0..MOST_SEGMENTS {
        if opaque(segment.into()) >= packet.origin.segments.into() {
            break;
        }
        if find_in_segment(host, frame, packet, pattern, segment) == decisive {
            return decisive;
        }
    }
    otherwise
}

#[apply(step)]
#[needs(has_patterns())]
fn find_in_segment(
    _host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    pattern: &Pattern,
    segment: u32,
) -> Finding {
    payload::find(frame, packet, pattern, segment)
}

#[inline(always)]
fn match_connection(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    candidates: &mut Candidates,
) {
    let classifier = &host.settings().classifier;
    let certain = candidates.possible & !(classifier.with_connections() | classifier.dry);
    let asking = candidates.possible & classifier.with_connections() & before(certain);
    if asking == 0 {
        return;
    }
    // A SYN is never established, so that much needs no lookup.
    let is_syn = packet.flow.is_syn() == Some(true);
    if !is_syn && !frame.is_live() {
        return candidates.leave_undecided(asking);
    }
    candidates.possible &= match !is_syn && recognise::is_established(host, frame, packet) {
        true => !classifier.not_established,
        false => !classifier.established,
    };
}

impl Candidates {
    #[inline(always)]
    fn among(possible: RuleSet) -> Self {
        Self { possible, ..Self::default() }
    }

    /// The rule stays a candidate, so that it is known whether it would have been the first.
    #[inline(always)]
    fn leave_undecided(&mut self, rule: RuleSet) {
        self.possible |= rule;
        self.undecided |= rule;
    }

    /// Whether the rule that the packet does match would let it escape one that it might match.
    ///
    /// A later fragment may have been overtaken by accident, so any rule that restricts will do for it.
    /// Nobody honest cuts a header short or buries it, and yet the host may accept such a packet. So
    /// that one also matches every drop rule that it might.
    #[inline(always)]
    fn would_escape(&mut self, classifier: &Classifier, piece: Piece) -> bool {
        let Classifier { restrictive, dropping, .. } = *classifier;
        let strict_enough = if piece == Piece::Later { restrictive } else { dropping };
        if piece != Piece::Later {
            self.possible |= self.unreadable & dropping;
        }
        self.unreadable & before(self.possible) & restrictive != 0
            && first(self.possible) & strict_enough == 0
    }
}
