//! The flags that say which packets a rule is for.

use clap::Args;

use super::or_any::{OrAny, PortsOrAny, ProtocolOrAny};
use crate::{
    policy::{Rule, written},
    problem::Problem,
};

const HEADING: &str = "Conditions (other traffic is not limited by this rule)";

#[derive(Args, Clone, Default, PartialEq)]
pub struct ConditionFlags {
    /// Only this protocol: tcp, udp, icmp, a number, or "any"
    ///
    /// May be repeated.
    #[arg(long, value_name = "P", value_delimiter = ',', help_heading = HEADING)]
    protocol: Vec<ProtocolOrAny>,
    /// Only packets to this port: 53, 27000-27100, or "any"
    ///
    /// May be repeated.
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = HEADING)]
    port: Vec<PortsOrAny>,
    /// Only packets that open a TCP connection
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", help_heading = HEADING, hide_short_help = true)]
    syn: Option<bool>,
}

impl ConditionFlags {
    pub fn are_given(&self) -> bool {
        *self != Self::default()
    }

    /// Replaces each condition that is given, and keeps the others.
    pub fn apply(&self, rule: &mut Rule<written::Limit>) -> Result<(), Problem> {
        if !self.are_given() {
            return Ok(());
        }
        replace(&mut rule.protocol, &self.protocol, "--protocol")?;
        replace(&mut rule.port, &self.port, "--port")?;
        rule.syn = self.syn.unwrap_or(rule.syn);
        check_protocols(rule)
    }
}

fn replace<T: Clone>(
    condition: &mut Option<Vec<T>>,
    given: &[OrAny<T>],
    flag: &str,
) -> Result<(), Problem> {
    let values: Option<Vec<T>> = given.iter().map(|value| value.0.clone()).collect();
    if values.is_none() && given.len() > 1 {
        let cause = format!("{flag} any leaves nothing for other values to add");
        return Err(Problem::new(cause, "give it alone, or leave it out").usage());
    }
    if !given.is_empty() {
        *condition = values;
    }
    Ok(())
}

/// Refuses a protocol that the other conditions rule out, as all of it would pass unlimited.
fn check_protocols(rule: &Rule<written::Limit>) -> Result<(), Problem> {
    let others: [(Rule, _, _); 2] = [
        (Rule { syn: rule.syn, ..Rule::default() }, "SYN", "--syn=false"),
        (Rule { port: rule.port.clone(), ..Rule::default() }, "ports", "--port any"),
    ];
    for protocol in rule.protocol.iter().flatten() {
        for (other, lack, undo) in &others {
            if !protocol.0.iter().any(|number| other.matches_protocol(*number)) {
                return Err(Problem::new(
                    format!("{protocol} has no {lack}, so the rule would match none of it"),
                    format!("choose another --protocol, or give {undo}"),
                )
                .usage());
            }
        }
    }
    Ok(())
}
