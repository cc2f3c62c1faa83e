//! Lists an organization's repositories, page by page, within GitHub's rate limits.
//!
//! `cargo run -p paceline --features reqwest --example github_pages -- https://api.github.com rust-lang`

use std::env;

use anyhow::Context;
use paceline::http::{PaceMiddleware, Provider};
use paceline::{Line, Profile};
use serde_json::Value;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let base_url = env::args().nth(1).context("give the API's base URL")?;
    let org = env::args().nth(2).context("give an organization")?;

    // A job would rather wait than fail. The preset knows which 403s mean "slow down".
    let line = Line::builder().profile(Profile::Bulk).build()?;
    let client = reqwest::Client::builder().user_agent("paceline-example").build()?;
    let client = reqwest_middleware::ClientBuilder::new(client)
        .with(PaceMiddleware::new(line).provider(Provider::GitHub))
        .build();

    for page in 1.. {
        let mut request =
            client.get(format!("{base_url}/orgs/{org}/repos?per_page=100&page={page}"));
        if let Ok(token) = env::var("GITHUB_TOKEN") {
            request = request.bearer_auth(token);
        }
        let repos: Vec<Value> = request.send().await?.error_for_status()?.json().await?;
        if repos.is_empty() {
            break;
        }
        for repo in repos {
            println!("{}", repo["name"].as_str().context("a repository has no name")?);
        }
    }
    Ok(())
}
