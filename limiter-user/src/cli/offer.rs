//! The rule that would drop a flood, ready to paste.

use crate::{
    kernel::Interface,
    policy::{Policy, Protocol, TcpFlags},
    stats::{Flood, Marks, Senders},
};

/// Above this, a source port is likelier to be one client's than a reflecting service's.
const HIGHEST_SERVICE_PORT: u16 = 32_767;

/// Windows starts from this, and other clients from 64.
const HIGHEST_USUAL_TTL: u8 = 128;

/// As many as fit on a line.
const MOST_PREFIXES: usize = 3;

/// Whether [`text`] has a rule to give.
pub fn has_rule(flood: &Flood) -> bool {
    flood.direction.is_ingress() && flood.senders != Senders::Known && is_telling(&flood.marks)
}

/// A protocol, a port and a usual TTL are also what the service's own clients have in common.
fn is_telling(marks: &Marks) -> bool {
    let has_odd_ttl = marks.port.is_some() && marks.ttl.is_some_and(|ttl| ttl > HIGHEST_USUAL_TTL);
    marks.protocol.is_some() && (marks.source_port.is_some() || marks.size.is_some() || has_odd_ttl)
}

/// Each line is either the rule's or a comment, so that all of it can be pasted.
pub fn text(flood: &Flood, policy: &Policy, interface: &Interface) -> Option<String> {
    has_rule(flood).then_some(())?;
    let names =
        (1..).map(|number| if number == 1 { "flood".into() } else { format!("flood-{number}") });
    let name = names.into_iter().find(|name| policy.rules.iter().all(|rule| rule.name != *name))?;
    let mut lines = vec![
        format!("# Save the policy:  limiter status {interface} --config > now.toml"),
        "# Paste this above its first [[rule]]:".into(),
        "[[rule]]".into(),
        format!("name = \"{name}\""),
    ];
    let drained =
        policy.rules.iter().find(|rule| rule.name == flood.rule && rule.to_files.is_none());
    if let Some(to) =
        drained.and_then(|rule| rule.to.as_ref()).filter(|to| to.len() <= MOST_PREFIXES)
    {
        lines.push(format!("to = {:?}", to.iter().map(ToString::to_string).collect::<Vec<_>>()));
    }
    lines.extend(conditions(&flood.marks));
    lines.extend([
        "action = \"drop\"".into(),
        "# It drops every client that looks the same, so try it first:".into(),
        format!("#   limiter apply {interface} now.toml --confirm-within 60s"),
    ]);
    Some(lines.join("\n"))
}

fn conditions(marks: &Marks) -> impl Iterator<Item = String> {
    let protocol = marks.protocol.map(|number| Protocol(vec![number]).to_string());
    // Reflectors stand at every distance, and their port says enough.
    let is_reflected = marks.source_port.is_some_and(|port| port <= HIGHEST_SERVICE_PORT);
    [
        protocol.map(|name| format!("protocol = \"{name}\"")),
        marks.tcp_flags.map(|flags| format!("tcp_flags = \"{}\"", TcpFlags::exactly(flags))),
        marks.source_port.map(|port| format!("source_port = {port}")),
        marks.port.map(|port| format!("port = {port}")),
        marks.size.map(|size| format!("length = {}", size.min(u16::MAX.into()))),
        marks.ttl.filter(|_| !is_reflected).map(|ttl| format!("ttl = {ttl}")),
    ]
    .into_iter()
    .flatten()
}
