//! Ready judges for the replies of common clients.

use paceline_core::Verdict;

use super::known::guess;

/// Judges a reqwest response by its status and headers, as [the proxy](crate::http) would.
///
/// It obeys `Retry-After` and quota headers, which the error of `error_for_status` has lost. So
/// return the response as it is. One that is judged a failure is in
/// [`Error::into_last`](crate::Error::into_last).
///
/// ```no_run
/// # async fn example(line: paceline::Line, client: reqwest::Client) -> anyhow::Result<()> {
/// let get = || client.get("https://api.example.com/items").send();
/// let items = line.with().judge(paceline::judge::reqwest).call(get).await?.text().await?;
/// # Ok(()) }
/// ```
#[cfg(feature = "reqwest")]
pub fn reqwest<E>(result: &Result<::reqwest::Response, E>) -> Verdict {
    result.as_ref().map_or_else(guess, |response| {
        let host = response.url().host_str().unwrap_or_default();
        read(paceline_http::Provider::for_host(host), response.status(), response.headers())
    })
}

/// Judges an [`http::Response`](::http::Response), such as hyper's or ureq's, by its status and
/// headers.
///
/// ```
/// let reply = http::Response::builder().status(429).header("retry-after", "2").body(());
/// assert_eq!(paceline::judge::http(&reply).wait, Some(std::time::Duration::from_secs(2)));
/// ```
pub fn http<B, E>(result: &Result<::http::Response<B>, E>) -> Verdict {
    result.as_ref().map_or_else(guess, |response| {
        read(paceline_http::Provider::Generic, response.status(), response.headers())
    })
}

/// Judges a gRPC call by its status and the server's pushback. `RESOURCE_EXHAUSTED` is a refusal
/// for rate. With the `tonic` feature, [`call`](crate::Line::call) does this unasked.
#[cfg(feature = "tonic")]
pub fn grpc<T>(result: &Result<T, tonic::Status>) -> Verdict {
    result.as_ref().map_or_else(of_status, |_| paceline_core::Class::Success.into())
}

#[cfg(feature = "tonic")]
pub(super) fn of_status(status: &tonic::Status) -> Verdict {
    let metadata = status.metadata().as_ref();
    paceline_http::read_grpc(status.code() as u32, status.message(), metadata).verdict
}

#[cfg(feature = "reqwest")]
pub(super) fn of_reqwest_error(error: &::reqwest::Error) -> Verdict {
    let Some(status) = error.status() else {
        return crate::http::sort_reqwest_error(error, true).1;
    };
    read(paceline_http::Provider::Generic, status, &::http::HeaderMap::new())
}

fn read(
    provider: paceline_http::Provider,
    status: ::http::StatusCode,
    headers: &::http::HeaderMap,
) -> Verdict {
    let reply = paceline_http::Reply { status, headers, body: b"", keyed: false };
    provider.judge(&reply, std::time::SystemTime::now)
}
