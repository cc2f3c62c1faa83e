//! One Redis connection that any thread may use, and that comes back after it breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, RedisError, RedisResult};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Mutex, oneshot};

/// Room for a TLS handshake across regions, yet short enough to tell a waiting caller.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Room for a server that syncs every write to a slow disk.
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
/// Callers share a failed connect for this long, so that an outage brings no storm of them.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// Why a command has no result. Its text never holds the password.
#[derive(Clone, Debug)]
pub(crate) struct Error {
    #[cfg_attr(not(feature = "server"), allow(dead_code, reason = "only key stores ask"))]
    pub kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// The command was not sent, or the server refused it.
    NotApplied,
    /// The server refused it for having reached `maxmemory`.
    OutOfMemory,
    /// It was sent, and no reply came.
    InDoubt,
}

impl Error {
    fn not_applied(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::NotApplied, message: message.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub(crate) struct Link {
    client: Client,
    /// The socket is driven on a thread of its own, since a caller's runtime may stop or end.
    driver: Handle,
    state: Mutex<State>,
    _ends_driver: oneshot::Sender<()>,
}

enum State {
    Closed,
    Open(Arc<MultiplexedConnection>),
    Failed(Instant, Error),
}

impl Link {
    /// Reads the URL. It needs no runtime, and connects on first use.
    pub fn new(url: &str) -> Result<Self, Error> {
        let has_scheme = url.starts_with("redis://") || url.starts_with("rediss://");
        // The parser's own message could quote the password.
        let client = Client::open(url).ok().filter(|_| has_scheme).ok_or_else(|| {
            Error::not_applied(
                "a Redis URL reads redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// for \
                 TLS, with the password percent-encoded",
            )
        })?;
        let is_tls = matches!(client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. });
        if is_tls && CryptoProvider::get_default().is_none() {
            // The redis crate takes the process's default, and rustls panics where it has to
            // choose one among several. Losing a race to install one is as good as winning.
            let _ = aws_lc_rs::default_provider().install_default();
        }

        let no_thread = |error| Error::not_applied(format!("cannot start a Redis client: {error}"));
        let runtime = Builder::new_current_thread().enable_all().build().map_err(no_thread)?;
        let driver = runtime.handle().clone();
        let (_ends_driver, ended) = oneshot::channel();
        let named = thread::Builder::new().name("paceline-redis".into());
        named.spawn(move || runtime.block_on(ended)).map_err(no_thread)?;
        Ok(Self { client, driver, state: Mutex::new(State::Closed), _ends_driver })
    }

    /// Runs `task` on the connection's thread, for as long as the link lives.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.driver.spawn(task);
    }

    /// Runs `command`, which must be safe to apply twice: a connection that closed while idle
    /// shows it only when used, so the command then gets one more try on a new one.
    pub async fn run<T, F>(&self, command: impl Fn(MultiplexedConnection) -> F) -> Result<T, Error>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let first = match self.attempt(&command).await? {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if first.is_timeout() || !first.is_connection_dropped() {
            return Err(self.describe(&first));
        }
        let second = self.attempt(&command).await;
        (second.and_then(|result| result.map_err(|error| self.describe(&error))))
            .map_err(|error| Error { kind: ErrorKind::InDoubt, ..error })
    }

    async fn attempt<T, F>(
        &self,
        command: &impl Fn(MultiplexedConnection) -> F,
    ) -> Result<RedisResult<T>, Error>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let connection = self.connection().await?;
        let result = command(MultiplexedConnection::clone(&connection)).await;
        // After a failover, the host's name leads to the new primary.
        if result.as_ref().is_err_and(|error| matches!(code(error), None | Some("READONLY"))) {
            let mut state = self.state.lock().await;
            if matches!(&*state, State::Open(current) if Arc::ptr_eq(current, &connection)) {
                *state = State::Closed;
            }
        }
        Ok(result)
    }

    async fn connection(&self) -> Result<Arc<MultiplexedConnection>, Error> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Open(connection) => return Ok(connection.clone()),
            State::Failed(at, error) if at.elapsed() < RECONNECT_PAUSE => return Err(error.clone()),
            State::Closed | State::Failed(..) => {}
        }
        let result = self.connect().await.map(Arc::new);
        *state = match &result {
            Ok(connection) => State::Open(connection.clone()),
            Err(error) => State::Failed(Instant::now(), error.clone()),
        };
        result
    }

    async fn connect(&self) -> Result<MultiplexedConnection, Error> {
        let client = self.client.clone();
        let connecting = self.driver.spawn(async move {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(CONNECT_TIMEOUT))
                .set_response_timeout(Some(REPLY_TIMEOUT));
            client.get_multiplexed_async_connection_with_config(&config).await
        });
        let address = self.client.get_connection_info().addr();
        let is_tls = matches!(address, ConnectionAddr::TcpTls { .. });
        let cause = match connecting.await {
            Ok(Ok(connection)) => return Ok(connection),
            // A plain Redis takes a TLS greeting for an unfinished command, and waits for the rest.
            Ok(Err(error)) if error.is_timeout() && is_tls => {
                format!("{error}; if that port has no TLS, write redis:// and not rediss://")
            }
            Ok(Err(error)) if error.is_io_error() => error.to_string(),
            // A server's complaint about the handshake can quote its arguments.
            Ok(Err(error)) => match error.code().unwrap_or(error.category()) {
                "WRONGPASS" => "the user or password is wrong (WRONGPASS)".to_owned(),
                "ERR" => "it refused the URL's password or database number (ERR)".to_owned(),
                code => code.to_owned(),
            },
            Err(_) => "the client stopped".to_owned(),
        };
        Err(Error::not_applied(format!("cannot connect to {self}: {cause}")))
    }

    fn describe(&self, error: &RedisError) -> Error {
        let kind = match code(error) {
            None => ErrorKind::InDoubt,
            Some("OOM") => ErrorKind::OutOfMemory,
            Some(_) => ErrorKind::NotApplied,
        };
        Error { kind, message: format!("{self}: {error}") }
    }
}

/// Before version 7, Redis reports a script's failed command as `ERR`, with its code in the text.
fn code(error: &RedisError) -> Option<&str> {
    let wrapped = || error.detail()?.split_once(": -")?.1.split(' ').next();
    error.code().map(|code| if code == "ERR" { wrapped().unwrap_or(code) } else { code })
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis at {}", self.client.get_connection_info().addr())
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_found_inside_an_older_server_s_script_error() {
        const SCRIPT: &str =
            "ERR Error running script (call to f_1): @user_script:4: @user_script: 4:";
        for (reply, expected) in [
            (
                format!("{SCRIPT} -READONLY You can't write against a read only replica."),
                "READONLY",
            ),
            (format!("{SCRIPT} -OOM command not allowed when used memory > 'maxmemory'."), "OOM"),
            (format!("{SCRIPT} assertion failed!"), "ERR"),
            ("OOM command not allowed when used memory > 'maxmemory'.".into(), "OOM"),
        ] {
            let value = redis::parse_redis_value(format!("-{reply}\r\n").as_bytes()).unwrap();
            assert_eq!(code(&value.extract_error().unwrap_err()), Some(expected));
        }
    }
}
