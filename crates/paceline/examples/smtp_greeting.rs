//! No HTTP and no async runtime: waits for a mail server to be ready.
//!
//! `cargo run -p paceline --example smtp_greeting -- 127.0.0.1:25`

use std::io::{self, BufRead, BufReader, Read};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, ensure};
use paceline::{Class, Line};

/// The longest reply line that SMTP allows.
const LINE_LIMIT: u64 = 512;

fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).context("give the server's address")?;

    let line = Line::builder().base(Duration::from_millis(200)).build()?;
    let greeting = line
        .with()
        .judge(|result: &io::Result<String>| match result {
            // SMTP's codes from 400 to 499 mean "try again later".
            Ok(greeting) if greeting.starts_with('4') => Class::Overloaded,
            Ok(_) => Class::Success,
            Err(_) => Class::Unreachable,
        })
        .call_blocking(|| read_greeting(&address))?;

    ensure!(greeting.starts_with("220"), "turned away: {greeting:?}");
    println!("{}", greeting.trim_end());
    Ok(())
}

fn read_greeting(address: &str) -> io::Result<String> {
    let socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    let mut greeting = String::new();
    match BufReader::new(socket).take(LINE_LIMIT).read_line(&mut greeting)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(greeting),
    }
}
