//! What a client sends: JSON bodies, credentials, and the headers that we act on.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Waker};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::Empty;
use paceline::Line;
use paceline::http::PaceLayer;
use paceline_http::{Provider, Repetition, Signature, credential_key, strip_hop_by_hop};
use serde_json::Value as Json;
use tower::{Layer, ServiceExt, service_fn};

use crate::replies::PROVIDERS;
use crate::serve::Guard;
use crate::server::ClientKey;
use crate::server::client_key::{Client, PeerAddr};
use crate::server::idempotency::checks;
use crate::sources::skim::{Value, skim};
use crate::{Message, Target, proxy_options, texts};

pub const TARGETS: &[Target] = &[
    Target { name: "skim", check: skimmer, seeds: || texts(BODIES) },
    Target { name: "estimate", check: estimate, seeds: || texts(BODIES) },
    Target { name: "request", check: request, seeds: || texts(HEADS) },
    Target { name: "client", check: client, seeds: || texts(HEADS) },
    Target { name: "stored", check: checks::stored, seeds: stored_seeds },
];

const BODIES: [&str; 4] = [
    r#"{"model":"m","max_tokens":5e2,"n":2,"messages":[{"content":"a \"b\" \\"},{"url":"x"}]}"#,
    r#"{"store":false,"background":null,"tools":[{"type":"function"},{"type":"mcp"}],"input":[1]}"#,
    r#"{"contents":[{"parts":[{"inline_data":{"data":"data:AAAA"}}]}],"conversation":"c"}"#,
    r##"{"query":"# c\nquery Q($a: Int = 1) { b(c: \"\"\"mutation\"\"\") } fragment F on T { d }"}"##,
];

const HEADS: [&str; 5] = [
    "key=k&sig=1\nauthorization: AWS4-HMAC-SHA256 Credential=AK/2027/s3, Signature=f\nx-api-key: k",
    "X-Amz-Credential=AK%2F1\nauthorization: OAuth oauth_consumer_key=\"a\", oauth_token=\"b\"",
    "\npriority: u=1, i\npaceline-max-wait: 2m\npaceline-cost: 12\nx-stainless-timeout: 1.5e3",
    "\nhost: localhost:1\norigin: http://[::1]\nconnection: close, x-a\nx-a: 1\nte: trailers",
    "\nx-forwarded-for: 1.2.3.4:5, ::ffff:10.0.0.2\nidempotency-key: \"a\\\"\"\ncookie: a=1; b\n\n{}",
];

fn stored_seeds() -> Vec<Vec<u8>> {
    let encoded = HEADS.map(|head| checks::encoded(&Message::new(head.as_bytes()).headers, b"{}"));
    [texts(HEADS), texts(encoded)].concat()
}

/// The skimmer sees what serde_json sees, at the same depths.
fn skimmer(input: &[u8]) {
    fn walk(json: &Json, depth: usize, seen: &mut Vec<(usize, String, Option<String>)>) {
        let members = json.as_object().into_iter().flatten().map(|(key, it)| (key.as_str(), it));
        for (key, it) in members.chain(json.as_array().into_iter().flatten().map(|it| ("", it))) {
            seen.push((depth, key.into(), it.as_str().map(String::from)));
            walk(it, depth + 1, seen);
        }
    }
    let is_whole = skim(input, drop);
    let Ok(json @ Json::Object(_)) = serde_json::from_slice(input) else { return };
    assert!(is_whole);
    let unescape = |text: &[u8]| serde_json::from_slice(&[b"\"", text, b"\""].concat()).unwrap();
    let (mut expected, mut seen) = (Vec::new(), Vec::<(usize, String, _)>::new());
    walk(&json, 1, &mut expected);
    skim(input, |item| {
        let text = if let Value::Text(text) = item.value { Some(unescape(text)) } else { None };
        seen.push((item.depth, unescape(item.key), text));
    });
    // serde_json keeps only the last of two members with one name.
    assert!(seen.len() >= expected.len() && expected.iter().all(|item| seen.contains(item)));
}

/// The proxy's two readings of a body agree, and a call that is plainly a job is never repeated.
fn estimate(body: &[u8]) {
    let paths = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/m:generateContent"];
    let is_repeatable = |provider: Provider, path| {
        provider.is_repeatable(&Method::POST, path, &HeaderMap::new(), Some(body))
    };
    is_repeatable(Provider::GitHub, "/graphql");
    for (provider, path) in PROVIDERS.into_iter().flat_map(|it| paths.map(|path| (it, path))) {
        let Some(whole) = provider.estimate(path, body, Some(body.len() as u64)) else { continue };
        assert_eq!(whole.repetition == Repetition::Safe, is_repeatable(provider, path));
        assert!(provider.estimate(path, body, Some(u64::MAX)).unwrap().tokens >= 1);
    }
    if serde_json::from_slice::<Json>(body).is_ok_and(|json| json["background"] == true) {
        assert!(!is_repeatable(Provider::OpenAi, "/v1/responses"));
    }
}

/// A request with any headers is refused by the proxy's reader or sent at once by the layer.
fn request(input: &[u8]) {
    let Message { first_line, mut headers, .. } = Message::new(input);
    credential_key(Some(first_line), &headers);
    Provider::for_host(first_line);
    Signature::of(Some(first_line), &headers, std::time::SystemTime::now);
    _ = Guard::new(([127, 0, 0, 1], 1).into(), Vec::new()).check(&headers);
    strip_hop_by_hop(&mut headers);
    assert!(!headers.contains_key("connection"));
    let Ok(options) = proxy_options::take(&mut headers) else { return };
    assert!(!headers.contains_key("paceline-cost") && !headers.contains_key("paceline-max-wait"));

    let mut request = Request::new(Empty::<Bytes>::new());
    *request.headers_mut() = headers;
    request.extensions_mut().insert(options);
    let server =
        service_fn(|_| async { Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())) });
    let call = pin!(PaceLayer::new(Line::default()).layer(server).oneshot(request));
    assert!(call.poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

/// Nothing that a client writes in `X-Forwarded-For` outweighs what our own proxy appends.
fn client(input: &[u8]) {
    let Message { headers, body, .. } = Message::new(input);
    let (mut head, ()) = Request::new(()).into_parts();
    head.headers = headers;
    head.extensions.insert(PeerAddr(SocketAddr::from(([10, 0, 0, 1], 1))));
    let key = ClientKey::peer().trust_proxies(["10.0.0.0/8".parse().unwrap()]);
    checks::identity(&head, &key, body);
    key.identify(&head.headers, &head.extensions);
    head.headers.append("x-forwarded-for", "192.0.2.1".parse().unwrap());
    let client = key.identify(&head.headers, &head.extensions);
    assert!(matches!(client, Some(Client::Address(it)) if it == IpAddr::from([192, 0, 2, 1])));
}
