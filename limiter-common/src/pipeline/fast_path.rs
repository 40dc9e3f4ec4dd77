//! Parses and classifies the frames that most traffic is made of, without a function call.
//!
//! An untagged frame has its headers at known offsets, so it needs no working memory unless it goes
//! on to the meters. Any other frame takes the general path, to the same verdict.

use bytemuck::Zeroable;

use super::{
    Carrier, Host, Verdict, Workspace, customers, drop_cache, key_hash, replies, settle_unmetered,
    steps,
};
use crate::{
    classify::{
        self, Missing, before,
        ranges::{self, ALLOWED, DENIED, UNLISTED},
    },
    layout::{
        classifier::RuleSet,
        counters::Reason,
        cpu::Cpu,
        key::KeyHash,
        plan::{BANNED_RULE, DENIED_RULE, FIRST_RULE, UNMATCHED_RULE},
    },
    parse::{self, Flow, Origin},
};

/// What [`triage`](super::triage) would give. `None` leaves the frame, untouched, to the general path.
#[inline(always)]
pub(super) fn triage<C: Carrier>(
    host: &impl Host,
    cpu: &Cpu,
    frame: &C,
    workspace: &mut impl Workspace,
) -> Option<Option<Verdict>> {
    if !C::HAS_FAST_PATH || !host.settings().has_fast_path || replies::may_be_one(host, frame) {
        return None;
    }
    // Each family gets a copy of the code, in which its offsets and its key are constants.
    let early = if let Some(origin) = parse::untagged_ipv4(frame) {
        Untagged { host, cpu, frame, origin }.triage(workspace)?
    } else {
        core::hint::cold_path();
        Untagged { host, cpu, frame, origin: parse::untagged_ipv6(frame)? }.triage(workspace)?
    };
    if host.settings().has_customers()
        && let Some(work) = workspace.get()
    {
        customers::look_up(host, work);
    }
    Some(early)
}

struct Untagged<'a, H, C> {
    host: &'a H,
    cpu: &'a Cpu,
    frame: &'a C,
    origin: Origin,
}

impl<H: Host, C: Carrier> Untagged<'_, H, C> {
    #[inline(always)]
    fn triage(&self, workspace: &mut impl Workspace) -> Option<Option<Verdict>> {
        let (host, origin, settings) = (self.host, self.origin, self.host.settings());
        let class = match settings.has_source_ranges {
            true => ranges::class_of(host, &settings.sources, origin.source, origin.is_ipv6())?,
            false => UNLISTED,
        };
        let rule = match class {
            ALLOWED => return self.count_unmetered(None, Reason::Allowed, workspace).map(Some),
            _ if settings.is_plain => FIRST_RULE,
            DENIED => DENIED_RULE,
            _ if settings.has_source_ranges => self.choose_rule(host.entry(class)?)?,
            _ => self.choose_rule(settings.classifier.all)?,
        };
        let plan = host.plans().rule(rule);
        let is_metered = settings.is_plain || plan.buckets != 0;
        let hash = key_hash(host, rule, &origin);
        let key = drop_cache::key(host, rule, hash, &origin);
        // What the cache drops need not be looked for among the bans, unless a dry run would pass it.
        if is_metered
            && !(steps::has_bans(settings) && plan.dry_run && self.may_be_banned(rule))
            && let Some(verdict) = self.refuse_if_cached(rule, key, workspace)
        {
            return Some(Some(verdict));
        }
        if self.may_be_banned(rule) {
            let key =
                drop_cache::key_of_banned(host.control()?, key_hash(host, BANNED_RULE, &origin));
            return self.refuse_if_cached(BANNED_RULE, key, workspace).map(Some);
        }
        if !is_metered {
            return self.count_unmetered(Some(rule), plan.pass_reason, workspace).map(Some);
        }
        core::hint::cold_path();
        let work = workspace.get()?;
        (work.packet.origin, work.rule, work.hash, work.cache_key) = (origin, rule, hash, key);
        if settings.has_flow_rules || settings.has_marks {
            parse::bare_flow(self.frame, &origin, &mut work.packet.flow)?;
        }
        Some(None)
    }

    /// The deny list comes before the bans.
    #[inline(always)]
    fn may_be_banned(&self, rule: u32) -> bool {
        let (host, settings) = (self.host, self.host.settings());
        if !steps::has_bans(settings) || rule == DENIED_RULE {
            return false;
        }
        let Some(control) = host.control() else { return true };
        classify::may_be_banned(host, &settings.bans, control, &self.origin)
    }

    #[inline(always)]
    fn choose_rule(&self, mut candidates: RuleSet) -> Option<u32> {
        let (host, settings) = (self.host, self.host.settings());
        if settings.has_flow_rules {
            let fields = &settings.classifier.fields;
            candidates &= classify::by_protocol(host, fields, &self.flow()?, Missing::RulesOut)?;
            if settings.has_detailed_rules {
                candidates = self.narrow_by_details(candidates)?;
            }
        }
        Some(classify::first_of(candidates).map_or(UNMATCHED_RULE, |first| FIRST_RULE + first))
    }

    /// Gives nothing if it would take a look at the payload or the host's sockets.
    #[inline(always)]
    fn narrow_by_details(&self, mut candidates: RuleSet) -> Option<RuleSet> {
        let (host, classifier, flow) = (self.host, &self.host.settings().classifier, self.flow()?);
        if classifier.has_destinations != 0 {
            candidates &= classify::by_destination(host, classifier, &flow)?;
        }
        candidates &= classify::by_details(host, &classifier.fields, &flow, Missing::RulesOut)?;
        let dear = classifier.with_payload | classifier.established | classifier.not_established;
        (before(candidates).wrapping_add(1) & dear == 0).then_some(candidates)
    }

    /// Each caller reads it afresh, and so loads only the fields that it uses.
    #[inline(always)]
    fn flow(&self) -> Option<Flow> {
        let mut flow = Flow::zeroed();
        parse::bare_flow(self.frame, &self.origin, &mut flow).map(|()| flow)
    }

    #[inline(always)]
    fn refuse_if_cached(
        &self,
        rule: u32,
        key: KeyHash,
        workspace: &mut impl Workspace,
    ) -> Option<Verdict> {
        let verdict = drop_cache::refuse(self.host, self.cpu, rule, key, &self.origin)?;
        if self.host.settings().has_customers() {
            workspace.get()?.packet.origin = self.origin;
        }
        Some(verdict)
    }

    #[inline(always)]
    fn count_unmetered(
        &self,
        rule: Option<u32>,
        reason: Reason,
        workspace: &mut impl Workspace,
    ) -> Option<Verdict> {
        let work = workspace.get()?;
        work.packet.origin = self.origin;
        Some(settle_unmetered(self.host, self.cpu, self.frame, work, (rule, reason)))
    }
}
