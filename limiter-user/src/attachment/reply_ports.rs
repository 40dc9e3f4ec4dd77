//! The ports at which a program looks for replies.

use limiter_common::layout::replies::ReplyPorts;

use crate::{
    plan::Hook,
    policy::{Direction, Policy},
    problem::Problem,
};

/// Each network namespace has its own, and it holds for IPv6 too.
const EPHEMERAL_PORTS: &str = "/proc/sys/net/ipv4/ip_local_port_range";

/// The ephemeral ports as they are now, or none if the program has no replies to spare.
pub fn read(policy: &Policy, hook: Hook) -> Result<ReplyPorts, Problem> {
    if !policy.allow_replies || hook == Hook::Tc(Direction::Egress) {
        return Ok(ReplyPorts::default());
    }
    let unreadable = |why: String| {
        Problem::new(
            format!("cannot read the ports of outgoing connections from {EPHEMERAL_PORTS}: {why}"),
            "run limiter where /proc/sys is mounted, or give --allow-replies=false",
        )
    };
    let text =
        std::fs::read_to_string(EPHEMERAL_PORTS).map_err(|error| unreadable(error.to_string()))?;
    match text.split_whitespace().map(str::parse).collect::<Vec<_>>()[..] {
        [Ok(first), Ok(last)] => Ok(ReplyPorts::between(first, last)),
        _ => Err(unreadable(format!("{text:?} is not two ports"))),
    }
}
