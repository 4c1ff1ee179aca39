//! Someone else's mutating webhook, which the API server calls after ours.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, mpsc},
    thread,
};

use k8s_openapi::ByteString;
use rustls::{ServerConfig, ServerConnection, StreamOwned, crypto::aws_lc_rs};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{lab::send, space::Space, until};

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

/// The API server forgets it when this is dropped.
pub struct Webhook(String);

impl Webhook {
    /// Applies a JSON patch to each JobSet that is created in the space.
    pub fn patching_jobsets(space: &Space, patch: &Value) -> Self {
        let patch = patch.clone();
        Self::start(space, ("jobset.x-k8s.io", "jobsets"), json!({}), move |_| patch.clone())
    }

    /// The creation of the pods of each Job of index 1 hangs until the sender is dropped, for 30 s at most.
    pub fn delaying_second_slices(space: &Space) -> (Self, mpsc::Sender<()>) {
        let (sender, receiver) = mpsc::channel();
        let labels = json!({"jobset.sigs.k8s.io/job-index": "1"});
        let webhook = Self::start(space, ("", "pods"), json!({"matchLabels": labels}), move |request| {
            if request["dryRun"] != true {
                let _ = receiver.recv();
            }
            json!([{"op": "add", "path": "/metadata/labels/delayed", "value": "true"}])
        });
        let probe = json!({"metadata": {"name": "a", "labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        let create = || send("POST", &space.path("pods?dryRun=All"), &probe).ok();
        until("the webhook", create, |pod| {
            pod.as_ref().is_some_and(|it| it["metadata"]["labels"]["delayed"] == "true")
        });
        (webhook, sender)
    }

    fn start(
        space: &Space,
        (group, resource): (&str, &str),
        selector: Value,
        patch: impl Fn(&Value) -> Value + Send + 'static,
    ) -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], made.signing_key.into());
        let (config, listener) = (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
        // Configurations are called in order of name.
        let name = format!("later-{}", space.namespace);
        let webhook = json!({
            "name": "later.lab.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.namespace}},
            "objectSelector": selector,
            "timeoutSeconds": 30,
            "rules": [{"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": ["CREATE"]}],
            "clientConfig": {
                "url": format!("https://{}/", listener.local_addr().unwrap()),
                "caBundle": ByteString(made.cert.pem().into_bytes()),
            },
        });
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let _ = answer(
                    StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), connection),
                    &patch,
                );
            }
        });
        send("POST", CONFIGURATIONS, &json!({"metadata": {"name": name}, "webhooks": [webhook]})).unwrap();
        Self(name)
    }
}

fn answer(
    mut stream: StreamOwned<ServerConnection, TcpStream>,
    patch: impl Fn(&Value) -> Value,
) -> io::Result<()> {
    let mut request = BufReader::new(&mut stream);
    (&mut request).lines().map_while(Result::ok).find(String::is_empty);
    let review = Value::deserialize(&mut serde_json::Deserializer::from_reader(request))?;
    let patch = ByteString(patch(&review["request"]).to_string().into_bytes());
    let response =
        json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    let body = json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response})
        .to_string();
    let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json";
    write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    stream.flush()
}

impl Drop for Webhook {
    fn drop(&mut self) {
        let _ = send("DELETE", &format!("{CONFIGURATIONS}/{}", self.0), &Value::Null);
    }
}
