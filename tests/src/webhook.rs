//! Someone else's mutating webhook, which the API server calls after ours.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use k8s_openapi::ByteString;
use rustls::{ServerConfig, ServerConnection, StreamOwned, crypto::aws_lc_rs};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{lab::send, space::Space};

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

/// The API server forgets it when this is dropped.
pub struct Webhook(String);

impl Webhook {
    /// Applies a JSON patch to each JobSet that is created in the space.
    pub fn patching_jobsets(space: &Space, patch: &Value) -> Self {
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
            "rules": [{"apiGroups": ["jobset.x-k8s.io"], "apiVersions": ["*"], "resources": ["jobsets"], "operations": ["CREATE"]}],
            "clientConfig": {
                "url": format!("https://{}/", listener.local_addr().unwrap()),
                "caBundle": ByteString(made.cert.pem().into_bytes()),
            },
        });
        let patch = ByteString(patch.to_string().into_bytes());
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

fn answer(mut stream: StreamOwned<ServerConnection, TcpStream>, patch: &ByteString) -> io::Result<()> {
    let mut request = BufReader::new(&mut stream);
    (&mut request).lines().map_while(Result::ok).find(String::is_empty);
    let review = Value::deserialize(&mut serde_json::Deserializer::from_reader(request))?;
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
