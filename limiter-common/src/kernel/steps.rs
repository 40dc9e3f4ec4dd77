//! Makes each step of the pipeline a BPF global function.
//!
//! Such a function takes pointers, which the verifier treats as possibly null, and returns one
//! integer.

use crate::pipeline::{
    Progress, Verdict, Work,
    steps::{self, FrameStep, FrameStepName, Step, StepName},
};
use aya_ebpf::bindings::{__sk_buff, xdp_md};

use super::{Kernel, tc::Skb, xdp::XdpFrame};

macro_rules! global_functions {
    ($($step:ident => $function:ident,)*) => {
        #[inline(always)]
        pub fn call(step: StepName, work: &mut Work) -> Progress {
            // SAFETY: the pointer comes from the reference.
            unsafe {
                match step {
                    $(StepName::$step => $function(work),)*
                }
            }
        }
        $(
            #[unsafe(no_mangle)]
            #[inline(never)]
            unsafe extern "C" fn $function(work: *mut Work) -> Progress {
                // SAFETY: `call` made the pointer from a unique reference.
                let Some(work) = (unsafe { work.as_mut() }) else { return Progress::Raced };
                steps::$step::run(&Kernel, work)
            }
        )*
    };
}

global_functions! {
    CheckTunnelPeer => limiter_check_tunnel_peer,
    FindCustomer => limiter_find_customer,
    ProbeCustomers => limiter_probe_customers,
    AttemptAccount => limiter_attempt_account,
    JudgeAccount => limiter_judge_account,
    ChargeAccount => limiter_charge_account,
    ClassifySource => limiter_classify_source,
    CheckBans => limiter_check_bans,
    MatchDestination => limiter_match_destination,
    NoteDoubts => limiter_note_doubts,
    WeighDoubts => limiter_weigh_doubts,
    RecordDatagram => limiter_record_datagram,
    RecallDatagram => limiter_recall_datagram,
    Police => limiter_police,
    FindAllAtHome => limiter_find_all_at_home,
    JudgeAndChargeAll => limiter_judge_and_charge_all,
    Attempt => limiter_attempt,
    Find => limiter_find,
    ChooseVictim => limiter_choose_victim,
    Claim => limiter_claim,
    ConsultLog => limiter_consult_log,
    Judge => limiter_judge,
    SteerShares => limiter_steer_shares,
    FindBacklog => limiter_find_backlog,
    JudgeBacklog => limiter_judge_backlog,
    JoinBacklog => limiter_join_backlog,
    Schedule => limiter_schedule,
    Commit => limiter_commit,
    LockLog => limiter_lock_log,
    Insist => limiter_insist,
    Undo => limiter_undo,
    AppendToLog => limiter_append_to_log,
    CountForCluster => limiter_count_for_cluster,
    Screen => limiter_screen,
    Recognise => limiter_recognise,
    SetFloor => limiter_set_floor,
    AddUsage => limiter_add_usage,
    NoteAdmission => limiter_note_admission,
    Learn => limiter_learn,
    NoteRefusal => limiter_note_refusal,
    FilterSample => limiter_filter_sample,
    RecordDrop => limiter_record_drop,
    Strike => limiter_strike,
}

/// An `Option<Verdict>` as one integer.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Answer {
    None = 0,
    Drop = Verdict::Drop as u32,
    Pass = Verdict::Pass as u32,
}

impl Answer {
    #[inline(always)]
    pub fn new(verdict: Option<Verdict>) -> Self {
        match verdict {
            None => Self::None,
            Some(Verdict::Drop) => Self::Drop,
            Some(Verdict::Pass) => Self::Pass,
        }
    }

    #[inline(always)]
    pub fn verdict(self) -> Option<Verdict> {
        match self {
            Self::None => None,
            Self::Drop => Some(Verdict::Drop),
            Self::Pass => Some(Verdict::Pass),
        }
    }
}

/// Declares the global function of a step that needs the frame, for one kind of context.
macro_rules! frame_function {
    ($function:ident($context:ty => $frame:ident: $kind:ty, $work:ident) $body:block) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        unsafe extern "C" fn $function(context: *mut $context, work: *mut Work) -> Answer {
            // SAFETY: the caller passes the program's context, and a pointer that it made from a
            // unique reference.
            let ($frame, Some($work)) = (unsafe { (<$kind>::new(context), work.as_mut()) }) else {
                return Answer::None;
            };
            Answer::new($body)
        }
    };
}

pub(crate) use frame_function;

macro_rules! frame_functions {
    ($($step:ident => $xdp:ident, $tc:ident;)*) => {
        frame_functions!(call_in_xdp, xdp_md, XdpFrame, $($step $xdp)*);
        frame_functions!(call_in_tc, __sk_buff, Skb, $($step $tc)*);
    };
    ($call:ident, $context:ty, $kind:ty, $($step:ident $function:ident)*) => {
        /// # Safety
        /// The context is the one that the kernel gave this run of the program.
        #[inline(always)]
        pub unsafe fn $call(step: FrameStepName, context: *mut $context, work: &mut Work) -> bool {
            // SAFETY: the caller vouches for the context, and the pointer comes from the reference.
            let answer = unsafe {
                match step {
                    $(FrameStepName::$step => $function(context, work),)*
                }
            };
            answer.verdict().is_some()
        }
        $(frame_function!($function($context => frame: $kind, work) {
            steps::$step::run(&Kernel, &frame, work).then_some(Verdict::Pass)
        });)*
    };
}

frame_functions! {
    ParseOrigin => limiter_parse_origin, limiter_tc_parse_origin;
    ParseFlow => limiter_parse_flow, limiter_tc_parse_flow;
    CountSegments => limiter_count_segments, limiter_tc_count_segments;
    UnwrapLabels => limiter_unwrap_labels, limiter_tc_unwrap_labels;
    UnwrapTunnel => limiter_unwrap_tunnel, limiter_tc_unwrap_tunnel;
    IdentifyDhcpClient => limiter_identify_dhcp_client, limiter_tc_identify_dhcp_client;
    IsReply => limiter_is_reply, limiter_tc_is_reply;
    IsEstablished => limiter_is_established, limiter_tc_is_established;
    TryPattern => limiter_try_pattern, limiter_tc_try_pattern;
}
