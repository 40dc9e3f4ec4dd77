//! The list of commands in `--help`, grouped by task.

use clap::{Command, builder::styling::Styles};

const GROUPS: [(&str, &[&str]); 5] = [
    ("Start and stop", &["attach", "detach", "upgrade", "doctor", "demo"]),
    ("Change the limits", &["set", "apply", "reload", "confirm", "revert", "save"]),
    ("See what happens", &["status", "watch", "stats", "explain", "usage", "serve"]),
    ("Under attack", &["mitigate", "ban", "unban", "capture", "floods"]),
    ("Plan, with no privileges", &["replay", "simulate", "check"]),
];

/// clap puts all commands under one heading.
pub fn with_groups(command: Command) -> Command {
    let styles = Styles::default();
    let (heading, literal) = (styles.get_header(), styles.get_literal());
    let mut groups = String::new();
    for (task, names) in GROUPS {
        groups += &format!("{heading}{task}:{heading:#}\n");
        for subcommand in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
            groups += &format!("  {literal}{:<10}{literal:#}{about}\n", subcommand.get_name());
        }
        groups += "\n";
    }
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{groups}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}
