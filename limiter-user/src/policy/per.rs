//! Who shares a limit's bucket, and how.

use super::keyword::keywords;

keywords!(
    /// Who shares one bucket. A cluster digests the position of each, so a new one goes last.
    Per, "something that a limit can be per", {
    #[default]
    Source = "source",
    Flow = "flow",
    Subnet = "subnet",
    Destination = "destination",
    All = "all",
    Customer = "customer",
});

impl Per {
    /// The kinds that several sources draw on.
    pub const SHARED: [Self; 3] = [Self::Subnet, Self::Destination, Self::All];

    pub fn is_shared(self) -> bool {
        Self::SHARED.contains(&self)
    }

    /// Whether one sender has the bucket to itself.
    pub fn is_own(self) -> bool {
        matches!(self, Self::Source | Self::Customer)
    }

    /// A packet meets its buckets in this order, the finest first.
    pub fn order(self) -> (bool, Self) {
        (self.is_shared(), self)
    }

    pub fn looks_past_the_source(self) -> bool {
        matches!(self, Self::Flow | Self::Destination)
    }
}

keywords!(Scope, "a scope", {
    /// One allowance across the cluster, once `serve` has joined one
    #[default]
    Cluster = "cluster",
    /// An allowance on each node
    Node = "node",
});

keywords!(Share, "a way to share a limit", {
    /// Once it is overrun, known sources go first and the largest senders lose most
    #[default]
    Fair = "fair",
    /// Whichever packet comes first gets the next token
    FirstCome = "first-come",
});
