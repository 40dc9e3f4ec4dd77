//! One frame from arrival to verdict: parse → classify → drop cache → flood filter → fair share →
//! meter → act → count.

mod attempt;
mod choose;
mod commit;
mod count;
mod customers;
mod drop_cache;
pub mod flood_filter;
mod fragments;
mod host;
mod judge;
mod locate;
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
    layout::{
        counters::Reason,
        cpu::Cpu,
        key::KeyHash,
        plan::{BANNED_RULE, FIRST_RULE},
    },
    parse::{self, Origin, marking::Marks},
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
    let early = match is_plain(host, frame) && !replies::may_be_one(host, frame) {
        true => triage_plain(host, cpu, frame, workspace)?,
        false => read_and_triage(host, frame, workspace.get()?),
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
            let (cpu, tick, origin) = (host.cpu()?, host.tick(), &work.packet.origin);
            (work.rule, work.hash) = (rule, key_hash(host, rule, origin));
            refuse_if_cached(host, cpu, tick, rule, work.hash, origin)
        }
        Route::Unmetered { rule, reason } => {
            let cpu = host.cpu()?;
            let row = rule.map_or(host.settings().no_rule_row, |rule| host.plans().rule(rule).row);
            sample::offer(host, cpu, frame, work, (row, reason));
            Some(count::unmetered(host, cpu, rule, reason, &work.packet.origin))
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
    if flood_filter::admits(host, cpu, work) {
        let row = host.plans().rule(FIRST_RULE).row;
        sample::offer(host, cpu, frame, work, (row, Reason::WithinLimit));
        return Some(count::passed(cpu, row, Reason::WithinLimit, &work.packet.origin));
    }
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

#[inline(always)]
fn refuse_if_cached(
    host: &impl Host,
    cpu: &Cpu,
    tick: u32,
    rule: u32,
    hash: KeyHash,
    origin: &Origin,
) -> Option<Verdict> {
    (host.settings().hook.is_entrance() && origin.segments == 1).then_some(())?;
    let (column, rule) = (
        drop_cache::refuses(
            host,
            cpu,
            tick,
            drop_cache::key(host, rule, hash, origin),
            origin.size,
        )?,
        host.plans().rule(rule),
    );
    Some(count::dropped(cpu, rule.row, rule.dry_run, column, origin))
}

#[inline(always)]
fn is_plain<C: Carrier>(host: &impl Host, _: &C) -> bool {
    let settings = host.settings();
    C::MAY_BE_PLAIN && settings.has_ethernet && settings.is_plain && !settings.has_marks
}

/// [`triage`] under the commonest policy. For an untagged frame the family, the offsets and the rule
/// are known, so it needs no call, and no working memory unless the packet has to go on.
#[inline(always)]
fn triage_plain(
    host: &impl Host,
    cpu: &Cpu,
    frame: &impl Carrier,
    workspace: &mut impl Workspace,
) -> Option<Option<Verdict>> {
    if let Some(origin) = parse::untagged_ipv4(frame) {
        return screen_plain(host, cpu, frame, origin, workspace);
    }
    core::hint::cold_path();
    match parse::untagged_ipv6(frame) {
        Some(origin) => screen_plain(host, cpu, frame, origin, workspace),
        None => Some(read_and_triage(host, frame, workspace.get()?)),
    }
}

#[inline(always)]
fn screen_plain(
    host: &impl Host,
    cpu: &Cpu,
    frame: &impl Carrier,
    origin: Origin,
    workspace: &mut impl Workspace,
) -> Option<Option<Verdict>> {
    let tick = host.tick();
    if host.settings().has_source_ranges && route::is_allowed(host, origin, workspace.get()?) {
        let row = host.settings().no_rule_row;
        sample::offer(host, cpu, frame, workspace.get()?, (row, Reason::Allowed));
        return Some(Some(count::unmetered(host, cpu, None, Reason::Allowed, &origin)));
    }
    let hash = key_hash(host, FIRST_RULE, &origin);
    if let Some(column) = drop_cache::refuses(
        host,
        cpu,
        tick,
        drop_cache::key(host, FIRST_RULE, hash, &origin),
        origin.size,
    ) {
        let rule = host.plans().rule(FIRST_RULE);
        return Some(Some(count::dropped(cpu, rule.row, rule.dry_run, column, &origin)));
    }
    core::hint::cold_path();
    let work = workspace.get()?;
    (work.packet.origin, work.rule, work.hash) = (origin, FIRST_RULE, hash);
    Some(None)
}
