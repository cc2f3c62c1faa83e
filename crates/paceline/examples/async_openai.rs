//! Puts an async-openai client on a line, in place of its own retries.
//!
//! `OPENAI_API_KEY=.. cargo run -p paceline --features reqwest --example async_openai -- https://api.openai.com/v1`

use anyhow::Context;
use async_openai::config::OpenAIConfig;
use async_openai::middleware::HttpRequestFactory;
use async_openai::types::chat::{ChatCompletionRequestUserMessage, CreateChatCompletionRequest};
use paceline::Line;
use paceline::http::{PaceMiddleware, Provider};
use tower::{BoxError, service_fn};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let base_url = std::env::args().nth(1).context("give the API's base URL")?;

    let paced = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(PaceMiddleware::new(Line::default()).provider(Provider::OpenAi))
        .build();
    let service = service_fn(move |request: HttpRequestFactory| {
        let paced = paced.clone();
        async move { Ok::<_, BoxError>(paced.execute(request.build().await?).await?) }
    });
    let config = OpenAIConfig::new().with_api_base(base_url);
    let client = async_openai::Client::with_config(config).with_http_service(service);

    let request = CreateChatCompletionRequest {
        model: "gpt-4o-mini".into(),
        messages: vec![ChatCompletionRequestUserMessage::from("Say hello.").into()],
        ..Default::default()
    };
    let answer = client.chat().create(request).await?.choices.pop();
    println!("{}", answer.and_then(|choice| choice.message.content).context("no answer")?);
    Ok(())
}
