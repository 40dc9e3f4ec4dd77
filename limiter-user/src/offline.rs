//! The kernel's own data path, run in this process on a clock that the caller sets.

use std::{
    cell::{Cell, RefCell},
    num::NonZero,
    ops::Deref,
    time::Duration,
};

use bytemuck::{Zeroable, zeroed_box, zeroed_slice_box};
use limiter_common::{
    classify::bans::{AutomaticBan, BanPath, BanStore, MAX_BANS, ManualBan, Offender, Strikes},
    layout::{
        busy_slots::BusySlots,
        cpu::Cpu,
        key::HashSecret,
        plan::{Plans, Settings},
        word::Word,
    },
    parse::source::Frame,
    pipeline::{
        attempt::Scratch,
        host::Host,
        stages::{Verdict, decide},
    },
    table::{
        Group, RESERVED_GROUPS,
        logs::{LOGS_IN_A_SET, LogSet, LogSlices, Logs, Pool},
    },
};
use lru::LruCache;

use crate::{
    plan::{BanKinds, Environment, Hook, Plan, Registry, View},
    policy::Policy,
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

pub struct Engine<Table = Box<[Group]>> {
    policy: Policy,
    registry: Registry,
    environment: Environment,
    plan: Plan,
    table: Table,
    cpu: Box<Cpu>,
    busy_slots: Box<BusySlots>,
    pub is_in_cluster: bool,
    scratch: Box<Scratch>,
    log_sets: Box<[LogSet]>,
    log_times: Box<[Word]>,
    bans: RefCell<LruCache<Offender, AutomaticBan>>,
    strikes: RefCell<LruCache<Offender, Strikes>>,
    now: Cell<u64>,
}

impl Engine {
    pub fn new(policy: Policy, max_sources: u32) -> Self {
        let environment = Environment::new(max_sources, true, SECRET, TICK);
        let (registry, pool) =
            (Registry::default().successor(&policy), environment.pool_for(&policy));
        let table = zeroed_slice_box((RESERVED_GROUPS + environment.groups) as usize);
        registry.fill_new_buckets(&table, 0);
        Self::with_table(policy, registry, environment, pool, table)
    }
}

impl<'a> Engine<&'a [Group]> {
    /// Works on a table that belongs to the kernel.
    pub(crate) fn over(view: View<'a>) -> Self {
        // Buckets do not depend on the lists, which take long to lay out.
        let policy = view.policy.without_lists();
        Self::with_table(
            policy,
            view.registry.clone(),
            view.environment.clone(),
            Pool::default(),
            view.table,
        )
    }
}

impl<Table: Deref<Target = [Group]>> Engine<Table> {
    fn with_table(
        policy: Policy,
        registry: Registry,
        environment: Environment,
        pool: Pool,
        table: Table,
    ) -> Self {
        let bans = BanKinds { manual: false, automatic: policy.bans_automatically() };
        let room = NonZero::new(MAX_BANS as usize).expect("there is room for bans");
        Self {
            plan: Plan::new(&policy, &registry, &environment, bans, pool, Hook::Offline),
            policy,
            registry,
            environment,
            table,
            cpu: zeroed_box(),
            busy_slots: zeroed_box(),
            is_in_cluster: false,
            scratch: zeroed_box(),
            log_sets: zeroed_slice_box(pool.sets as usize),
            log_times: zeroed_slice_box(pool.sets as usize * LOGS_IN_A_SET * pool.length as usize),
            bans: LruCache::new(room).into(),
            strikes: LruCache::new(room).into(),
            now: 0.into(),
        }
    }

    /// The clock never goes back: an earlier time is taken as the latest one so far.
    pub fn send(&self, now: u64, frame: &impl Frame) -> Verdict {
        self.now.set(self.now.get().max(now));
        decide(self, frame).unwrap_or(Verdict::Pass)
    }

    pub fn view(&self) -> View<'_> {
        View {
            policy: &self.policy,
            registry: &self.registry,
            environment: &self.environment,
            table: &self.table,
            cpus: std::slice::from_ref(&self.cpu),
            busy_slots: std::slice::from_ref(&self.busy_slots),
            logs: self.log_slices(),
        }
    }

    fn log_slices(&self) -> LogSlices<'_> {
        LogSlices { pool: self.plan.settings.logs, sets: &self.log_sets, times: &self.log_times }
    }
}

impl<Table: Deref<Target = [Group]>> Host for Engine<Table> {
    fn settings(&self) -> &Settings {
        &self.plan.settings
    }

    fn now(&self) -> u64 {
        self.now.get()
    }

    fn coarse_now(&self) -> u64 {
        self.now.get()
    }

    fn tick(&self) -> u32 {
        (self.now.get() / TICK.as_nanos() as u64) as u32
    }

    fn cpu(&self) -> Option<&Cpu> {
        Some(&self.cpu)
    }

    fn scratch(&self) -> Option<&Scratch> {
        Some(&self.scratch)
    }

    fn logs(&self) -> impl Logs {
        self.log_slices()
    }

    fn group(&self, index: u32) -> Option<&Group> {
        self.table.get(index as usize)
    }

    fn plans(&self) -> &Plans {
        &self.plan.plans
    }

    fn is_in_cluster(&self, _: u64) -> bool {
        self.is_in_cluster
    }

    fn sight(&self, slot: u32) {
        self.busy_slots.push(slot);
    }

    fn word(&self, index: u32) -> Option<u64> {
        self.plan.words.get(index as usize).copied()
    }
}

impl<Table> BanStore for Engine<Table> {
    fn manual_ban(&self, _: BanPath, _: u32) -> Option<ManualBan> {
        None
    }

    fn automatic_ban(&self, offender: &Offender) -> Option<AutomaticBan> {
        self.bans.borrow_mut().get(offender).copied()
    }

    fn impose(&self, offender: &Offender, ban: AutomaticBan) {
        self.bans.borrow_mut().put(*offender, ban);
    }

    fn with_strikes<T>(&self, offender: &Offender, visit: impl FnOnce(&Strikes) -> T) -> Option<T> {
        Some(visit(self.strikes.borrow_mut().get_or_insert(*offender, Strikes::zeroed)))
    }
}
