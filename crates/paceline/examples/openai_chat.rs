//! One chat call that rides out rate limits and overload.
//!
//! `OPENAI_API_KEY=.. cargo run -p paceline --features reqwest --example openai_chat -- https://api.openai.com/v1`

use std::env;

use anyhow::Context;
use paceline::Line;
use paceline::http::{PaceMiddleware, Provider};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let base_url = env::args().nth(1).context("give the API's base URL")?;
    let key = env::var("OPENAI_API_KEY").context("set OPENAI_API_KEY")?;

    // The preset knows that a chat call is safe to repeat, and which 429s are permanent.
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(PaceMiddleware::new(Line::default()).provider(Provider::OpenAi))
        .build();

    let chat = json!({
        "model": "gpt-4o-mini",
        "messages": [{ "role": "user", "content": "Say hello." }],
    });
    let request = client.post(format!("{base_url}/chat/completions")).bearer_auth(key).json(&chat);
    let reply: Value = request.send().await?.error_for_status()?.json().await?;

    println!("{}", reply["choices"][0]["message"]["content"].as_str().context("no answer")?);
    Ok(())
}
