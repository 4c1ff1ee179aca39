//! The Service by which agents reach this server.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;
use barrier_kube::api::names::PORT;
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Api, Client, Resource, api::ObjectMeta};

use super::api::{Retry, call};

pub struct OwnService {
    /// Agents get its IP, as pods on the host's network often have no cluster DNS.
    pub address: SocketAddr,
    pub reference: Option<OwnerReference>,
    owns_all: bool,
}

impl OwnService {
    /// With `owns_all`, deleting the Service also deletes what the server has made for itself.
    pub async fn find(client: &Client, name: &str, owns_all: bool) -> Self {
        let services = Api::<Service>::default_namespaced(client.clone());
        let read = async || {
            let service = call(services.get(name)).await?;
            let ip = service.spec.as_ref().and_then(|spec| spec.cluster_ip.as_ref()?.parse::<IpAddr>().ok());
            let address = SocketAddr::new(ip.context("it has no cluster IP")?, PORT);
            anyhow::Ok(Self { address, reference: service.owner_ref(&()), owns_all })
        };
        Retry::new(format!("use the Service {name}")).until_done(read).await
    }

    pub fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.into()),
            owner_references: self.reference.clone().filter(|_| self.owns_all).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        }
    }
}
