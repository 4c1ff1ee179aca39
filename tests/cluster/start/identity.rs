//! Who may take a seat.

use barrier_client::Coordinator;
use barrier_proto::v1::{JoinRequest, JoinResponse, barrier_service_client::BarrierServiceClient};
use barrier_tests::{
    block_on,
    jobset::{Job, JobSet},
    lab::{name, send},
    space::Space,
    until,
};
use serde_json::{Value, json};
use tonic::{Code, Status, Streaming};

const AUDIENCE: &str = "jobset-barrier.dev";

fn token(space: &Space, pod: Option<&Value>, audience: &str) -> String {
    let bound = pod.map(|pod| json!({"apiVersion": "v1", "kind": "Pod", "name": name(pod)}));
    let request = json!({"spec": {"audiences": [audience], "boundObjectRef": bound}});
    send("POST", &space.path("serviceaccounts/default/token"), &request).unwrap()["status"]["token"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// Calls as an agent of the JobSet "train" would, until the answer is not "try again".
fn join(space: &Space, token: Option<&str>) -> Result<Streaming<JoinResponse>, Status> {
    let config = space.get("configmaps/jobset-barrier");
    let field = |key: &str| config["data"][key].as_str().unwrap();
    let mut coordinator = Coordinator::new(field("server"))
        .unwrap()
        .with_tls(field("ca.crt"), Some(field("server-name")))
        .unwrap();
    if let Some(token) = token {
        coordinator = coordinator.with_token(token).unwrap();
    }
    let request =
        JoinRequest { gang: "train".into(), member: "main".into(), nonce: 1, ..JoinRequest::default() };
    let call = async || {
        BarrierServiceClient::new(coordinator.connect().await.unwrap())
            .join(coordinator.request(request.clone()))
            .await
    };
    let answer = until(
        "a final answer",
        || block_on(call()),
        |answer| !answer.as_ref().is_err_and(|status| status.code() == Code::Unavailable),
    );
    answer.map(tonic::Response::into_inner)
}

#[test]
fn only_the_pods_own_token_fills_its_seat() {
    let space = Space::new();
    space.create(&JobSet::new([Job::new("early", 1, 1), Job::new("last", 1, 1).late()]));
    space.create(&JobSet::new([Job::new("last", 1, 1).late()]).named("other"));
    space.waiting(1, 2);
    let (absentee, stranger) = (space.pod("train-last"), space.pod("other-last"));
    let genuine = token(&space, Some(&absentee), AUDIENCE);
    let unbound = token(&space, None, AUDIENCE);
    let forged = format!("{}.{}", genuine.rsplit_once('.').unwrap().0, unbound.rsplit_once('.').unwrap().1);

    for (token, code, reason) in [
        (None, Code::Unauthenticated, "no token"),
        (Some("nonsense".to_owned()), Code::Unauthenticated, "not a service-account token"),
        (Some(token(&space, Some(&absentee), "vault")), Code::Unauthenticated, "wrong audience"),
        (Some(forged), Code::Unauthenticated, "not valid"),
        (Some(unbound), Code::Unauthenticated, "not bound to a pod"),
        (
            Some(token(&space, Some(&stranger), AUDIENCE)),
            Code::PermissionDenied,
            "belongs to JobSet \"other\", not to \"train\"",
        ),
    ] {
        let refusal = join(&space, token.as_deref()).unwrap_err();
        assert!(
            refusal.code() == code && refusal.message().contains(reason),
            "wanted {reason:?}, got {refusal:?}"
        );
    }

    // The same call with the right token does fill the seat, so the refusals were for their tokens alone.
    assert!(space.starts().is_empty());
    let accepted = barrier_tests::space::now();
    let _stream = join(&space, Some(&genuine)).unwrap();
    assert!(space.started(1)[0].time() > accepted);
}
