//! A payment that is retried, and still made only once.
//!
//! `STRIPE_API_KEY=sk_test_.. cargo run -p paceline --features reqwest --example keyed_payment -- https://api.stripe.com`

use std::env;

use anyhow::{Context, bail};
use paceline::Line;
use paceline::http::{Error, Outcome, PaceMiddleware, Provider};
use serde_json::Value;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let base_url = env::args().nth(1).context("give the API's base URL")?;
    let key = env::var("STRIPE_API_KEY").context("set STRIPE_API_KEY")?;

    // Stripe honours idempotency keys, so its preset puts one key on every attempt of a POST.
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(PaceMiddleware::new(Line::default()).provider(Provider::Stripe))
        .build();

    let request = client.post(format!("{base_url}/v1/payment_intents")).bearer_auth(key);
    let sent = request.form(&[("amount", "2000"), ("currency", "usd")]).send().await;

    let outcome = match &sent {
        Ok(response) => response.extensions().get::<Outcome>(),
        Err(error) => Error::from_middleware(error).map(Error::outcome),
    };
    if let Some(Outcome { is_unknown: true, generated_key: Some(key), .. }) = outcome {
        bail!("the payment may have been made; ask again with Idempotency-Key {key:?}");
    }

    let payment: Value = sent?.error_for_status()?.json().await?;
    println!("created {}", payment["id"].as_str().context("the payment has no id")?);
    Ok(())
}
