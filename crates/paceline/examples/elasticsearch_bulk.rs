//! Indexes documents with Elasticsearch's `_bulk`, resending only those that it throttled.
//!
//! `cargo run -p paceline --example elasticsearch_bulk -- http://localhost:9200`

use anyhow::{Context, Error, anyhow, ensure};
use paceline::{Class, Line, batch::Failure};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let base_url = std::env::args().nth(1).context("give the cluster's base URL")?;
    let (client, url) = (reqwest::Client::new(), format!("{base_url}/books/_bulk"));

    let titles = ["Emma", "Ulysses", "Dracula", "Middlemarch"];
    let actions = titles.map(|title| {
        format!("{}\n{}\n", json!({ "index": { "_id": title } }), json!({ "title": title }))
    });

    let results = Line::default()
        .batch(actions.iter().map(String::as_str))
        .chunk_size(500)
        .chunk_weight(5_000_000, |action| action.len())
        .repeatable() // Each document has its own id, so indexing it twice does no harm.
        .send(|actions| bulk(&client, &url, actions.concat()))
        .await;

    for (title, result) in titles.iter().zip(&results) {
        match result {
            Ok(()) => println!("{title}: indexed"),
            Err(error) => println!("{title}: {error}"),
        }
    }
    ensure!(results.iter().all(Result::is_ok), "some documents were not indexed");
    Ok(())
}

async fn bulk(
    client: &reqwest::Client,
    url: &str,
    actions: String,
) -> Result<Vec<Result<(), Failure<Error>>>, Failure<Error>> {
    let request = client.post(url).header("content-type", "application/x-ndjson").body(actions);
    let response = request.send().await.context("no reply")?;
    check(response.status().as_u16().into(), "the request was refused")?;

    let reply: Value = response.json().await.context("the reply is not JSON")?;
    let items = reply["items"].as_array().context("the reply has no items")?;
    let results = items.iter().map(|item| &item["index"]).map(|item| {
        let status = item["status"].as_u64().context("the item has no status")?;
        check(status, item["error"]["type"].as_str().unwrap_or("unknown error"))
    });
    Ok(results.collect())
}

/// A status means the same for one item as for a whole request.
fn check(status: u64, problem: &str) -> Result<(), Failure<Error>> {
    let error = || anyhow!("{status}: {problem}");
    match status {
        200..300 => Ok(()),
        413 => Err(Failure::too_large(error())),
        429 => Err(Failure::new(error(), Class::RateLimited)),
        502..=504 => Err(Failure::new(error(), Class::Overloaded)),
        _ => Err(Failure::new(error(), Class::Permanent)),
    }
}
