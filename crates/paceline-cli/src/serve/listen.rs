//! Addresses as users write them, and the sockets that listen on them.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, anyhow};

/// A job opens all its connections at once, and one past the backlog stalls for a second.
const BACKLOG: i32 = 1024;
/// Left alone, the kernel takes megabytes for a client that reads nothing, which hides the stall,
/// and reports no progress for a slow reader until much of that has gone.
#[cfg(target_os = "linux")]
const MAX_UNSENT: u32 = 128 << 10;

/// Reads `--listen` or `--admin`. A port alone means loopback, and the URL that the log shows
/// means its address.
pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.strip_prefix("http://").map_or(text, |rest| rest.trim_end_matches('/'));
    match text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.parse().or(Err(
            "write an IP address and a port, such as 127.0.0.1:8080, or 0.0.0.0:8080 for every interface",
        )),
    }
}

/// `flag` is the one through which the user can choose another address.
pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    listen(address).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => {
                format!(
                    "the port is already in use; stop what holds it or give {flag} another port"
                )
            }
            ErrorKind::PermissionDenied => {
                format!("permission denied; give {flag} a port above 1023")
            }
            _ => format!("{error}; give {flag} an address of this machine, such as 127.0.0.1:8080"),
        };
        anyhow!("cannot listen on {address}: {advice}")
    })
}

pub fn bind_any_port() -> anyhow::Result<TcpListener> {
    listen((Ipv4Addr::LOCALHOST, 0).into()).context("cannot listen on a loopback port")
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    socket2::SockRef::from(&listener).listen(BACKLOG)?;
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&listener).set_tcp_notsent_lowat(MAX_UNSENT);
    listener.set_nonblocking(true)?;
    Ok(listener)
}
