//! Tests on the real kernel. They need root, so plain `cargo test` skips them: run
//! `cargo xtask test`.

/// The real `limiter`, with real traffic over veth.
mod binary {
    mod attach_on_trial;
    mod ban_owners;
    mod ban_tools;
    mod bans;
    mod capture;
    mod cluster;
    mod cluster_bans;
    mod cluster_faults;
    mod cluster_restarts;
    mod commands;
    mod customers;
    mod demo;
    mod doctor;
    mod egress;
    mod established;
    mod faults;
    mod flags;
    mod floods;
    mod hosts;
    mod lockout;
    mod metrics;
    mod narrow_bans;
    mod network;
    mod package;
    mod policy;
    mod preview;
    mod privileges;
    mod reload;
    mod replies;
    mod replies_behind_nat;
    mod reports;
    mod rule_files;
    mod saved_bans;
    mod saved_by_a_release;
    mod saved_lists;
    mod saved_policy;
    mod saved_usage;
    mod sharing;
    mod simulate;
    mod traffic;
    mod trials;
    mod upgrade;
    mod watch;
    mod with_fq;
    mod with_releases;
    mod with_stacked_devices;
    mod with_tcx;
    mod without_fq;
    mod without_tcx;
}

/// The shipped bytecode, on a scripted clock.
mod bytecode {
    mod actions;
    mod backlogs;
    mod ban_filter;
    mod bans;
    mod bare_frames;
    mod bucket;
    mod changes;
    mod conditions;
    mod connections;
    mod customers;
    mod delay;
    mod drop_rules;
    mod dry_rules;
    mod fast_totals;
    mod fragments;
    mod frames;
    mod keys;
    mod layers;
    mod meter_models;
    mod meters;
    mod model;
    mod narrow_bans;
    mod network;
    mod new_sources;
    mod offline;
    mod overall;
    mod random_policies;
    mod routes;
    mod rules;
    mod sharing;
    mod sources;
    mod stack;
    mod table;
    mod tunnels;
    mod unreadable;
    mod upkeep;
}

mod guest;
mod sharing;
mod split_frames;
mod stress;
