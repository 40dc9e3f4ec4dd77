//! Writes a policy as a file that applies again.

use std::io::Write;

use anyhow::Result;

use super::{Policy, Rule, Side};

impl Policy {
    /// The entries of list files are written out, as the files may have changed since.
    pub fn export(&self, out: &mut dyn Write) -> Result<()> {
        for side in [Side::Allow, Side::Deny] {
            let mut listings = self.listings(side).peekable();
            if listings.peek().is_none() {
                continue;
            }
            writeln!(out, "{side} = [")?;
            let mut current = None;
            for listing in listings {
                if let Some((list, _)) = listing.origin
                    && current.replace(&raw const *list) != Some(list)
                {
                    writeln!(out, "    # from {list}")?;
                }
                writeln!(out, "    \"{}\",", listing.prefix)?;
            }
            writeln!(out, "]")?;
        }
        self.without_files().export_naming_files(out)
    }

    /// The same, but a list stays the path of its file.
    pub fn export_naming_files(&self, out: &mut dyn Write) -> Result<()> {
        Ok(write!(out, "{}", toml::to_string(&self.clone().into_draft())?)?)
    }

    /// [`Self::without_lists`], and with the entries of its rules' files written out.
    pub fn without_files(&self) -> Self {
        Self { rules: self.rules.iter().map(Rule::without_files).collect(), ..self.without_lists() }
    }

    /// Without the allow and deny lists.
    pub fn without_lists(&self) -> Self {
        let (allow, deny, allow_files, deny_files) = Default::default();
        Self {
            allow,
            deny,
            allow_files,
            deny_files,
            tunnels: self.tunnels.clone(),
            customers: self.customers.clone(),
            network: self.network.clone(),
            overall: self.overall.clone(),
            rules: self.rules.clone(),
            ..*self
        }
    }
}
