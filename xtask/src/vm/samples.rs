//! Which tests the guests run. Emulation is too slow for all of them, and for any that flood or race.

/// What differs between kernels is the verifier, the JIT compiler and the hooks. So this takes each
/// hook and each stage of the data path once.
pub const EACH_STAGE: &[&str] = &[
    "a_flooder_is_held",
    "with_virtio::",
    "a_capture_holds",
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
    "a_plan_is_charged_only_with",
    "a_light_flow_goes_ahead",
    "a_container_loses_nothing",
    "no_automatic_ban_drops_a_reply",
    "a_client_is_established_only",
    "upkeep_passes_and",
    "bytecode::stack::",
    "--skip=two_cpus",
];

/// The same stages in more combinations, which take a guest minutes to load.
pub const COMBINATIONS: &[&str] = &[
    "each_client_has_its_own_upload_and_download_limit",
    "an_automatic_ban_covers_a_source_of_any_width",
    "both_paths_give_every_frame",
];

/// What only a guest is sure to run.
pub const NOT_ON_HOSTS: &[&str] =
    &["with_fq::", "with_stacked_devices::", "with_virtio::", "without_tcx::"];

/// With those, all that is worth running in a guest after a change to the data path.
pub const DATA_PATH: &[&str] = &[
    "bytecode::",
    "a_flooder_is_held",
    "many_prefixes_are_banned",
    "bans_come_back_with",
    "jumbo_frames",
    "a_tun_device",
    "a_capture_holds",
    "egress::",
    "replies::",
    "with_tcx::",
    "--skip=two_cpus",
    // These send very many packets, through programs that the others load too.
    "--skip=random_policies::",
    "--skip=bytecode::model::",
    "--skip=meter_models::",
];
