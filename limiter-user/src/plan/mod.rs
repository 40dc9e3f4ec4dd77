//! Compiles a policy into what the data path reads.

mod bans;
mod buckets;
mod classifier;
mod customers;
mod flood_memory;
mod floors;
mod hooks;
mod layers;
mod network;
mod queue;
mod ranges;
mod registry;
mod rule_id;
mod rules;
pub mod sync;
mod unreachable;
mod unreadable;
mod view;
pub mod warnings;

use std::time::Duration;

pub use bans::{BanTerms, scope_of_rule};
pub use buckets::bucket_plans;
use bytemuck::Zeroable;
pub use classifier::Fields;
pub use customers::{account_plan, subscription};
pub use flood_memory::FloodMemory;
pub use floors::known_keyings;
pub use hooks::{Hook, TcSetup, Tracking};
pub use layers::{Layer, LayeredRule, Purpose, layered_rules};
use limiter_common::layout::{
    key::{HashSecret, stir},
    log::{LOGS_IN_A_SET, Pool},
    plan::{BanSettings, CONTROL_RULE, Hook as Place, Plans, Settings},
    slot::{LIMIT_PLACES, WAYS},
};
pub use registry::{BucketRecord, Registry, RuleRecord};
pub use rule_id::{NO_RULE, RuleId, RuleKind};
pub use rules::{plans, rule_places};
use serde::{Deserialize, Serialize};
pub use view::{KnownView, SharingView, SurveyView, View};

use crate::{
    digest::{digest, digest_of_bytes},
    policy::{Action, Direction, Limit, Policy, Rule, bytes_per_log},
};

/// What the logs of sliding windows take at most, unless the policy asks for more.
const DEFAULT_WINDOW_BYTES: u64 = 64 << 20;

/// The nanoseconds between the samples of one busy CPU, unless there are many.
const SAMPLE_GAP: u32 = 1_000_000;

/// What a policy runs in and cannot change: the table, the device and the tick.
/// Part of the pinned format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Environment {
    pub secret: HashSecret,
    pub groups: u32,
    pub has_ethernet: bool,
    pub tick: Duration,
    /// tc does the work of XDP too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tc_mode: bool,
    #[serde(default, skip_serializing_if = "FloodMemory::is_of_format_4")]
    pub flood_memory: FloodMemory,
}

impl Environment {
    pub fn new(max_sources: u32, has_ethernet: bool, secret: HashSecret, tick: Duration) -> Self {
        // An odd multiplier maps no two IPv4 addresses to one hash.
        let secret = secret.map(|multiplier| multiplier | 1);
        Self {
            secret,
            groups: max_sources.div_ceil(WAYS as u32),
            has_ethernet,
            tick,
            is_tc_mode: false,
            flood_memory: FloodMemory::for_table(max_sources),
        }
    }

    /// With a table of this size.
    pub fn resized(&self, max_sources: u32) -> Self {
        let groups = max_sources.div_ceil(WAYS as u32);
        Self { groups, ..self.clone() }
    }

    pub fn slots(&self) -> u32 {
        self.groups * WAYS as u32
    }

    /// The logs that the policy's sliding windows need.
    pub fn pool_for(&self, policy: &Policy) -> Pool {
        let Some(length) = policy.longest_window() else { return Pool::default() };
        let affordable = (DEFAULT_WINDOW_BYTES / bytes_per_log(length)) as u32;
        let logs = policy.window_sources.unwrap_or(self.slots().min(affordable));
        Pool { sets: logs.div_ceil(LOGS_IN_A_SET as u32), length }
    }
}

pub struct Plan {
    pub settings: Settings,
    pub plans: Box<Plans>,
    pub lookup_tables: Vec<u64>,
    pub field_tables: Vec<u64>,
    /// The highest number that a customer has.
    pub highest_customer: Option<u32>,
}

impl Plan {
    pub fn new(
        policy: &Policy,
        registry: &Registry,
        environment: &Environment,
        bans: &BanTerms,
        logs: Pool,
        hook: Hook,
    ) -> Self {
        let plans = match hook {
            Hook::Tracker => bytemuck::zeroed_box(),
            _ => plans(policy, registry, environment, hook),
        };
        let shapes_forwarded = policy.allow_replies && policy.shapes_a_network();
        let framing = policy.framing();
        let bans = bans.settings();
        let all_bans = BanSettings { has_manual: true, ..bans };
        // Only the first program that a packet meets has to look for reasons to block it.
        let (policy, bans, place) = match hook {
            Hook::Offline => (policy.facing(Direction::Ingress), bans, Place::Xdp),
            Hook::Xdp => (policy.facing(Direction::Ingress), all_bans, Place::Xdp),
            Hook::TcInPlaceOfXdp => {
                (policy.facing(Direction::Ingress), all_bans, Place::TcInPlaceOfXdp)
            }
            Hook::Tc(Direction::Egress) => {
                (policy.facing(Direction::Egress), BanSettings::zeroed(), Place::TcEgress)
            }
            Hook::Tracker => (policy.only_tunnels(), BanSettings::zeroed(), Place::TcEgress),
            Hook::Tc(way) => (policy.facing(way).without_denials(), bans, Place::TcIngress),
        };
        let takes_everything = |rule: &Rule| rule.takes_everything() && !rule.limits.is_empty();
        let has_tunnels = !policy.tunnels.is_empty();
        let has_flow_keys = policy.limits().any(|limit| limit.per.looks_past_the_source());
        let manages_queues = policy.limits().any(Limit::manages_its_queue);
        let always_reads_flows = has_tunnels || has_flow_keys || manages_queues;
        let is_plain = policy.rules.first().is_some_and(takes_everything);
        let has_flow_rules = always_reads_flows
            || (!is_plain && policy.rules.iter().any(Rule::looks_past_the_source));
        let mut settings = Settings {
            secret: environment.secret,
            groups: environment.groups,
            logs,
            bans,
            known_keyings: known_keyings(&policy, hook.direction(), environment),
            has_known_sources: plans.rules.iter().any(|rule| rule.knows_sources),
            learns: plans.rules.iter().any(|rule| rule.learns),
            known_lines: environment.flood_memory.known_lines,
            recent_words: environment.flood_memory.recent_words,
            sample_gap: SAMPLE_GAP,
            has_backlogs: manages_queues || policy.limits().any(Limit::shares_its_queue),
            manages_queues,
            framing,
            has_marks: (manages_queues && hook != Hook::Xdp)
                || policy
                    .limits()
                    .flat_map(|limit| limit.actions())
                    .any(|action| matches!(action, Action::Dscp(_) | Action::Ecn)),
            has_colours: policy.limits().any(|limit| !limit.only_drops()),
            has_ethernet: environment.has_ethernet,
            dry_run: policy.dry_run,
            hook: place,
            no_rule_row: plans.rule(CONTROL_RULE).row,
            most_buckets: plans.rules.iter().map(|rule| rule.buckets).max().unwrap_or(0),
            has_hot_route: place == Place::Xdp
                && environment.has_ethernet
                && framing.is_counted == 0,
            has_drop_cache: place.is_entrance() && hook != Hook::Offline,
            has_flow_rules,
            has_tunnels,
            has_flow_keys,
            follows_fragments: has_flow_rules,
            spares_replies: policy.allow_replies,
            shapes_forwarded,
            spares_upkeep: plans.rules.iter().any(|rule| rule.spares_upkeep),
            only_tracks: hook == Hook::Tracker,
            datagram_seed: stir(environment.secret[0], (place == Place::TcEgress).into()),
            ..Settings::zeroed()
        };
        settings.reads_flows = settings.follows_fragments
            || settings.has_marks
            || settings.spares_upkeep
            || settings.has_known_sources
            || policy.rules.iter().any(|rule| rule.dry_run);
        let (lookup_tables, field_tables) = Fields::new(&policy).lay_out(&mut settings);
        Self { settings, plans, lookup_tables, field_tables, highest_customer: None }
    }

    /// Has its program record connections, or look them up.
    pub fn track(&mut self, tracking: Tracking) {
        let settings = &mut self.settings;
        settings.tracks_opened = tracking >= Tracking::Opened;
        settings.tracks_accepted = tracking == Tracking::All;
        settings.reads_flows |= settings.tracks_opened;
        settings.follows_fragments |= settings.tracks_opened && !settings.hook.is_egress();
    }

    /// A digest of all that its program is loaded with, but for the terms of bans.
    pub fn shape(&self) -> u64 {
        let tables = [&self.lookup_tables, &self.field_tables]
            .map(|table| digest_of_bytes(bytemuck::cast_slice(table)));
        let settings = Settings { bans: BanSettings::zeroed(), ..self.settings };
        digest(&(digest_of_bytes(bytemuck::bytes_of(&settings)), tables))
    }

    /// Takes on the clocks of a registry that has been started.
    pub fn set_clocks(&mut self, registry: &Registry) {
        for record in registry.buckets() {
            self.plans.buckets[usize::from(record.limit_id) % LIMIT_PLACES].clock = record.clock;
        }
        self.plans.copy_for_the_hot_route();
    }
}
