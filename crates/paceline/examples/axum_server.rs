//! An axum server with quotas, idempotency keys and load shedding.
//!
//! `cargo run -p paceline --features sqlite --example axum_server -- 127.0.0.1:8080 keys.sqlite`
//!
//! Send this twice, and the payment is made once:
//! `curl -i -X POST -H 'Idempotency-Key: a' 127.0.0.1:8080/payments`

use std::env;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Context;
use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::middleware::map_request;
use axum::routing::{get, post};
use paceline::Rate;
use paceline::server::{IdempotencyLayer, KeyStore, OverloadLayer, PeerAddr, Priority, QuotaLayer};
use tokio::net::TcpListener;
use tower::ServiceBuilder;

static PAYMENTS: AtomicU64 = AtomicU64::new(0);

/// Tells the layers whom a request is from, and to shed payments last.
async fn label(ConnectInfo(peer): ConnectInfo<SocketAddr>, mut request: Request) -> Request {
    request.extensions_mut().insert(PeerAddr(peer));
    if request.uri().path() == "/payments" {
        request.extensions_mut().insert(Priority(0));
    }
    request
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let address = env::args().nth(1).context("give an address to listen on")?;
    let file = env::args().nth(2).context("give a file for the idempotency keys")?;

    let layers = ServiceBuilder::new()
        .layer(map_request(label))
        .layer(QuotaLayer::builder().per_client(Rate::per_second(40), 20).build()?)
        .layer(IdempotencyLayer::new(KeyStore::sqlite(file)?))
        .layer(OverloadLayer::default());
    let app = Router::new()
        .route("/payments", post(async || format!("payment {}\n", PAYMENTS.fetch_add(1, Relaxed))))
        .route("/report", get(async || format!("{} payments\n", PAYMENTS.load(Relaxed))))
        .layer(layers);

    let listener = TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}
