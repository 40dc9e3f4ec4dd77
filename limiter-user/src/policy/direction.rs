//! Which way traffic goes.

use super::keyword::keywords;

keywords!(Direction, "a direction", {
    /// Incoming traffic, by source
    #[default]
    Ingress = "ingress",
    /// Outgoing traffic, by destination
    Egress = "egress",
    /// Each way, with buckets of its own
    Both = "both",
});

impl Direction {
    pub const WAYS: [Self; 2] = [Self::Ingress, Self::Egress];

    pub fn is_ingress(&self) -> bool {
        *self == Self::Ingress
    }

    /// A rule's name, as it is shown for this direction.
    pub fn label(self, name: &str) -> String {
        if self.is_ingress() { name.into() } else { format!("{name} ({self})") }
    }
}
