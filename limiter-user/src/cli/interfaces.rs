//! The interfaces that one command acts on.

use anyhow::Result;
use clap::Args;

use crate::{
    attachment::{Editor, PinRoot},
    kernel::Interface,
};

#[derive(Args)]
pub struct Interfaces {
    /// One interface, or several with commas between them
    #[arg(value_name = "IFACE")]
    pub interface: String,
}

impl Interfaces {
    /// Takes them in the order of their indexes, so that two commands never wait for each other.
    pub fn edit(
        &self,
        root: &PinRoot,
        open: fn(&PinRoot, &str) -> Result<Editor>,
    ) -> Result<Vec<Editor>> {
        // A name may have a comma in it.
        if !self.interface.contains(',') || Interface::find(&self.interface)?.is_some() {
            return Ok(vec![open(root, &self.interface)?]);
        }
        let named = self.interface.split(',').map(|name| Interface::named(name.trim()));
        let mut interfaces = named.collect::<Result<Vec<_>>>()?;
        interfaces.sort_by_key(|interface| interface.index);
        interfaces.dedup_by_key(|interface| interface.index);
        interfaces.iter().map(|interface| open(root, &interface.name)).collect()
    }
}

pub fn names(editors: &[Editor]) -> String {
    let names: Vec<_> = editors.iter().map(|its| its.attachment.interface.to_string()).collect();
    names.join(", ")
}
