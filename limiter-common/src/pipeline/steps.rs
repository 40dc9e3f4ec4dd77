//! Where the BPF program splits into functions.
//!
//! The verifier checks each function once, whatever path led to it, which keeps the program far
//! below its limit of a million instructions. A step takes nothing but the [`Work`], so its caller
//! keeps next to nothing on the stack.
//!
//! Linux 6.1 checks even a function that is never called. So a step may name, after `if`, what a
//! policy must have to need it. Without that its body is dead code, and the policy loads sooner.

use super::{
    Carrier, Host, Progress, Work, attempt, choose, commit, customers, drop_cache, fragments,
    judge, locate, police, queue, read, route, sample, share, sockets, strikes,
};
use crate::layout::plan::Settings;

pub trait Step {
    const NAME: StepName;

    fn run(host: &impl Host, work: &mut Work) -> Progress;
}

macro_rules! steps {
    ($($name:ident $(if $is_used:path)? => $body:path,)*) => {
        pub enum StepName {
            $($name,)*
        }
        $(
            pub struct $name;

            impl Step for $name {
                const NAME: StepName = StepName::$name;

                /// A body that gives `None` has lost a race.
                #[inline(always)]
                fn run(host: &impl Host, work: &mut Work) -> Progress {
                    $(if !$is_used(host.settings()) {
                        return Progress::Raced;
                    })?
                    $body(host, work).unwrap_or(Progress::Raced)
                }
            }
        )*
    };
}

steps! {
    CheckTunnelPeer if has_tunnels => read::check_tunnel_peer,
    FindCustomer if Settings::has_customers => customers::look_up,
    ProbeCustomers if Settings::has_customers => customers::probe_one_length,
    AttemptAccount if Settings::has_customers => customers::attempt_alone,
    JudgeAccount if Settings::has_customers => customers::judge,
    ChargeAccount if Settings::has_customers => customers::charge,
    ClassifySource => route::classify_source,
    CheckBans if has_bans => route::check_bans,
    MatchDestination if has_flow_rules => choose::match_destination,
    NoteDoubts if has_flow_rules => choose::note_doubts,
    WeighDoubts if has_flow_rules => choose::weigh_doubts,
    RecordDatagram if has_fragments => fragments::record,
    RecallDatagram if has_fragments => fragments::recall,
    Police if only_polices => police::attempt,
    FindAllAtHome if only_polices => police::find_all_at_home,
    JudgeAndChargeAll if only_polices => police::judge_and_charge_all,
    Attempt if does_more_than_police => attempt::attempt,
    Find => locate::find,
    ChooseVictim => locate::choose_victim,
    Claim => locate::claim,
    ConsultLog if has_windows => judge::consult_log,
    Judge if does_more_than_police => judge::judge,
    SteerShares if has_backlogs => queue::find::steer,
    FindBacklog if has_backlogs => queue::find::find,
    JudgeBacklog if has_backlogs => queue::signal::judge,
    JoinBacklog if has_backlogs => queue::depart::join,
    Schedule if has_backlogs => queue::depart::schedule,
    Commit if does_more_than_police => commit::commit,
    LockLog if has_windows => commit::lock_log,
    Insist if does_more_than_police => commit::insist,
    Undo if does_more_than_police => commit::undo,
    AppendToLog if has_windows => commit::append_to_log,
    CountForCluster if does_more_than_police => commit::count_for_cluster,
    Screen if has_known_sources => share::screen::screen,
    Recognise if has_known_sources => share::recognise_once,
    SetFloor if has_known_sources => share::floors::set,
    AddUsage if has_known_sources => share::record::add_usage,
    NoteAdmission if has_known_sources => share::record::note_admission,
    Learn if has_known_sources => share::record::learn,
    NoteRefusal if has_known_sources => share::record::note_refusal,
    FilterSample => sample::filter,
    RecordDrop => drop_cache::record,
    Strike if has_bans => strikes::strike,
}

/// A step that needs the frame too. The kernel has one function of it for XDP, and one for tc.
pub trait FrameStep {
    const NAME: FrameStepName;

    /// What the answer means is the step's own affair.
    fn run(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> bool;
}

macro_rules! frame_steps {
    ($($name:ident $(if $is_used:path)? => $body:path,)*) => {
        pub enum FrameStepName {
            $($name,)*
        }
        $(
            pub struct $name;

            impl FrameStep for $name {
                const NAME: FrameStepName = FrameStepName::$name;

                #[inline(always)]
                fn run(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> bool {
                    $($is_used(host.settings()) &&)? $body(host, frame, work).unwrap_or(false)
                }
            }
        )*
    };
}

frame_steps! {
    ParseOrigin => read::origin,
    ParseFlow => read::flow,
    CountSegments => read::count_segments,
    UnwrapLabels => read::unwrap_labels,
    UnwrapTunnel if has_tunnels => read::unwrap_tunnel,
    IdentifyDhcpClient => read::identify_dhcp_client,
    IsReply if has_fragments => sockets::is_reply,
    IsEstablished if has_flow_rules => sockets::is_established,
    TryPattern if has_flow_rules => choose::try_pattern,
}

#[inline(always)]
fn has_tunnels(settings: &Settings) -> bool {
    settings.has_tunnels
}

#[inline(always)]
fn has_flow_rules(settings: &Settings) -> bool {
    settings.has_flow_rules
}

#[inline(always)]
fn has_fragments(settings: &Settings) -> bool {
    settings.follows_fragments
}

#[inline(always)]
fn has_known_sources(settings: &Settings) -> bool {
    settings.has_known_sources
}

#[inline(always)]
pub(super) fn only_polices(settings: &Settings) -> bool {
    settings.most_policers != 0
}

#[inline(always)]
fn does_more_than_police(settings: &Settings) -> bool {
    !only_polices(settings)
}

#[inline(always)]
fn has_backlogs(settings: &Settings) -> bool {
    settings.has_backlogs
}

#[inline(always)]
fn has_windows(settings: &Settings) -> bool {
    settings.logs.sets != 0
}

#[inline(always)]
pub(super) fn has_bans(settings: &Settings) -> bool {
    settings.bans.has_any()
}
