//! The one object that holds every admission and claim. Fields may be added; any other change needs a
//! new [`VERSION`] and a migration.

use barrier_core::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::admission::{AfterYield, Claim, Entry};

pub const VERSION: i32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "jobset-barrier.dev",
    version = "v1alpha1",
    kind = "BarrierLedger",
    doc = "Which JobSets are admitted, and the domains that they own. Only the coordinator writes it."
)]
#[serde(rename_all = "camelCase")]
pub struct BarrierLedgerSpec {
    /// Of this format.
    pub version: i32,
    /// The term of the leader that may write it.
    pub epoch: i64,
    #[serde(default)]
    pub job_sets: Vec<LedgerEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LedgerEntry {
    /// NAMESPACE/NAME, for people.
    pub name: String,
    pub uid: String,
    #[serde(default)]
    pub admitted: bool,
    #[serde(default)]
    pub has_run: bool,
    /// That of its pods, unless it is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<LedgerClaim>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_yield: Option<Yield>,
    /// Since when its Jobs have been kept from taking quota, in seconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LedgerClaim {
    pub owner: String,
    pub key: String,
    pub value: String,
    /// In seconds since the Unix epoch.
    pub since: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Yield {
    /// Counts the JobSet's yields from 1.
    pub number: i64,
    /// In seconds since the Unix epoch.
    pub at: i64,
    /// The UID of the JobSet that it yielded to, while it waits for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
    /// It yielded to nobody, and has yet to try afresh.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backs_off: bool,
}

impl LedgerEntry {
    pub fn new(name: String, uid: String, entry: &Entry) -> Self {
        let seconds = |time: Time| i64::try_from(time.0.as_secs()).unwrap_or(i64::MAX);
        let claim = |claim: &Claim| LedgerClaim {
            owner: claim.owner.clone(),
            key: claim.key.clone(),
            value: claim.value.clone(),
            since: seconds(claim.since),
        };
        Self {
            name,
            uid,
            admitted: entry.admitted,
            has_run: entry.has_run,
            priority: Some(entry.priority).filter(|&priority| priority != 0),
            claims: entry.claims.iter().map(claim).collect(),
            last_yield: entry.yielded.map(|time| Yield {
                number: entry.yields.into(),
                at: seconds(time),
                waits_for: match &entry.after_yield {
                    Some(AfterYield::WaitFor(uid)) => Some(uid.to_string()),
                    Some(AfterYield::BackOff) | None => None,
                },
                backs_off: entry.after_yield == Some(AfterYield::BackOff),
            }),
            parked: entry.parked.map(seconds),
        }
    }

    pub fn entry(&self) -> Entry {
        let time = |seconds: i64| Time::from_secs(seconds.try_into().unwrap_or_default());
        let claim = |claim: &LedgerClaim| Claim {
            owner: claim.owner.clone(),
            key: claim.key.clone(),
            value: claim.value.clone(),
            since: time(claim.since),
        };
        let last = self.last_yield.as_ref();
        Entry {
            admitted: self.admitted,
            has_run: self.has_run,
            priority: self.priority.unwrap_or_default(),
            claims: self.claims.iter().map(claim).collect(),
            yields: last.and_then(|last| last.number.try_into().ok()).unwrap_or_default(),
            yielded: last.map(|last| time(last.at)),
            after_yield: last.and_then(|last| match &last.waits_for {
                Some(uid) => Some(AfterYield::WaitFor(uid.as_str().into())),
                None => last.backs_off.then_some(AfterYield::BackOff),
            }),
            parked: self.parked.map(time),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn the_version_1_ledger_still_opens() {
        let stored: BarrierLedgerSpec = yaml(
            "{version: 1, epoch: 7, jobSets: [{name: team/train, uid: u, admitted: true, hasRun: true,
              claims: [{owner: w-0, key: rack, value: r1, since: 5}], lastYield: {number: 2, at: 3}, parked: 4}]}",
        );
        let claims = vec![Claim {
            owner: "w-0".into(),
            key: "rack".into(),
            value: "r1".into(),
            since: Time::from_secs(5),
        }];
        let entry = Entry {
            admitted: true,
            has_run: true,
            priority: 0,
            claims,
            yields: 2,
            yielded: Some(Time::from_secs(3)),
            after_yield: None,
            parked: Some(Time::from_secs(4)),
        };
        assert_eq!(stored.job_sets[0].entry(), entry);
        assert_eq!(LedgerEntry::new("team/train".into(), "u".into(), &entry), stored.job_sets[0]);
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn any_numbers_in_a_stored_entry_settle_on_the_first_reading(number: i64, at: i64, since: i64, parked: Option<i64>) {
            let claims = vec![LedgerClaim { since, ..LedgerClaim::default() }];
            let read = LedgerEntry { claims, last_yield: Some(Yield { number, at, ..Yield::default() }), parked, ..LedgerEntry::default() }.entry();
            proptest::prop_assert_eq!(LedgerEntry::new(String::new(), String::new(), &read).entry(), read);
        }
    }
}
