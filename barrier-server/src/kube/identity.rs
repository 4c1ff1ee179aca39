//! Which pod is calling, from its projected service-account token.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use barrier_core::pod_files::AUDIENCE;
use jsonwebtoken::{DecodingKey, Validation, errors::ErrorKind, jwk::JwkSet};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tonic::Status;

use super::api::{ApiError, call};

/// Keys that the API server has retired are trusted for at most this long.
const KEYS_LIFETIME: Duration = Duration::from_secs(600);
/// Tokens with made-up key IDs must not turn into requests to the API server.
const KEYS_MIN_AGE: Duration = Duration::from_secs(5);
const CONCURRENT_REVIEWS: usize = 16;

/// The pod that a token is bound to. It may no longer exist.
pub struct BoundPod {
    pub namespace: String,
    pub uid: String,
}

pub struct Verifier {
    client: Client,
    keys: Mutex<Arc<Keys>>,
    fetching: tokio::sync::Mutex<()>,
    reviews: Semaphore,
}

#[derive(Default)]
struct Keys {
    by_id: HashMap<String, DecodingKey>,
    fetched: Option<Instant>,
}

#[derive(Deserialize)]
struct Claims {
    #[serde(rename = "kubernetes.io")]
    kubernetes: Binding,
}

#[derive(Deserialize)]
struct Binding {
    namespace: String,
    pod: Option<BoundObject>,
}

#[derive(Deserialize)]
struct BoundObject {
    uid: String,
}

impl Verifier {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            keys: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
            reviews: Semaphore::new(CONCURRENT_REVIEWS),
        }
    }

    pub async fn pod(&self, token: Option<&str>) -> Result<BoundPod, Status> {
        let token = token.ok_or_else(|| {
            Status::unauthenticated(format!(
                "no token: send the pod's projected token for the audience {AUDIENCE}"
            ))
        })?;
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| Status::unauthenticated("the token is not a service-account token"))?;
        let key_id = header.kid.unwrap_or_default();
        let pod = match self.keys(&key_id).await.by_id.get(&key_id) {
            Some(key) => verify(token, key)?,
            None => self.review(token).await?,
        };
        pod.ok_or_else(|| Status::unauthenticated("the token is not bound to a pod"))
    }

    async fn keys(&self, wanted: &str) -> Arc<Keys> {
        let usable = || {
            let keys = self.keys.lock().clone();
            let longest = if keys.by_id.contains_key(wanted) { KEYS_LIFETIME } else { KEYS_MIN_AGE };
            keys.fetched.is_some_and(|fetched| fetched.elapsed() < longest).then_some(keys)
        };
        if let Some(keys) = usable() {
            return keys;
        }
        let _only_fetcher = self.fetching.lock().await;
        if let Some(keys) = usable() {
            return keys;
        }
        let by_id = self.fetch_keys().await.unwrap_or_else(|error| {
            tracing::debug!("cannot fetch the API server's signing keys: {error}");
            self.keys.lock().by_id.clone()
        });
        let keys = Arc::new(Keys { by_id, fetched: Some(Instant::now()) });
        *self.keys.lock() = keys.clone();
        keys
    }

    async fn fetch_keys(&self) -> Result<HashMap<String, DecodingKey>, ApiError> {
        let mut request = hyper::Request::new(Vec::new());
        *request.uri_mut() = hyper::Uri::from_static("/openid/v1/jwks");
        let set: JwkSet = call(self.client.request(request)).await?;
        Ok(set
            .keys
            .iter()
            .filter_map(|key| Some((key.common.key_id.clone()?, DecodingKey::from_jwk(key).ok()?)))
            .collect())
    }

    /// For clusters that do not serve their keys, and for a key too new to have been fetched.
    async fn review(&self, token: &str) -> Result<Option<BoundPod>, Status> {
        let _permit = self
            .reviews
            .try_acquire()
            .map_err(|_| Status::resource_exhausted("too many tokens await review"))?;
        let spec = TokenReviewSpec { token: token.to_owned().into(), audiences: Some(vec![AUDIENCE.into()]) };
        let reviews = Api::<TokenReview>::all(self.client.clone());
        let review =
            call(reviews.create(&PostParams::default(), &TokenReview { spec, ..TokenReview::default() }))
                .await;
        let verdict = review
            .map_err(|error| Status::unavailable(format!("cannot check the token: {error}")))?
            .status
            .unwrap_or_default();
        if verdict.authenticated != Some(true)
            || !verdict.audiences.unwrap_or_default().iter().any(|audience| audience == AUDIENCE)
        {
            return Err(Status::unauthenticated(format!(
                "the API server rejects the token: {}",
                verdict.error.unwrap_or_default()
            )));
        }
        Ok(verdict.user.and_then(|user| {
            let namespace =
                user.username?.strip_prefix("system:serviceaccount:")?.split(':').next()?.to_owned();
            Some(BoundPod {
                namespace,
                uid: user.extra?.remove("authentication.kubernetes.io/pod-uid")?.pop()?,
            })
        }))
    }
}

fn verify(token: &str, key: &DecodingKey) -> Result<Option<BoundPod>, Status> {
    // The key decides the algorithm, never the token. These keys are the API server's own, so any issuer is its.
    let mut validation = Validation::new_for_family(key.family());
    validation.set_audience(&[AUDIENCE]);
    validation.set_required_spec_claims(&["aud", "exp"]);
    validation.validate_nbf = true;
    let claims = jsonwebtoken::decode::<Claims>(token, key, &validation).map_err(|error| {
        Status::unauthenticated(match error.kind() {
            ErrorKind::InvalidAudience => format!("the token has the wrong audience: it must be {AUDIENCE}"),
            ErrorKind::ExpiredSignature => "the token has expired".to_owned(),
            _ => format!("the token is not valid: {error}"),
        })
    })?;
    let Binding { namespace, pod } = claims.claims.kubernetes;
    Ok(pod.map(|pod| BoundPod { namespace, uid: pod.uid }))
}
