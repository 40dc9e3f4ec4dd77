//! One frame from arrival to verdict: parse → classify → drop cache → fair share → meter → act → count.

mod attempt;
mod choose;
mod commit;
mod count;
mod customers;
mod drop_cache;
mod fast_path;
mod fragments;
mod host;
mod judge;
mod locate;
mod police;
mod prefetch;
mod queue;
mod read;
mod replies;
mod route;
mod sample;
mod share;
mod simple;
mod sockets;
pub mod steps;
mod strikes;
pub mod switch;
mod work;

pub use count::Verdict;
pub use host::{BanStore, Carrier, Host, Workspace};
pub use locate::{key_of, rank_of};
pub use route::Route;
pub use work::{Progress, Work};

use crate::{
    layout::{counters::Reason, cpu::Cpu, key::KeyHash, plan::BANNED_RULE},
    parse::{Origin, marking::Marks},
    sharing::known::Standing,
};

/// The entry point. It gives `None` only if a map is smaller than its plan says.
#[inline(always)]
pub fn decide(
    host: &impl Host,
    frame: &impl Carrier,
    workspace: &mut impl Workspace,
) -> Option<Verdict> {
    let cpu = host.cpu()?;
    let early = match fast_path::triage(host, cpu, frame, workspace) {
        Some(early) => early,
        None => read_and_triage(host, frame, workspace.get()?),
    };
    let verdict = early.or_else(|| settle(host, cpu, frame, workspace.get()?))?;
    if host.settings().has_customers() {
        customers::count(host, workspace.get()?, verdict);
    }
    Some(verdict)
}

/// One after the other, so that the parser's stack does not come on top of the classifier's.
#[inline(always)]
fn read_and_triage(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<Verdict> {
    read::packet(host, frame, work);
    if host.settings().has_customers() {
        host.call::<steps::FindCustomer>(work);
    }
    frame.triage(host, work)
}

/// The stages after parsing that need no clock. They give the verdict, or leave the packet to [`settle`].
#[inline(always)]
pub fn triage(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<Verdict> {
    match route::classify(host, frame, work) {
        Route::Rule(rule) => {
            let origin = &work.packet.origin;
            (work.rule, work.hash) = (rule, key_hash(host, rule, origin));
            work.cache_key = match rule == BANNED_RULE && work.is_wholly_banned {
                true => drop_cache::key_of_banned(host.control()?, work.hash),
                false => drop_cache::key(host, rule, work.hash, origin),
            };
            (host.settings().hook.is_entrance() && origin.segments == 1).then_some(())?;
            drop_cache::refuse(host, host.cpu()?, rule, work.cache_key, origin)
        }
        Route::Unmetered { rule, reason } => {
            Some(settle_unmetered(host, host.cpu()?, frame, work, (rule, reason)))
        }
        Route::AlreadyJudged => Some(pass_uncounted(work)),
        Route::Undecided(rule) => {
            work.undecided_rule = rule;
            Some(pass_uncounted(work))
        }
    }
}

/// Parses and classifies a frame, and neither charges nor counts it.
#[inline(always)]
pub fn route(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Route {
    read::packet(host, frame, work);
    host.call::<steps::FindCustomer>(work);
    route::classify(host, frame, work)
}

/// The rest of the stages.
#[inline(always)]
fn settle(host: &impl Host, cpu: &Cpu, frame: &impl Carrier, work: &mut Work) -> Option<Verdict> {
    let is_screened = share::applies(host, work.rule) && share::screen::refuses(host, frame, work);
    if !is_screened && attempt::meter(host, work) == Progress::LeftToTc {
        return Some(pass_uncounted(work));
    }
    // What the drop cache refuses is never sampled, which keeps that check off its path.
    if sample::offer(host, cpu, frame, work, (host.plans().rule(work.rule).row, work.reason)) {
        work.may_cache = false;
    }
    if is_screened {
        host.report(&work.packet.origin);
    } else {
        act(host, frame, work);
    }
    Some(count::metered(cpu, host.plans().rule(work.rule), work.reason, &work.packet.origin))
}

/// For a frame that matched a rule with no limit, or no rule at all.
#[inline(always)]
fn settle_unmetered(
    host: &impl Host,
    cpu: &Cpu,
    frame: &impl Carrier,
    work: &mut Work,
    (rule, reason): (Option<u32>, Reason),
) -> Verdict {
    let row = rule.map_or(host.settings().no_rule_row, |rule| host.plans().rule(rule).row);
    sample::offer(host, cpu, frame, work, (row, reason));
    count::unmetered(host, cpu, rule, reason, &work.packet.origin)
}

/// For a packet that another program counts, or nobody.
#[inline(always)]
fn pass_uncounted(work: &mut Work) -> Verdict {
    work.customer.account = 0;
    Verdict::Pass
}

/// All that follows from the meters' decision, besides the verdict.
#[inline(always)]
fn act(host: &impl Host, frame: &impl Carrier, work: &mut Work) {
    let knows_sources = share::applies(host, work.rule);
    if !work.reason.is_drop() {
        if knows_sources {
            share::record::after_admission(host, work);
        }
        let has_marks =
            host.settings().has_marks && work.marks != Marks::default() && !work.packet.is_sealed;
        if has_marks && !host.plans().rule(work.rule).dry_run {
            frame.mark(work);
        }
        return;
    }
    if knows_sources {
        host.call::<steps::NoteRefusal>(work);
    }
    work.is_blameless = work.reason.is_of_a_shared_limit()
        || (knows_sources && work.sender.standing == Standing::Impostor);
    host.call::<steps::RecordDrop>(work);
    host.report(&work.packet.origin);
    if host.settings().bans.shape_count != 0
        && work.reason == Reason::SourceLimit
        && !work.is_blameless
        && !work.is_early_drop
    {
        host.call::<steps::Strike>(work);
    }
}

#[inline(always)]
fn key_hash(host: &impl Host, rule: u32, origin: &Origin) -> KeyHash {
    let keying = host.plans().rule(rule).keyings.of(origin.family, origin.source);
    keying.key(origin.source, &host.settings().secret).hash
}
