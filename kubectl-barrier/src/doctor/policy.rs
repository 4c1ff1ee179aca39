//! The admission policy that narrows the server's rights.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::Api;

use super::model::{Cluster, REAPPLY, Verdict, warning};
use crate::{cluster::call, installed::NAME};

pub async fn check(Cluster { client, .. }: &Cluster) -> anyhow::Result<Verdict> {
    let policy = call(Api::<ValidatingAdmissionPolicy>::all(client.clone()).get_metadata_opt(NAME)).await?;
    let binding =
        call(Api::<ValidatingAdmissionPolicyBinding>::all(client.clone()).get_metadata_opt(NAME)).await?;
    Ok(match policy.and(binding) {
        Some(_) => Verdict::Passed("it limits what the server may change".into()),
        None => {
            warning("it or its binding is missing, so the server may change any pod, Job or node", REAPPLY)
        }
    })
}
