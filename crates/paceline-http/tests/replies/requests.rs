use http::{Method, Uri};
use paceline_http::Provider::{self, *};
use paceline_http::credential_key;
use serde_json::json;

use crate::headers;

fn post(provider: Provider, path: &str, body: &str) -> bool {
    let uri: Uri = path.parse().unwrap();
    provider.is_repeatable(&Method::POST, uri.path(), &headers(&[]), Some(body.as_bytes()))
}

#[test]
fn stateless_inference_is_repeatable() {
    for (provider, path, body) in [
        (OpenAi, "/openai/deployments/d/chat/completions?api-version=1", "{}"),
        (OpenAi, "/v1/chat/completions", r#"{"store":false,"tools":[{"type":"function"}]}"#),
        (OpenAi, "/v1/embeddings", r#"{"input":"\"store\":true"}"#),
        (OpenAi, "/v1/responses", r#"{"store":false,"conversation":null}"#),
        (Anthropic, "/v1/messages", r#"{"tools":[{"name":"f"},{"type":"bash_20250124"}]}"#),
        (Anthropic, "/v1/messages/count_tokens", "{}"),
        (Gemini, "/v1beta/models/m:generateContent", r#"{"tools":[{"functionDeclarations":[]}]}"#),
    ] {
        assert!(post(provider, path, body), "{path} {body}");
    }
}

#[test]
fn calls_that_keep_state_or_use_remote_tools_are_not_repeatable() {
    for (provider, path, body) in [
        (Generic, "/v1/chat/completions", "{}"),
        (OpenAi, "/v1/chat/completions", r#"{"st\u006fre":true}"#),
        (OpenAi, "/v1/chat/completions", r#"{"model":"#),
        (OpenAi, "/v1/responses", "{}"),
        (OpenAi, "/v1/responses", r#"{"store":false,"background":true}"#),
        (OpenAi, "/v1/responses", r#"{"store":false,"conversation":"c"}"#),
        (OpenAi, "/v1/responses", r#"{"store":false,"prompt":{"id":"p"}}"#),
        (OpenAi, "/v1/responses", r#"{"store":false,"tools":[{"type":"mcp"}]}"#),
        (OpenAi, "/v1/threads/t/messages", "{}"),
        (OpenAi, "/v1/batches", "{}"),
        (Anthropic, "/v1/messages", r#"{"mcp_servers":[{}]}"#),
        (Anthropic, "/v1/messages", r#"{"container":"c"}"#),
        (Anthropic, "/v1/messages", r#"{"tools":[{"type":"code_execution_20250825","name":"x"}]}"#),
        (Anthropic, "/v1/messages/batches", "{}"),
        (Gemini, "/v1beta/models/m:generateContent", r#"{"tools":{"codeExecution":{}}}"#),
        (Gemini, "/v1beta/models/m:batchGenerateContent", "{}"),
    ] {
        assert!(!post(provider, path, body), "{path} {body}");
    }
}

#[test]
fn with_an_unknown_body_only_the_method_or_a_key_makes_a_request_repeatable() {
    let uri = Uri::from_static("/v1/chat/completions");
    let repeatable =
        |method, lines| OpenAi.is_repeatable(&method, uri.path(), &headers(lines), None);
    assert!(repeatable(Method::PUT, &[]));
    assert!(repeatable(Method::POST, &["idempotency-key: k"]));
    assert!(!repeatable(Method::POST, &["idempotency-key: "]));
    assert!(!repeatable(Method::POST, &[]));
}

#[test]
fn a_graphql_query_is_repeatable_but_a_mutation_is_not() {
    for (query, repeatable) in [
        ("{ viewer { login } }", true),
        ("# mutation\nquery { search(q: \"} mutation \\\"\") { mutation } }", true),
        ("mutation { a }", false),
        ("query A { a(x: \"{\") } # {\nmutation B { b }", false),
        (r#"query A { a(x: """ \""" { " """) } mutation B { b }"#, false),
        ("query { a(x: \"", false),
    ] {
        let body = json!({"query": query}).to_string();
        assert_eq!(post(GitHub, "/graphql", &body), repeatable, "{query}");
    }
}

#[test]
fn only_stripe_posts_honour_keys() {
    assert!(Stripe.honours_keys(&Method::POST));
    assert!(!Stripe.honours_keys(&Method::GET) && !OpenAi.honours_keys(&Method::POST));
}

#[test]
fn hosts_match_on_label_boundaries() {
    for (host, provider) in [
        ("API.OpenAI.com.:443", OpenAi),
        ("api.groq.com", OpenAi),
        ("us-east1-aiplatform.googleapis.com", Gemini),
        ("api.anthropic.com.example", Generic),
        ("myapi.github.com", Generic),
        ("[::1]:80", Generic),
    ] {
        assert_eq!(Provider::for_host(host), provider, "{host}");
        assert_eq!(provider.to_string().parse(), Ok(provider));
    }
}

#[test]
fn a_key_follows_the_credential_and_ignores_the_signature() {
    for template in [
        "authorization: Bearer WHO",
        "x-api-key: WHO",
        "authorization: AWS4-HMAC-SHA256 Credential=WHO/SIG/r/s3/aws4_request, Signature=SIG",
        "authorization: AWS WHO:SIG",
        r#"authorization: OAuth oauth_nonce="SIG", oauth_consumer_key="app", oauth_token="WHO""#,
        r#"authorization: Signature keyId="WHO",signature="SIG""#,
        r#"signature-input: sig1=("@method");nonce="SIG";keyid="WHO""#,
        "/?X-Amz-Credential=WHO%2FSIG%2Fr&X-Amz-Signature=SIG",
        "/SIG?key=WHO",
    ] {
        let key = |who, signature| {
            let text = template.replace("WHO", who).replace("SIG", signature);
            if text.starts_with('/') {
                credential_key(text.parse::<Uri>().unwrap().query(), &headers(&[]))
            } else {
                credential_key(None, &headers(&[&text]))
            }
        };
        assert_eq!(key("ann", "1"), key("ann", "2"), "{template}");
        assert_ne!(key("ann", "1"), key("bob", "1"), "{template}");
    }
}

#[test]
fn a_key_is_the_unseeded_hash_that_other_processes_compute() {
    let key = credential_key(None, &headers(&["authorization: Bearer k"]));
    assert_eq!(key, xxhash_rust::xxh3::xxh3_64(b"k"));
}
