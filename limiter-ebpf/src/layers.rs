//! The kernel's logs, and the steps of a layered rule as global functions.

use limiter_common::{
    layout::word::Word,
    pipeline::{attempt as layers, attempt::Step, host::Host, simple::Request},
    table::logs::{LogSet, Logs, Pool},
};

use crate::{
    kernel::{Kernel, outcome_of},
    maps,
};

impl Logs for Kernel {
    #[inline(always)]
    fn pool(&self) -> Pool {
        self.settings().logs
    }

    #[inline(always)]
    fn set(&self, index: u32) -> Option<&LogSet> {
        maps::LOG_SETS.get(index)
    }

    #[inline(always)]
    fn time(&self, index: u32) -> Option<&Word> {
        maps::LOG_TIMES.get(index)
    }
}

macro_rules! steps {
    ($($step:ident => $function:ident,)*) => {
        #[inline(always)]
        pub fn step(step: Step, request: &Request, position: u32) -> u32 {
            match step {
                $(Step::$step => $function(request, position),)*
            }
        }
        $(
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $function(request: *const Request, position: u32) -> u32 {
                outcome_of(request, |request| layers::step(&Kernel, Step::$step, request, position))
            }
        )*
    };
}

steps! {
    Read => limiter_read_bucket,
    ConsultLog => limiter_consult_log,
    Judge => limiter_judge,
    Lock => limiter_lock_log,
    Append => limiter_append_to_log,
    Share => limiter_share,
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn limiter_attempt_layers(request: *const Request) -> u32 {
    outcome_of(request, |request| layers::attempt(&Kernel, request))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn limiter_commit(request: *const Request) -> u32 {
    outcome_of(request, |request| layers::commit(&Kernel, request))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn limiter_undo(locked: u32, charged: u32) -> u32 {
    layers::undo(&Kernel, locked, charged).is_some().into()
}
