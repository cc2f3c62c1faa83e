//! Puts a tonic client on a line. `RESOURCE_EXHAUSTED` sets the pace, and pushback is obeyed.
//!
//! `cargo run -p paceline --features tower --example tonic_client -- http://localhost:50051`

use anyhow::Context;
use paceline::Line;
use paceline::http::{PaceLayer, RequestBody, RequestOptions};
use tonic::body::Body;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceBuilder;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).context("give the server's URL")?;

    let channel = ServiceBuilder::new()
        .layer(PaceLayer::new(Line::default()))
        .map_request(|request: http::Request<RequestBody<Body>>| request.map(Body::new))
        .service(Channel::from_shared(url)?.connect_lazy());

    // Every gRPC call is a POST, so one that may have run is repeated only if it says that it can be.
    let mut request = tonic::Request::new(HealthCheckRequest::default());
    request.extensions_mut().insert(RequestOptions::default().repeatable(true));

    let health = HealthClient::new(channel).check(request).await?.into_inner();
    println!("{}", health.status().as_str_name());
    Ok(())
}
