//! The kernel's own data path, run in this process on a clock that the caller sets.

use std::{cell::RefCell, num::NonZero, time::Duration};

use bytemuck::{Zeroable, zeroed_box, zeroed_slice_box};
use limiter_common::{
    classify::{BanLookup, LookupTables},
    connections::ConnectionMaps,
    host::{BanStore, Carrier, Host},
    layout::{
        ban_filter,
        bans::{AutomaticBan, BanPath, MAX_AUTOMATIC_BANS, ManualBan, Offender, Strikes},
        busy_slots::BusySlots,
        control::Control,
        cpu::{CachedDrop, Cpu},
        customers::{Account, account_of},
        datagrams::{self, DatagramEntry},
        key::{HashSecret, Key, LimitId},
        log::{LOGS_IN_A_SET, LogSet, Pool},
        plan::{BANNED_RULE, KeyedBy, Plans, Settings},
        queueing::{BACKLOGS, Backlog},
        sharing::{FloodLog, KnownLine, Sharing},
        slot::{Group, RESERVED_GROUPS, WAYS},
        survey::{SAMPLES, SampleSlot, Survey},
        word::Word,
    },
    parse::Origin,
    pipeline::{Verdict, general, memory::Memory, meter::locate::key_of, route::Route},
    table::{
        Groups, TableSlice,
        logs::{LogSlices, Logs},
    },
};
use lru::LruCache;

use crate::{
    counters::{Counts, Cpus},
    plan::{
        BanTerms, Environment, FloodMemory, Hook, KnownView, Plan, Registry, SharingView,
        SurveyView, View, rule_places,
    },
    policy::{Direction, Policy},
};

/// Fixed, so that the same input always gives the same result.
const SECRET: HashSecret = [
    0xbf58_476d_1ce4_e5b9,
    0x94d0_49bb_1331_11eb,
    0xff51_afd7_ed55_8ccd,
    0xc4ce_b9fe_1a85_ec53,
    0x2545_f491_4f6c_dd1d,
];

const TICK: Duration = Duration::from_millis(4);

/// The speed of the link that memory is sized for.
const MEGABITS: u64 = 1000;

/// Where a frame belongs. A rule is a position in [`layered_rules`](crate::plan::layered_rules).
pub struct Routed {
    /// Nothing for an allowed source, and for a frame that reaches no rule.
    pub rule: Option<usize>,
    /// The frame does not tell whether it matches that rule.
    pub is_undecided: bool,
    pub origin: Origin,
}

pub struct Judged {
    pub verdict: Verdict,
    /// It was dropped by a limit that others drained, or was forged in its source's name.
    pub is_collateral: bool,
    /// The rule that it may or may not match. It is then neither charged nor counted.
    pub undecided_rule: Option<usize>,
    pub origin: Origin,
}

pub struct Engine {
    policy: Policy,
    registry: Registry,
    environment: Environment,
    plan: Plan,
    table: Box<[Group]>,
    collateral_drops: Box<[Word]>,
    cpus: Cpus,
    control: Box<Control>,
    busy_slots: Box<BusySlots>,
    sharing: Box<Sharing>,
    known_filter: Box<[Word]>,
    histories: Box<[KnownLine]>,
    recent: Box<[Word]>,
    survey: Box<Survey>,
    samples: Box<[SampleSlot]>,
    known: Box<[KnownLine]>,
    flood_log: Box<FloodLog>,
    datagrams: Box<[DatagramEntry]>,
    accounts: Box<[Account]>,
    backlogs: Box<[Backlog]>,
    memory: RefCell<Box<Memory>>,
    log_sets: Box<[LogSet]>,
    log_times: Box<[Word]>,
    bans: RefCell<LruCache<Offender, AutomaticBan>>,
    ban_filter: Box<[Word]>,
    strikes: RefCell<LruCache<Offender, Strikes>>,
}

impl Engine {
    pub fn new(policy: Policy, max_sources: u32) -> Self {
        Self::on_link(policy, max_sources, MEGABITS)
    }

    pub fn on_link(policy: Policy, max_sources: u32, megabits: u64) -> Self {
        let flood_memory = FloodMemory::for_link(max_sources, megabits, u64::MAX);
        let environment = Environment::new(max_sources, true, SECRET, TICK);
        Self::within(policy, Environment { flood_memory, ..environment })
    }

    /// With the same policy and hashes, so that even sources that collide there collide here.
    pub fn like(view: View) -> Self {
        Self::within(view.policy.clone(), view.environment.clone())
    }

    fn within(policy: Policy, environment: Environment) -> Self {
        let registry = Registry::default().successor(&policy);
        let pool = environment.pool_for(&policy);
        let bans =
            BanTerms { shapes: BanTerms::shapes_of(&policy).collect(), ..BanTerms::default() };
        let room = NonZero::new(MAX_AUTOMATIC_BANS as usize).expect("there is room for bans");
        let mut plan = Plan::new(&policy, &registry, &environment, &bans, pool, Hook::Offline);
        let numbers: Vec<_> = (0..).zip(policy.account_names()).map(|(number, _)| number).collect();
        plan.add_customers(&policy, &numbers, Direction::Ingress);
        let lines = plan.settings.known_lines as usize;
        let recent = if plan.settings.has_known_sources { plan.settings.recent_words } else { 0 };
        let if_queued = |count: u32| if plan.settings.has_backlogs { count as usize } else { 0 };
        let engine = Self {
            accounts: zeroed_slice_box(2 * numbers.len()),
            backlogs: zeroed_slice_box(if_queued(BACKLOGS)),
            plan,
            table: zeroed_slice_box((RESERVED_GROUPS + environment.groups) as usize),
            collateral_drops: zeroed_slice_box(
                (RESERVED_GROUPS + environment.groups) as usize * WAYS,
            ),
            policy,
            registry,
            environment,
            cpus: Cpus::one(),
            control: zeroed_box(),
            busy_slots: zeroed_box(),
            sharing: zeroed_box(),
            known_filter: zeroed_slice_box(lines),
            histories: zeroed_slice_box(lines),
            recent: zeroed_slice_box(recent as usize),
            survey: zeroed_box(),
            samples: zeroed_slice_box(SAMPLES as usize),
            known: zeroed_slice_box(lines),
            flood_log: zeroed_box(),
            datagrams: zeroed_slice_box(datagrams::ENTRIES as usize),
            memory: zeroed_box::<Memory>().into(),
            log_sets: zeroed_slice_box(pool.sets as usize),
            log_times: zeroed_slice_box(pool.sets as usize * LOGS_IN_A_SET * pool.length as usize),
            bans: LruCache::new(room).into(),
            ban_filter: zeroed_slice_box(ban_filter::WORDS as usize),
            strikes: LruCache::new(room).into(),
        };
        // Its filter of bans is whole from the start.
        engine.control.bans.writes_left.set(1);
        engine.registry.fill_new_buckets(engine.view().table, 0);
        engine
    }

    /// Makes it count what a cluster needs, from now on.
    pub fn join_cluster(&self) {
        self.control.cluster.until.set(u64::MAX);
    }

    /// The clock never goes back: an earlier time is taken as the latest one so far.
    pub fn send(&self, now: u64, frame: &impl Carrier) -> Verdict {
        self.decide(now, frame).verdict
    }

    /// [`Self::send`], with what led to the verdict.
    pub fn judge(&self, now: u64, frame: &impl Carrier) -> Judged {
        let outcome = self.decide(now, frame);
        Judged {
            verdict: outcome.verdict,
            is_collateral: outcome.verdict == Verdict::Drop && outcome.is_collateral,
            undecided_rule: outcome.undecided_rule.and_then(|place| self.rule_at(place)),
            origin: self.memory.borrow().packet.origin,
        }
    }

    fn decide(&self, now: u64, frame: &impl Carrier) -> general::Outcome {
        self.control.scripted_now.set(self.now().max(now));
        general::decide(self, frame, &mut self.memory.borrow_mut()).unwrap_or(Verdict::Pass.into())
    }

    /// Classifies a frame, and neither charges nor counts it.
    pub fn route(&self, now: u64, frame: &impl Carrier) -> Routed {
        self.control.scripted_now.set(self.now().max(now));
        let memory = &mut self.memory.borrow_mut();
        let route = general::route(self, frame, memory);
        let place = match route {
            Route::Rule(place) | Route::Undecided(place) => Some(place),
            Route::WhollyBanned => Some(BANNED_RULE),
            Route::NoRule(_) | Route::AlreadyJudged => None,
        };
        Routed {
            rule: place.and_then(|place| self.rule_at(place)),
            is_undecided: matches!(route, Route::Undecided(_)),
            origin: memory.packet.origin,
        }
    }

    /// The bucket of one limit that the frame which was routed last would draw on.
    /// Nothing, if that is a customer's account.
    pub fn key(&self, limit_id: LimitId) -> Option<Key> {
        let plan = self.plans().bucket(limit_id);
        let packet = &self.memory.borrow().packet;
        (plan.keyed_by != KeyedBy::Customer).then(|| key_of(self, plan, packet))
    }

    /// What has come in from each customer.
    pub fn uploads(&self) -> impl Iterator<Item = (&str, Counts)> {
        let counts = |number| self.account(account_of(number, false)).map(Counts::from);
        self.policy
            .each_customer()
            .filter_map(move |customer| Some((customer.name, counts(customer.index as u32)?)))
    }

    fn rule_at(&self, place: u32) -> Option<usize> {
        rule_places(&self.registry, Direction::Ingress).position(|taken| taken == Some(place))
    }

    pub fn view(&self) -> View<'_> {
        View {
            policy: &self.policy,
            registry: &self.registry,
            environment: &self.environment,
            table: TableSlice { groups: &self.table, collateral_drops: &self.collateral_drops },
            sharing: Some(SharingView {
                state: &self.sharing,
                logs: std::slice::from_ref(&self.flood_log),
            }),
            known: Some(KnownView { lines: &self.known, histories: &self.histories }),
            survey: Some(SurveyView { state: &self.survey, samples: &self.samples }),
            cpus: &self.cpus,
            busy_slots: std::slice::from_ref(&self.busy_slots),
            logs: LogSlices { pool: self.pool(), sets: &self.log_sets, times: &self.log_times },
        }
    }
}

impl Host for Engine {
    fn settings(&self) -> &Settings {
        &self.plan.settings
    }

    fn plans(&self) -> &Plans {
        &self.plan.plans
    }

    fn now(&self) -> u64 {
        self.control.scripted_now.get()
    }

    fn coarse_now(&self) -> u64 {
        self.now()
    }

    fn tick(&self) -> u32 {
        (self.now() / TICK.as_nanos() as u64) as u32
    }

    fn cpu(&self) -> Option<&Cpu> {
        self.cpus.iter().next()
    }

    fn cached_drop<'a>(&'a self, _: &'a Cpu, index: u64) -> &'a CachedDrop {
        let cache = self.cpus.drop_caches().next().expect("there is one CPU");
        &cache[index as usize & (cache.len() - 1)]
    }

    fn control(&self) -> Option<&Control> {
        Some(&self.control)
    }

    fn busy_slots(&self) -> Option<&BusySlots> {
        Some(&self.busy_slots)
    }

    fn sharing(&self) -> Option<&Sharing> {
        Some(&self.sharing)
    }

    fn known_filter(&self, line: u32) -> Option<&Word> {
        self.known_filter.get(line as usize)
    }

    fn known_histories(&self, line: u32) -> Option<&KnownLine> {
        self.histories.get(line as usize)
    }

    fn recent_sources(&self, index: u32) -> Option<&Word> {
        self.recent.get(index as usize)
    }

    fn survey(&self) -> Option<&Survey> {
        Some(&self.survey)
    }

    fn sample_slot(&self, index: u32) -> Option<&SampleSlot> {
        self.samples.get(index as usize)
    }

    fn known_line(&self, line: u32) -> Option<&KnownLine> {
        self.known.get(line as usize)
    }

    fn flood_log(&self) -> Option<&FloodLog> {
        Some(&self.flood_log)
    }

    fn account(&self, account: u32) -> Option<&Account> {
        self.accounts.get(account.checked_sub(1)? as usize)
    }

    fn backlog(&self, index: u32) -> Option<&Backlog> {
        self.backlogs.get(index as usize)
    }

    fn datagram(&self, index: u32) -> Option<&DatagramEntry> {
        self.datagrams.get(index as usize)
    }
}

impl ConnectionMaps for Engine {}

impl Groups for Engine {
    type Word = Word;

    fn group(&self, index: u32) -> Option<&Group> {
        self.table.get(index as usize)
    }

    fn shared_groups(&self) -> u32 {
        self.environment.groups
    }

    fn collateral_drops(&self, slot: u32) -> Option<&Word> {
        self.collateral_drops.get(slot as usize)
    }
}

impl Logs for Engine {
    fn pool(&self) -> Pool {
        self.plan.settings.logs
    }

    fn set(&self, index: u32) -> Option<&LogSet> {
        self.log_sets.get(index as usize)
    }

    fn time(&self, index: u32) -> Option<&Word> {
        self.log_times.get(index as usize)
    }
}

impl LookupTables for Engine {
    fn entry(&self, index: u32) -> Option<u64> {
        self.plan.lookup_tables.get(index as usize).copied()
    }

    fn field_entry(&self, index: u32) -> u64 {
        self.plan.field_tables[index as usize]
    }
}

impl BanLookup for Engine {
    fn manual_ban(&self, _: BanPath, _: u32) -> Option<ManualBan> {
        None
    }

    fn automatic_ban(&self, offender: &Offender) -> Option<AutomaticBan> {
        self.bans.borrow_mut().get(offender).copied()
    }

    fn ban_filter(&self, index: u32) -> Option<&Word> {
        self.ban_filter.get(index as usize)
    }
}

impl BanStore for Engine {
    fn impose(&self, offender: &Offender, ban: AutomaticBan) {
        self.bans.borrow_mut().put(*offender, ban);
    }

    fn with_strikes<T>(&self, offender: &Offender, visit: impl FnOnce(&Strikes) -> T) -> Option<T> {
        Some(visit(self.strikes.borrow_mut().get_or_insert(*offender, Strikes::zeroed)))
    }
}
