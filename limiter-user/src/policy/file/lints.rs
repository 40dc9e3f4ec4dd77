//! Points at the line of each lint in a policy file.

use super::PolicyFile;
use crate::problem::Problem;

impl PolicyFile {
    pub fn lints(&self) -> Vec<Problem> {
        let own = self.policy.lints().into_iter().map(|lint| self.source.explain(lint));
        own.chain(self.policy.lists().flat_map(|list| list.warnings.iter().cloned())).collect()
    }
}
