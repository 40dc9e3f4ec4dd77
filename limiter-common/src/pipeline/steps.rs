//! Where the BPF program splits into functions.
//!
//! The verifier checks each function once, whatever path led to it, which keeps the program far
//! below its limit of a million instructions. A step takes nothing but the [`Work`], so its caller
//! keeps next to nothing on the stack.

use super::{
    Carrier, Host, Progress, Work, attempt, choose, commit, drop_cache, flood_filter, fragments,
    judge, locate, read, route, sample, share, sockets, strikes,
};

pub trait Step {
    const NAME: StepName;

    fn run(host: &impl Host, work: &mut Work) -> Progress;
}

macro_rules! steps {
    ($($name:ident => $body:path,)*) => {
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
                    $body(host, work).unwrap_or(Progress::Raced)
                }
            }
        )*
    };
}

steps! {
    CheckTunnelPeer => read::check_tunnel_peer,
    ClassifySource => route::classify_source,
    CheckBans => route::check_bans,
    MatchDestination => choose::match_destination,
    NoteDoubts => choose::note_doubts,
    RecordDatagram => fragments::record,
    RecallDatagram => fragments::recall,
    Attempt => attempt::attempt,
    Find => locate::find,
    ChooseVictim => locate::choose_victim,
    Claim => locate::claim,
    TendFilter => flood_filter::tend,
    ConsultLog => judge::consult_log,
    Judge => judge::judge,
    Commit => commit::commit,
    LockLog => commit::lock_log,
    Insist => commit::insist,
    Undo => commit::undo,
    AppendToLog => commit::append_to_log,
    CountForCluster => commit::count_for_cluster,
    Screen => share::screen::screen,
    SetFloor => share::floors::set,
    AddUsage => share::record::add_usage,
    NoteAdmission => share::record::note_admission,
    Learn => share::record::learn,
    NoteRefusal => share::record::note_refusal,
    FilterSample => sample::filter,
    RecordDrop => drop_cache::record,
    Strike => strikes::strike,
}

/// A step that needs the frame too. The kernel has one function of it for XDP, and one for tc.
pub trait FrameStep {
    const NAME: FrameStepName;

    /// What the answer means is the step's own affair.
    fn run(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> bool;
}

macro_rules! frame_steps {
    ($($name:ident => $body:path,)*) => {
        pub enum FrameStepName {
            $($name,)*
        }
        $(
            pub struct $name;

            impl FrameStep for $name {
                const NAME: FrameStepName = FrameStepName::$name;

                #[inline(always)]
                fn run(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> bool {
                    $body(host, frame, work).unwrap_or(false)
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
    UnwrapTunnel => read::unwrap_tunnel,
    IdentifyDhcpClient => read::identify_dhcp_client,
    IsReply => sockets::is_reply,
    IsEstablished => sockets::is_established,
    TryPattern => choose::try_pattern,
}
