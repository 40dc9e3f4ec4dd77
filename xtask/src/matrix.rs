//! Every guest: each kernel, each processor, and the units under systemd.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::Shell;

use crate::vm::{self, Kernel, Outcome};

/// What differs between kernels is the verifier, the JIT compiler and the hooks. So this takes each
/// hook and each stage of the data path once, and leaves the rest to `cargo xtask vm`.
const EVERYWHERE: &[&str] = &[
    "a_flooder_is_held",
    "with_virtio::",
    "a_capture_holds",
    "each_client_has_its_own_upload_and_download_limit",
    "a_download_from_a_denied_peer",
    "a_burst_leaves_in_order",
    "each_colour_has_its_own_action",
    "a_dscp_changes_nothing_else",
    "a_source_that_keeps_exceeding_is_banned",
    "a_new_rate_keeps_the_balance",
    "a_payload_is_found_at_its_offset",
    "a_debt_from_before_the_flood_is_kept",
    "later_fragments_follow_their_first",
    "one_address_has_one_bucket_however_it_is_wrapped",
    "a_packet_that_one_limit_refuses",
    "a_window_counts_only_accepted_packets",
    "known_sources_outlast_changes_of_policy",
    "a_newcomer_replaces_a_full_bucket",
    "each_source_in_a_peer_s_tunnel",
    "a_cached_ban_ends_with_its_unban",
    "an_automatic_ban_covers_a_source_of_any_width",
    "both_paths_give_every_frame",
    "a_plan_is_charged_only_with",
    "a_light_flow_goes_ahead",
    "bytecode::stack::",
    "--skip=two_cpus",
];

/// No other kernel that the tests meet has tcx together with `fq` and the stacked devices.
const WITH_TCX: &[&str] =
    &["with_tcx::", "with_fq::", "with_stacked_devices::", "--skip=over_tcp::"];

/// Another JIT compiler and the object with barriers, so arithmetic and the table are checked again.
const ON_ARM64: &[&str] =
    &["bytecode::bucket::", "bytecode::model::", "bytecode::offline::", "bytecode::table::"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    #[value(name = "6.1")]
    Oldest,
    #[value(name = "6.12")]
    Recent,
    #[value(name = "6.12-rt")]
    RealTime,
    Arm64,
    Units,
}

/// Runs the parts, or all if none is named. One that fails does not stop the rest.
pub fn run(shell: &Shell, parts: &[Part]) -> Result<()> {
    let parts = if parts.is_empty() { Part::value_variants() } else { parts };
    let (mut summary, mut all_passed) = (String::new(), true);
    for part in parts {
        let started = Instant::now();
        let outcome = match part.run(shell) {
            Ok(Outcome::Passed) => "passed".into(),
            Ok(Outcome::Skipped) => "SKIPPED".into(),
            Err(error) => {
                all_passed = false;
                format!("FAILED: {error:#}")
            }
        };
        let name = part.to_possible_value().unwrap_or_default();
        summary +=
            &format!("{:8} {:4} s  {outcome}\n", name.get_name(), started.elapsed().as_secs());
    }
    print!("{summary}");
    ensure!(all_passed, "the matrix failed");
    Ok(())
}

impl Part {
    fn run(self, shell: &Shell) -> Result<Outcome> {
        let (kernel, more): (_, &[&str]) = match self {
            Self::Oldest => (Kernel::Oldest, &["without_tcx::"]),
            Self::Recent => (Kernel::Recent, WITH_TCX),
            Self::RealTime => (Kernel::RealTime, &[]),
            Self::Arm64 => (Kernel::Arm64, ON_ARM64),
            Self::Units => return vm::units::run(shell),
        };
        let filters: Vec<_> = EVERYWHERE.iter().chain(more).map(|name| name.to_string()).collect();
        vm::run(shell, kernel, &filters)
    }
}
