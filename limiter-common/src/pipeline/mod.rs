//! One frame from arrival to verdict: parse → classify → screen → meter → act → count.

mod attempt;
mod commit;
mod count;
mod drop_cache;
pub mod flood_filter;
mod host;
mod judge;
mod locate;
mod route;
mod simple;
pub mod steps;
mod strikes;
pub mod switch;
mod work;

pub use count::Verdict;
pub use host::{BanStore, Carrier, Host, Workspace};
pub use locate::rank_of;
pub use work::{Progress, Work};

use self::route::Route;
use crate::{
    layout::{
        counters::Reason,
        cpu::Cpu,
        key::KeyHash,
        plan::{FIRST_RULE, Hook},
    },
    parse::{self, Kind, Origin, marking::Marks},
};

/// The entry point. It gives `None` only if a map is smaller than its plan says.
#[inline(always)]
pub fn decide(
    host: &impl Host,
    frame: &impl Carrier,
    workspace: &mut impl Workspace,
) -> Option<Verdict> {
    let early = match plain_ipv4(host, frame) {
        Some(origin) => triage_plain(host, origin, workspace)?,
        None => frame.triage(host, workspace.get()?),
    };
    early.or_else(|| settle(host, frame, workspace.get()?))
}

/// The stages that need no table. They give the verdict, or leave the packet to [`settle`].
#[inline(always)]
pub fn triage(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<Verdict> {
    let (origin, cpu) = (parse(host, frame, work), host.cpu()?);
    match route::classify(host, &origin, work) {
        Route::Rule(rule) => {
            (work.rule, work.hash) = (rule, key_hash(host, rule, &origin));
            screen(host, cpu, rule, work.hash, &origin)
        }
        Route::Unmetered { rule, reason } => {
            if reason.is_drop() {
                offer_sample(cpu, frame);
            }
            Some(count::unmetered(host, cpu, rule, reason, &origin))
        }
        Route::AlreadyJudged => Some(Verdict::Pass),
    }
}

/// The stages from the table on.
#[inline(always)]
fn settle(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<Verdict> {
    if attempt::meter(host, work) == Progress::LeftToTc {
        return Some(Verdict::Pass);
    }
    let cpu = host.cpu()?;
    act(host, cpu, frame, work);
    Some(count::metered(cpu, host.plans().rule(work.rule), work.reason, &work.packet.origin))
}

#[inline(always)]
fn parse(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Origin {
    let settings = host.settings();
    let mut origin = parse::origin(frame, settings.has_ethernet);
    work.packet.origin = origin;
    if origin.kind == Kind::Ip && frame.segment_size() != 0 {
        frame.count_segments(work);
        origin = work.packet.origin;
    }
    if origin.kind == Kind::Ip && (settings.has_flow_rules || settings.has_marks) {
        frame.parse_flow(work);
    }
    origin
}

/// Two small caches that spare a flood the table: one refuses a source that was just refused, and
/// one admits a source that is sure to have a full bucket.
#[inline(always)]
fn screen(
    host: &impl Host,
    cpu: &Cpu,
    rule: u32,
    hash: KeyHash,
    origin: &Origin,
) -> Option<Verdict> {
    let plan = host.plans().rule(rule);
    if host.settings().hook != Hook::Xdp {
        None
    } else if let Some(column) = drop_cache::refuses(host, cpu, hash, origin.size) {
        Some(count::dropped(cpu, plan.row, plan.dry_run, column, origin))
    } else if flood_filter::admits(host, cpu, rule, hash, origin.size) {
        Some(count::passed(cpu, plan.row, Reason::WithinLimit, origin))
    } else {
        None
    }
}

/// All that follows from the meters' decision, besides the verdict.
#[inline(always)]
fn act(host: &impl Host, cpu: &Cpu, frame: &impl Carrier, work: &mut Work) {
    if work.reason.is_drop() {
        host.call::<steps::RecordDrop>(work);
        host.report(&work.packet.origin);
        offer_sample(cpu, frame);
        if host.settings().bans.shape_count != 0 && work.reason == Reason::SourceLimit {
            host.call::<steps::Strike>(work);
        }
    } else if host.settings().has_marks
        && work.marks != Marks::default()
        && !host.plans().rule(work.rule).dry_run
    {
        frame.mark(work);
    }
}

/// A reader keeps granting small allowances, so sampling stops by itself when the reader dies.
#[inline(always)]
fn offer_sample(cpu: &Cpu, frame: &impl Carrier) {
    let left = cpu.samples_left.get();
    if left != 0 {
        cpu.samples_left.set(left - 1);
        frame.sample();
    }
}

#[inline(always)]
fn key_hash(host: &impl Host, rule: u32, origin: &Origin) -> KeyHash {
    let keying = host.plans().rule(rule).keyings.of(origin.family);
    keying.key(origin.source, &host.settings().secret).hash
}

#[inline(always)]
fn plain_ipv4<C: Carrier>(host: &impl Host, frame: &C) -> Option<Origin> {
    let settings = host.settings();
    let is_plain = settings.has_ethernet && settings.is_plain && !settings.has_marks;
    if C::MAY_BE_PLAIN && is_plain { parse::untagged_ipv4(frame) } else { None }
}

/// [`triage`] for the commonest frame under the commonest policy. With its family, offsets and rule
/// known, it needs no call and touches no working memory until the packet has to go on.
#[inline(always)]
fn triage_plain(
    host: &impl Host,
    origin: Origin,
    workspace: &mut impl Workspace,
) -> Option<Option<Verdict>> {
    let cpu = host.cpu()?;
    if host.settings().has_source_ranges && route::is_allowed(host, origin, workspace.get()?) {
        return Some(Some(count::unmetered(host, cpu, None, Reason::Allowed, &origin)));
    }
    let hash = key_hash(host, FIRST_RULE, &origin);
    let verdict = screen(host, cpu, FIRST_RULE, hash, &origin);
    if verdict.is_none() {
        core::hint::cold_path();
        let work = workspace.get()?;
        (work.packet.origin, work.rule, work.hash) = (origin, FIRST_RULE, hash);
    }
    Some(verdict)
}
