//! A real `redis-server` on a free loopback port, for tests that are marked `#[ignore]`.

#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

/// Generous, for a loaded machine.
const START_LIMIT: Duration = Duration::from_secs(30);
/// Another process can take a free port before Redis binds it.
const PORT_TRIES: usize = 5;

/// Killed when dropped.
pub struct Redis {
    child: Child,
    port: u16,
    settings: Vec<String>,
    directory: TempDir,
}

impl Redis {
    /// Starts a server that keeps every acknowledged write across a kill.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// `settings`, such as `["--appendonly", "no"]`, override those of [`Self::start`].
    pub fn start_with(settings: &[&str]) -> Self {
        let settings: Vec<String> = settings.iter().map(ToString::to_string).collect();
        let directory = TempDir::new().unwrap();
        for _ in 0..PORT_TRIES {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            if let Some(child) = launch(port, &settings, &directory) {
                return Self { child, port, settings, directory };
            }
        }
        panic!("redis-server did not start: {}", log(&directory));
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The URL of a user who has only the rights that the docs ask for.
    pub fn restricted_url(&self) -> String {
        let rule = "acl setuser paceline on >secret ~paceline:* +@read +@write -@dangerous \
                    +evalsha +script|load +time +select +info +config|get";
        assert_eq!(self.command(&Vec::from_iter(rule.split(' '))), "OK");
        format!("redis://paceline:secret@127.0.0.1:{}", self.port)
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills the server if it runs, and starts it again with the same port and files.
    pub fn restart(&mut self) {
        self.kill();
        let started = Instant::now();
        self.child = loop {
            // An outgoing connection may have borrowed the port meanwhile.
            match launch(self.port, &self.settings, &self.directory) {
                Some(child) => break child,
                None => assert!(started.elapsed() < START_LIMIT, "{}", log(&self.directory)),
            }
        };
    }

    /// Freezes the process: its connections stay open and nothing is answered.
    pub fn pause(&self) {
        self.signal("STOP");
    }

    pub fn resume(&self) {
        self.signal("CONT");
    }

    /// Runs one command with `redis-cli`, and returns what it prints.
    pub fn command(&self, words: &[&str]) -> String {
        let mut cli = Command::new("redis-cli");
        cli.args(["-h", "127.0.0.1", "-p", &self.port.to_string()]).args(words);
        String::from_utf8_lossy(&cli.output().unwrap().stdout).trim().to_owned()
    }

    fn signal(&self, name: &str) {
        // The shell's own `kill`, since small images have no such program.
        let command = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn launch(port: u16, settings: &[String], directory: &TempDir) -> Option<Child> {
    let mut child = Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
        .args(["--appendonly", "yes", "--appendfsync", "always"])
        .args(settings)
        .current_dir(directory.path())
        .stdin(Stdio::null())
        .stdout(fs::File::create(directory.path().join("log")).unwrap())
        .spawn()
        .expect("redis-server must be installed");
    let started = Instant::now();
    while started.elapsed() < START_LIMIT && child.try_wait().unwrap().is_none() {
        if log(directory).contains("Ready to accept connections") {
            return Some(child);
        }
        thread::sleep(Duration::from_millis(10));
    }
    let _ = child.kill();
    let _ = child.wait();
    None
}

fn log(directory: &TempDir) -> String {
    fs::read_to_string(directory.path().join("log")).unwrap_or_default()
}
