use http::{Method, Uri};
use paceline_http::{Provider, credential_key};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::{headers, read};

const NAMES: &str = "retry-after retry-after-ms date age ratelimit ratelimit-policy \
    ratelimit-limit ratelimit-remaining ratelimit-reset x-ratelimit-used proxy-status \
    x-ratelimit-remaining-tokens x-ratelimit-reset-tokens x-shopify-shop-api-call-limit \
    x-ratelimit-remaining-minute x-ratelimit-interval x-ratelimit-usage x-ratelimit-limit \
    content-type content-encoding x-amzn-errortype authorization";

const PIECES: &str = "0|1|60|-|.|/|,| |;|=|\"|\\|#|é|s|m|h|99999999999999999999999|1798891200|\
    ;r=0|;t=|;w=|Sat, 02 Jan 2027 12:00:|Saturday, 02-Jan-|GMT|9999-12-30T00:00Z|gzip|br|zstd|\
    deflate|text/event-stream|{|}|[|data:|<Code>|</Code>|{\"error\":|{\"retry_after\":|1e308|\
    {\"message\":\"try again in |Credential=|OAuth ";

fn text() -> impl Strategy<Value = String> {
    vec(select(PIECES.split('|').collect::<Vec<_>>()), 0..5).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn any_input_is_read_without_a_panic_and_waits_are_whole_milliseconds(
        provider in select(vec![Provider::Generic, Provider::OpenAi, Provider::GitHub]),
        status in prop_oneof![Just(200_u16), Just(429), 100..1000_u16],
        fields in vec((select(NAMES.split(' ').collect::<Vec<_>>()), text()), 0..12),
        body in prop_oneof![text().prop_map(String::into_bytes), vec(any::<u8>(), 0..64)],
        query in text(),
    ) {
        let lines: Vec<_> = fields.iter().map(|(name, value)| format!("{name}: {value}")).collect();
        let lines: Vec<_> = lines.iter().map(String::as_str).collect();
        let reading = read(provider, status, &lines, &body);
        prop_assert_eq!(reading.verdict.wait.is_some(), reading.wait_source.is_some());
        prop_assert_eq!(reading.verdict.wait.unwrap_or_default().subsec_nanos() % 1_000_000, 0);

        let (uri, headers) = (Uri::from_static("/graphql"), headers(&lines));
        let request = serde_json::json!({"query": query}).to_string();
        provider.is_repeatable(&Method::POST, uri.path(), &headers, Some(request.as_bytes()));
        credential_key(uri.query(), &headers);
    }
}
