//! Whether the server's account may do all that the chart's roles allow.

use barrier_core::text::some_of;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{
    apps::v1::Deployment,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    rbac::v1::PolicyRule,
};
use kube::{Api, api::PostParams};

use super::{
    chart,
    model::{Cluster, REAPPLY, Verdict, failed, skip},
};
use crate::{
    cluster::call,
    installed::{NAME, flag, marks_nodes},
};

pub async fn check(cluster: &Cluster) -> anyhow::Result<Verdict> {
    let Some(deployment) = cluster.deployment().await? else { return skip("it needs the Deployment") };
    let namespace = &cluster.server_namespace;
    let account =
        deployment.spec.as_ref().and_then(|it| it.template.spec.as_ref()?.service_account_name.clone());
    let user = format!("system:serviceaccount:{namespace}:{}", account.as_deref().unwrap_or("default"));
    let groups =
        ["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}"), "system:authenticated"]
            .map(str::to_owned);

    let reviews = Api::<SubjectAccessReview>::all(cluster.client.clone());
    let refused = async |right: &ResourceAttributes| {
        let spec = SubjectAccessReviewSpec {
            user: Some(user.clone()),
            groups: Some(groups.to_vec()),
            resource_attributes: Some(right.clone()),
            ..SubjectAccessReviewSpec::default()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let status = call(reviews.create(&PostParams::default(), &review)).await?.status;
        anyhow::Ok((!status.is_some_and(|status| status.allowed)).then(|| describe(right)))
    };
    let needed = needed(&deployment, namespace)?;
    let answers: Vec<_> = futures::stream::iter(&needed).map(refused).buffered(8).try_collect().await?;
    let lacking: Vec<_> = answers.into_iter().flatten().collect();
    Ok(match lacking.is_empty() {
        true => Verdict::Passed(format!("the server has all {}", needed.len())),
        false => failed(format!("{user} may not {}", some_of(lacking, 6)), REAPPLY),
    })
}

fn needed(deployment: &Deployment, namespace: &str) -> anyhow::Result<Vec<ResourceAttributes>> {
    let mut rights = Vec::new();
    for object in chart::objects()? {
        if object.kind.ends_with("Role") && object.metadata.name.as_deref() == Some(NAME) {
            let scope = (object.kind == "Role").then_some(namespace);
            rights.extend(object.rules.iter().flat_map(|rule| expand(rule, scope)));
        }
    }

    // Where the chart's roles depend on its values.
    let is = |name, value| flag(deployment, name) == Some(value);
    let plans = !is("--planner", "false");
    let scales_up = plans && !is("--scale-up", "false");
    rights.retain(|it| {
        match (it.verb.as_deref().unwrap_or_default(), it.resource.as_deref().unwrap_or_default()) {
            (_, "barrierledgers" | "poddisruptionbudgets" | "trainjobs" | "appwrappers") => plans,
            (_, "provisioningrequests" | "podtemplates") => scales_up,
            ("create", "pods") => scales_up && !is("--max-placeholders", "0"),
            ("patch", "nodes") => marks_nodes(deployment),
            ("patch", "mutatingwebhookconfigurations") => !is("--patch-webhook", "false"),
            (_, "secrets") => flag(deployment, "--tls-secret").is_none(),
            _ => true,
        }
    });
    if flag(deployment, "--agent-pull-secrets").is_some() {
        rights.push(right("get", "", "serviceaccounts", None, None));
    }
    if let Some(secret) = flag(deployment, "--tls-secret") {
        rights.push(right("get", "", "secrets", Some(secret), Some(namespace)));
    }
    Ok(rights)
}

/// Rules for plain URLs give none: the server can do without its only one.
fn expand(rule: &PolicyRule, namespace: Option<&str>) -> Vec<ResourceAttributes> {
    let names: Vec<_> = rule.resource_names.iter().flatten().map(|name| Some(name.as_str())).collect();
    let mut rights = Vec::new();
    for group in rule.api_groups.iter().flatten() {
        for resource in rule.resources.iter().flatten() {
            for name in if names.is_empty() { &[None][..] } else { &names } {
                rights.extend(rule.verbs.iter().map(|verb| right(verb, group, resource, *name, namespace)));
            }
        }
    }
    rights
}

fn right(
    verb: &str,
    group: &str,
    path: &str,
    name: Option<&str>,
    namespace: Option<&str>,
) -> ResourceAttributes {
    let mut parts = path.split('/').map(str::to_owned);
    ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: parts.next(),
        subresource: parts.next(),
        name: name.map(Into::into),
        namespace: namespace.map(Into::into),
        ..ResourceAttributes::default()
    }
}

/// Like `patch barriers/status`.
fn describe(right: &ResourceAttributes) -> String {
    let parts = [("", &right.verb), (" ", &right.resource), ("/", &right.subresource), (" ", &right.name)];
    parts.into_iter().filter_map(|(before, part)| Some(format!("{before}{}", part.as_ref()?))).collect()
}
