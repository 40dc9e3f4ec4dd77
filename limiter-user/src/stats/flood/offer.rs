//! The rule that would drop a flood, and spare known clients.

use super::{Flood, Signature};
use crate::{
    policy::{Policy, Protocol, Rule, TcpFlags, written},
    problem::Problem,
};

/// Above this, a source port is likelier to be one client's than a reflecting service's.
const HIGHEST_SERVICE_PORT: u16 = 32_767;

/// As many as fit on a line.
const MOST_PREFIXES: usize = 3;

impl Flood {
    /// The keys of a `[[rule]]`, one on each line.
    pub fn offered_rule(&self, policy: &Policy) -> String {
        let is_free = |name: &String| policy.rules.iter().all(|rule| rule.name != *name);
        let names = (2..).map(|number| format!("flood-{number}"));
        let name = std::iter::once("flood".into()).chain(names).find(is_free).unwrap_or_default();
        let mut lines = vec![format!("name = \"{name}\""), "known = false".into()];
        let met =
            policy.rules.iter().find(|rule| rule.name == self.rule && rule.to_files.is_none());
        if let Some(to) =
            met.and_then(|rule| rule.to.as_ref()).filter(|to| to.len() <= MOST_PREFIXES)
        {
            lines
                .push(format!("to = {:?}", to.iter().map(ToString::to_string).collect::<Vec<_>>()));
        }
        lines.extend(conditions(&self.signature));
        lines.push("action = \"drop\"".into());
        lines.join("\n")
    }

    /// `policy` with that rule above its others.
    pub fn mitigating(&self, policy: &Policy) -> Result<Policy, Problem> {
        let rule: Rule<written::Limit> =
            toml::from_str(&self.offered_rule(policy)).map_err(|error| {
                Problem::new(
                    format!("no rule fits this flood: {}", error.message()),
                    "write one by hand",
                )
            })?;
        let mut draft = policy.clone().into_draft();
        draft.rules.insert(0, rule);
        draft.check().map_err(|invalid| invalid.problem)
    }
}

fn conditions(signature: &Signature) -> impl Iterator<Item = String> {
    let protocol = signature.protocol.map(|number| Protocol(vec![number]).to_string());
    // Reflectors have every hop count, and their port says enough.
    let is_reflected = signature.source_port.is_some_and(|port| port <= HIGHEST_SERVICE_PORT);
    [
        protocol.map(|name| format!("protocol = \"{name}\"")),
        signature.tcp_flags.map(|flags| format!("tcp_flags = \"{}\"", TcpFlags::exactly(flags))),
        signature.source_port.map(|port| format!("source_port = {port}")),
        signature.port.map(|port| format!("port = {port}")),
        signature.size.map(|size| format!("length = {}", size.min(u16::MAX.into()))),
        signature.ttl.filter(|_| !is_reflected).map(|ttl| format!("ttl = {ttl}")),
    ]
    .into_iter()
    .flatten()
}
