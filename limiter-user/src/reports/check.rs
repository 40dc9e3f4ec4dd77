//! Whether a policy file is valid.

use serde::{Serialize, Serializer};

use super::policy::PolicyReport;
use crate::{plan::warnings, policy::PolicyFile, problem::Problem};

#[derive(Serialize)]
pub struct CheckReport<'a> {
    valid: bool,
    #[serde(flatten)]
    pub policy: Option<PolicyReport<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warnings: Option<Vec<Finding>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Finding>,
}

pub struct Finding(pub Problem);

impl<'a> CheckReport<'a> {
    pub fn of(read: &'a Result<PolicyFile, Problem>) -> Self {
        let file = read.as_ref().ok();
        Self {
            valid: read.is_ok(),
            policy: file.map(|file| PolicyReport(&file.policy)),
            warnings: file.map(|file| warnings::of_file(file).into_iter().map(Finding).collect()),
            error: read.as_ref().err().cloned().map(Finding),
        }
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Below its first line, a cause only quotes the file.
        let cause = self.0.cause.lines().next().unwrap_or_default();
        serializer.collect_map([("cause", cause), ("remedy", &self.0.remedy)])
    }
}
