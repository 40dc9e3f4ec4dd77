//! Points at the line of each slip in a policy file.

use super::PolicyFile;
use crate::problem::Problem;

impl PolicyFile {
    pub fn slips(&self) -> Vec<Problem> {
        let own = self.policy.slips().into_iter().map(|slip| self.source.explain(slip));
        own.chain(self.policy.lists().flat_map(|list| list.warnings.iter().cloned())).collect()
    }
}
