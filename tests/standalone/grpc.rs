//! The API as a client in another language sees it.

use barrier_client::{Channel, Coordinator};
use barrier_proto::v1::{
    JoinRequest, Release, barrier_service_client::BarrierServiceClient, join_response::Event,
};
use barrier_tests::{block_on, programs::Server};
use tonic::{Code, Status};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

fn connect(server: &Server) -> Channel {
    block_on(Coordinator::new(&server.address).unwrap().connect()).unwrap()
}

fn join(server: &Server, request: JoinRequest) -> Result<Release, Status> {
    let mut client = BarrierServiceClient::new(connect(server));
    block_on(async {
        let mut stream = client.join(request).await?.into_inner();
        loop {
            if let Some(Event::Release(release)) = stream.message().await?.unwrap().event {
                return Ok(release);
            }
        }
    })
}

fn request(nonce: u64) -> JoinRequest {
    JoinRequest { gang: "g".into(), member: "m".into(), nonce, size: 1, timeout_ms: u64::MAX, journal: 0 }
}

#[test]
fn a_reconnect_hears_the_same_release_and_a_restart_gets_a_new_round() {
    let server = Server::start(&[]);
    assert_eq!([7, 7, 8].map(|nonce| join(&server, request(nonce)).unwrap().round), [1, 1, 2]);
}

#[test]
fn malformed_requests_are_refused() {
    let server = Server::start(&[]);
    for malformed in [
        request(0),
        JoinRequest { gang: "g".repeat(254), ..request(1) },
        JoinRequest { size: u32::MAX, ..request(1) },
    ] {
        assert_eq!(join(&server, malformed).unwrap_err().code(), Code::InvalidArgument);
    }
}

#[test]
fn health_and_reflection_know_the_service() {
    let server = Server::start(&[]);
    let (channel, service) = (connect(&server), "barrier.v1.BarrierService");
    block_on(async {
        let health = HealthClient::new(channel.clone())
            .check(HealthCheckRequest { service: service.into() })
            .await
            .unwrap();
        assert_eq!(health.get_ref().status(), ServingStatus::Serving);

        let question = ServerReflectionRequest {
            host: String::new(),
            message_request: Some(MessageRequest::ListServices(String::new())),
        };
        let mut answers = ServerReflectionClient::new(channel)
            .server_reflection_info(futures::stream::iter([question]))
            .await
            .unwrap();
        assert!(format!("{:?}", answers.get_mut().message().await.unwrap()).contains(service));
    });
}
