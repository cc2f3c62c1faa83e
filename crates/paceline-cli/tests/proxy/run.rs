//! `paceline run`. The child is a shell that prints its URL; the test makes the calls.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::support::*;

pub fn shell(flags: &[&str], script: &str) -> Command {
    let mut command = paceline();
    command.arg("run").args(flags).args(["--", "sh", "-c", script]);
    command
}

/// A run whose child has printed a base URL, and ends when its stdin closes.
struct Job {
    child: Child,
    address: SocketAddr,
    mount: String,
}

impl Job {
    async fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let url: Uri =
            read_until(child.stdout.as_mut().unwrap(), "\n").await.trim().parse().unwrap();
        Self {
            child,
            address: url.authority().unwrap().as_str().parse().unwrap(),
            mount: url.path().into(),
        }
    }

    async fn get(&self, path: &str) -> Response<String> {
        send(self.address, Request::get(format!("{}{path}", self.mount)), "").await
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap(), signal)
            .unwrap();
    }

    async fn end(self) -> (Option<i32>, String) {
        let output = soon(self.child.wait_with_output()).await.unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    }
}

#[tokio::test]
async fn a_value_already_set_becomes_the_upstream_behind_a_token() {
    for variable in ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"] {
        let api = Api::start(&[Step::Reply(429, &[("retry-after-ms", "20")], ""), OK]).await;
        let mut command = shell(&[], &format!("echo ${variable}; cat"));
        let job = Job::start(command.env(variable, format!("{}/hunter2", api.url()))).await;
        assert_eq!(job.get("/models").await.body(), "ok");
        problem(&job.get("0/models").await, 404);
        problem(&send(job.address, Request::get("/models"), "").await, 404);
        assert_eq!(api.targets(), ["/hunter2/models"; 2]);
        let token = job.mount.clone();
        let (code, stderr) = job.end().await;
        assert_eq!(code, Some(0));
        assert!(
            stderr.contains("1 call, 1 retry, 0 failed") && stderr.contains("waited"),
            "{stderr}"
        );
        assert!(!stderr.contains("hunter2") && !stderr.contains(&token), "{stderr}");
    }
}

#[tokio::test]
async fn env_adds_an_api_and_keeps_its_trailing_slash() {
    let api = Api::start(&[OK]).await;
    let job =
        Job::start(&mut shell(&["--env", &format!("MAPS={}/v2/", api.url())], "echo $MAPS; cat"))
            .await;
    job.get("places").await;
    assert_eq!(api.targets(), ["/v2/places"]);
}

#[tokio::test]
async fn a_base_url_that_was_unset_or_empty_stays_so() {
    let script =
        r#"echo "[$OPENAI_BASE_URL] ${ANTHROPIC_BASE_URL-no} ${GOOGLE_GEMINI_BASE_URL-no}""#;
    assert_eq!(finish(shell(&[], script).env("OPENAI_BASE_URL", "")).await.1, "[] no no\n");
}

#[tokio::test]
async fn each_run_has_its_own_token() {
    let mut command = shell(&[], "echo $OPENAI_BASE_URL");
    command.env("OPENAI_BASE_URL", UNUSED).env("SSL_CERT_FILE", "missing.pem");
    let (first, second) = (Job::start(&mut command).await, Job::start(&mut command).await);
    assert!(first.mount.len() > 32 && first.mount != second.mount);
}

#[tokio::test]
async fn redirects_and_pages_of_the_same_origin_stay_on_the_line() {
    let links = "</v2/items?page=2>; rel=\"next\", <https://other.test/x>; title=\"</quoted>\"";
    let headers = Vec::leak(vec![("location", "/elsewhere?a=%20"), ("link", links)]);
    let api = Api::start(&[Step::Reply(302, headers, ""), OK]).await;
    let flags = ["--env", &format!("API={}/v2", api.url())];
    let job = Job::start(&mut shell(&flags, "echo $API; cat")).await;
    let response = job.get("/items").await;
    let base = format!("http://{}{}", job.address, job.mount);
    assert_eq!(header(&response, "link").unwrap(), links.replace("/v2", &base));
    let location: Uri = header(&response, "location").unwrap().parse().unwrap();
    let target = location.path_and_query().unwrap().as_str();
    assert_eq!(send(job.address, Request::get(target), "").await.body(), "ok");
    assert_eq!(api.targets(), ["/v2/items", "/elsewhere?a=%20"]);
    assert!(job.end().await.1.contains("2 calls, 0 retries, 0 failed"));
}

#[tokio::test]
async fn the_summary_counts_callers_that_left_unless_they_came_back() {
    let api = Api::start(&[Step::Hang, Step::Hang, OK]).await;
    let mut command = shell(&[], "echo $OPENAI_BASE_URL; cat");
    let job = Job::start(command.env("OPENAI_BASE_URL", api.url())).await;
    for (sent, path) in [(1, "/lost"), (2, "/again")] {
        let arrived = async {
            while api.seen().len() < sent {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! { _ = job.get(path) => unreachable!(), () = soon(arrived) => {} }
    }
    assert_eq!(job.get("/again").await.body(), "ok");
    let (_, stderr) = job.end().await;
    assert!(stderr.contains("2 calls, 0 retries, 1 failed"), "{stderr}");
    let cause = "1 failed, and 1 sent again by the program: the caller left after it was sent";
    assert!(stderr.contains(cause), "{stderr}");
}

#[tokio::test]
async fn a_response_that_either_side_breaks_off_is_a_failure() {
    for (is_cut, cause) in [(true, "the server cut"), (false, "the caller left before the resp")] {
        let ((listener, address), mut command) =
            (listen().await, shell(&[], "echo $OPENAI_BASE_URL; cat"));
        let job = Job::start(command.env("OPENAI_BASE_URL", format!("http://{address}"))).await;
        let begin = async {
            let (mut upstream, _) = listener.accept().await.unwrap();
            read_until(&mut upstream, "\r\n\r\n").await;
            upstream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf").await.unwrap();
            upstream
        };
        let (response, mut upstream) =
            tokio::join!(open(job.address, Request::get(&job.mount), ""), begin);
        if is_cut {
            drop(upstream);
            assert!(soon(response.into_body().collect()).await.is_err());
        } else {
            drop(response);
            let _ = soon(tokio::io::copy(&mut upstream, &mut tokio::io::sink())).await;
        }
        let (_, stderr) = job.end().await;
        assert!(stderr.contains(&format!("1 failed: {cause}")), "{stderr}");
    }
}

#[tokio::test]
async fn a_closed_port_is_named_with_its_remedy() {
    let mut command = shell(&["--max-wait", "3s"], "echo $OPENAI_BASE_URL; cat");
    let job = Job::start(command.env("OPENAI_BASE_URL", UNUSED)).await;
    problem(&job.get("/").await, 502);
    let (_, stderr) = job.end().await;
    assert!(stderr.contains("1 failed: cannot connect: connection refused"), "{stderr}");
    assert!(stderr.contains("check the URL") && !stderr.contains("is failing"), "{stderr}");
}

#[tokio::test]
async fn a_socks_proxy_fails_only_the_calls_that_would_need_it() {
    let api = Api::start(&[OK]).await;
    for (variable, status) in [("OPENAI_BASE_URL", 200), ("ANTHROPIC_BASE_URL", 502)] {
        let mut command = shell(&[], &format!("echo ${variable}; cat"));
        command.env("ALL_PROXY", "socks5://127.0.0.1:9").env("OPENAI_BASE_URL", api.url());
        let job = Job::start(command.env("ANTHROPIC_BASE_URL", "https://api.test")).await;
        let response = job.get("/").await;
        assert_eq!(response.status(), status);
        let (code, stderr) = job.end().await;
        assert_eq!(code, Some(0));
        let told = [response.body(), &stderr].map(|text| text.contains("SOCKS"));
        assert_eq!(told, [status == 502; 2], "{stderr}");
    }
}

#[tokio::test]
async fn both_spellings_of_no_proxy_are_extended() {
    for (env, expected) in [
        (&[][..], "127.0.0.1 127.0.0.1\n"),
        (&[("no_proxy", "a.test")], "a.test,127.0.0.1 a.test,127.0.0.1\n"),
        (&[("NO_PROXY", "*"), ("no_proxy", "b.test")], "* b.test,127.0.0.1\n"),
    ] {
        let mut command = shell(&[], r#"echo "$NO_PROXY $no_proxy""#);
        assert_eq!(finish(command.envs(env.iter().copied())).await.1, expected);
    }
}

#[tokio::test]
async fn stdin_and_stdout_are_the_childs_and_silence_is_reported() {
    let mut child = paceline().args(["run", "cat", "-u"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"\xff\0in").await.unwrap();
    let output = soon(child.wait_with_output()).await.unwrap();
    assert_eq!(output.stdout, b"\xff\0in");
    assert!(String::from_utf8(output.stderr).unwrap().contains("no request came through"));
}

#[tokio::test]
async fn the_exit_code_is_the_one_a_shell_would_give() {
    assert_eq!(finish(&mut shell(&[], "exit 7")).await.0, Some(7));
    assert_eq!(finish(&mut shell(&[], "kill -KILL $$")).await.0, Some(137));
    for (program, expected) in
        [("./no-such-program", 127), ("KEY=hunter2", 127), ("./Cargo.toml", 126)]
    {
        let (code, _, stderr) = finish(paceline().args(["run", "--", program])).await;
        assert_eq!((code, stderr.lines().count()), (Some(expected), 1), "{stderr}");
        assert!(!stderr.contains("hunter2"));
    }
}

#[tokio::test]
async fn signals_are_passed_on_and_the_proxy_serves_during_the_cleanup() {
    let script = "trap 'echo cleaning; cat; exit 3' INT TERM; echo $OPENAI_BASE_URL; for i in $(seq 600); do sleep 0.1; done";
    for signal in [Signal::TERM, Signal::INT] {
        let api = Api::start(&[OK]).await;
        let mut job = Job::start(shell(&[], script).env("OPENAI_BASE_URL", api.url())).await;
        job.signal(signal);
        read_until(job.child.stdout.as_mut().unwrap(), "cleaning\n").await;
        assert_eq!(job.get("/").await.body(), "ok");
        assert_eq!(job.end().await.0, Some(3));
    }
}

#[tokio::test]
async fn a_held_line_says_why_it_stopped_and_when_it_resumed() {
    let api = Api::start(&[Step::Reply(429, &[("retry-after", "4")], ""), OK]).await;
    let job =
        Job::start(shell(&[], "echo $OPENAI_BASE_URL; cat").env("OPENAI_BASE_URL", api.url()))
            .await;
    assert_eq!(job.get("/").await.body(), "ok");
    let (_, stderr) = job.end().await;
    let lines: Vec<&str> = stderr.lines().collect();
    assert_eq!(lines.len(), 3, "{stderr}");
    assert!(lines[0].contains("paused (") && lines[0].contains("wait"), "{stderr}");
    assert!(lines[1].contains("resumed after"), "{stderr}");
}

#[tokio::test]
async fn ctrl_c_at_a_terminal_reaches_the_child_once() {
    let script = "n=0; trap 'n=$((n+1)); echo interrupted' INT; trap 'exit $n' TERM; echo ready; \
                  i=0; while [ $((i+=1)) -lt 600 ]; do sleep 0.1; done";
    let (mut terminal, device) = pty_process::open().unwrap();
    let mut child = pty_process::Command::new(env!("CARGO_BIN_EXE_paceline"))
        .args(["run", "--", "sh", "-c", script])
        .kill_on_drop(true)
        .spawn(device)
        .unwrap();
    let pid = Pid::from_raw(child.id().unwrap().cast_signed()).unwrap();
    read_until(&mut terminal, "ready").await;
    // Stopped meanwhile, so that a second signal could not merge with the first.
    kill_process(pid, Signal::STOP).unwrap();
    terminal.write_all(b"\x03").await.unwrap();
    read_until(&mut terminal, "interrupted").await;
    kill_process(pid, Signal::CONT).unwrap();
    kill_process(pid, Signal::TERM).unwrap();
    assert_eq!(soon(child.wait()).await.unwrap().code(), Some(1));
}

#[tokio::test]
async fn a_job_under_nohup_still_ignores_hangups() {
    let script = r#"trap '' HUP; exec "$0" run -- sh -c 'kill -HUP $$; echo alive'"#;
    let mut command = Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_paceline")]);
    assert_eq!(finish(&mut command).await.1, "alive\n");
}
