use std::time::{Duration, UNIX_EPOCH};

use http::{Method, Uri};
use paceline_http::Provider::{self, *};
use paceline_http::{Repetition, Signature, credential_key, model_domains};
use serde_json::json;

use crate::headers;

const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";

fn post(provider: Provider, path: &str, body: &str) -> Repetition {
    let uri: Uri = path.parse().unwrap();
    provider.repetition(&Method::POST, uri.path(), &headers(&[]), Some(body.as_bytes()))
}

fn input(item: &str) -> String {
    format!(r#"{{"input":[{{"role":"user","content":"hi"}},{item}]}}"#)
}

fn block(block: &str) -> String {
    format!(r#"{{"messages":[{{"role":"system","content":[{block}]}}]}}"#)
}

fn addition(tool: &str) -> String {
    block(&format!(
        r#"{{"tool":{{"definition":{tool},"type":"tool_definition"}},"type":"tool_addition"}}"#
    ))
}

#[test]
fn inference_that_costs_only_tokens_and_a_spare_result_is_safe() {
    for (provider, path, body) in [
        (OpenAi, "/openai/deployments/d/chat/completions?api-version=1", "{}"),
        (OpenAi, CHAT, r#"{"store":true,"tools":[{"type":"function"}]}"#),
        (OpenAi, "/v1/embeddings", r#"{"input":"\"background\":true"}"#),
        (OpenAi, "/v1/completions", r#"{"prompt":["a"],"plugins":[]}"#),
        (OpenAi, RESPONSES, r#"{"previous_response_id":"r","conversation":null}"#),
        (OpenAi, RESPONSES, r#"{"text":{"format":{"type":"json_schema","schema":{"tools":1}}}}"#),
        (OpenAi, RESPONSES, &input(r#"{"type":"additional_tools","tools":[{"type":"function"}]}"#)),
        (Anthropic, MESSAGES, r#"{"tools":[{"name":"f"},{"type":"bash_20250124"}]}"#),
        (Anthropic, MESSAGES, &block(r#"{"type":"tool_use","input":{"type":"x","tools":["y"]}}"#)),
        (Anthropic, MESSAGES, &addition(r#"{"input_schema":{"type":"object"},"name":"f"}"#)),
        (Anthropic, "/v1/messages/count_tokens", r#"{"container":"c"}"#),
        (Gemini, "/v1beta/models/m:generateContent", r#"{"tools":[{"functionDeclarations":[]}]}"#),
        (Bedrock, "/model/m/converse", r#"{"toolConfig":{"tools":[{"toolSpec":{}}]}}"#),
    ] {
        assert_eq!(post(provider, path, body), Repetition::Safe, "{path} {body}");
    }
}

#[test]
fn server_tools_conversations_jobs_and_unknown_blocks_are_harmful() {
    let namespace = r#"{"tools":[{"tools":[{"type":"mcp"}],"type":"namespace"}]}"#;
    for (provider, path, body) in [
        (OpenAi, CHAT, r#"{"b\u0061ckground":true}"#),
        (OpenAi, RESPONSES, r#"{"background":true}"#),
        (OpenAi, RESPONSES, r#"{"conversation":"c"}"#),
        (OpenAi, RESPONSES, r#"{"prompt":{"id":"p"}}"#),
        (OpenAi, RESPONSES, r#"{"tools":[{"type":"mcp"}]}"#),
        (OpenAi, RESPONSES, namespace),
        (OpenAi, RESPONSES, &input(r#"{"tools":[{"type":"mcp"}],"type":"additional_tools"}"#)),
        (OpenAi, RESPONSES, &input(r#"{"type":"mcp_approval_response"}"#)),
        (OpenAi, RESPONSES, &input(r#"{"content":[{"type":"yet_to_come"}]}"#)),
        (OpenAi, "/v1/threads/t/messages", "{}"),
        (OpenAi, "/v1/batches", "{}"),
        (OpenAi, RESPONSES, r#"{"agent_reference":{"name":"a"}}"#),
        (OpenAi, "/api/projects/p/applications/a/protocols/openai/responses", "{}"),
        (Anthropic, MESSAGES, r#"{"mcp_servers":[{}]}"#),
        (Anthropic, MESSAGES, r#"{"container":"c"}"#),
        (Anthropic, MESSAGES, r#"{"thread":{"type":"create"}}"#),
        (Anthropic, MESSAGES, r#"{"tools":[{"type":"code_execution_20250825","name":"x"}]}"#),
        (Anthropic, MESSAGES, &addition(r#"{"name":"x","type":"web_fetch_20250910"}"#)),
        (Anthropic, MESSAGES, &block(r#"{"type":"tool_addition","tool":{"type":"mcp_x"}}"#)),
        (Anthropic, "/v1/messages/batches", "{}"),
        (Gemini, "/v1beta/models/m:generateContent", r#"{"tools":{"codeExecution":{}}}"#),
        (Gemini, "/v1beta/models/m:batchGenerateContent", "{}"),
        (Bedrock, "/model/m/converse", r#"{"toolConfig":{"tools":[{"systemTool":{}}]}}"#),
    ] {
        assert_eq!(post(provider, path, body), Repetition::Harmful, "{path} {body}");
    }
}

#[test]
fn anything_else_is_left_to_its_client() {
    for (provider, path, body) in
        [(Generic, CHAT, "{}"), (OpenAi, CHAT, r#"{"model":"#), (OpenAi, "/v1/files", "--form")]
    {
        assert_eq!(post(provider, path, body), Repetition::Unknown, "{path} {body}");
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
        assert_eq!(post(GitHub, "/graphql", &body) == Repetition::Safe, repeatable, "{query}");
    }
}

#[test]
fn only_stripe_posts_honour_keys_and_not_those_for_oauth() {
    assert!(Stripe.honours_keys(&Method::POST, "/v1/charges"));
    assert!(!Stripe.honours_keys(&Method::GET, "/") && !OpenAi.honours_keys(&Method::POST, "/"));
    assert!(!Stripe.honours_keys(&Method::POST, "/oauth/token"));
    let keyed = headers(&["idempotency-key: from-the-sdk"]);
    let repetition = |path| Stripe.repetition(&Method::POST, path, &keyed, None);
    assert_eq!(repetition("/v1/charges"), Repetition::Safe);
    assert_eq!(repetition("/oauth/token"), Repetition::Harmful);
}

#[test]
fn every_model_domain_has_a_preset_for_models() {
    let domains = model_domains();
    assert!(domains.contains(&"bedrock-runtime.us-east-1.amazonaws.com".into()));
    for domain in domains {
        let provider = Provider::for_host(&domain);
        assert!(matches!(provider, OpenAi | Anthropic | Gemini | Bedrock), "{domain}");
    }
}

#[test]
fn a_signature_lasts_from_the_time_that_it_names() {
    // 2027-01-02T12:00:00Z
    let now = || UNIX_EPOCH + Duration::from_secs(1_798_891_200);
    let v4 = "authorization: AWS4-HMAC-SHA256 Credential=k/d, SignedHeaders=host, Signature=s";
    let presigned = "X-Amz-Date=20270102T115900Z&X-Amz-Expires=90&X-Amz-Signature=s";
    for (query, lines, expected) in [
        ("", &[v4, "x-amz-date: 20270102T115800Z"][..], Some((180, true))),
        ("", &[v4, "x-amz-date: 20260102T115800Z"], Some((0, true))),
        ("", &[v4], Some((300, true))),
        (presigned, &[], Some((30, true))),
        ("", &[r#"signature-input: s=("@method");expires=1798891207"#], Some((7, false))),
        ("", &[r#"signature-input: s=("@authority");created=1798891100"#], Some((200, true))),
        ("", &[r#"authorization: OAuth oauth_timestamp="1798891190""#], Some((290, true))),
        ("timestamp=1&recvWindow=9000&signature=s", &[], Some((9, false))),
        ("timestamp=1", &["authorization: Bearer SignedHeaders=x"], None),
    ] {
        let signature = Signature::of(Some(query), &headers(lines), now);
        let found = signature.map(|it| (it.life.as_secs(), it.covers_host));
        assert_eq!(found, expected, "{query} {lines:?}");
    }
}

#[test]
fn hosts_match_on_label_boundaries() {
    for (host, provider) in [
        ("API.OpenAI.com.:443", OpenAi),
        ("api.groq.com", OpenAi),
        ("us-east1-aiplatform.googleapis.com", Gemini),
        ("bedrock-runtime.eu-west-9.amazonaws.com", Bedrock),
        ("s3.eu-west-1.amazonaws.com", Generic),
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
