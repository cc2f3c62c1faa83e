//! Every shape of function really retries, and keeps its meaning.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Display;
use std::io;

use paceline::{Line, retry};
use tokio::task::yield_now;

use crate::{build, succeed_on};

struct Client {
    line: Line,
    attempts: u32,
    /// Makes the client `Send` but not `Sync`.
    reads: Cell<u32>,
}

impl Client {
    fn new() -> Self {
        Self { line: build(Line::builder().skip_waits()), attempts: 0, reads: Cell::new(0) }
    }

    fn read(&self) -> io::Result<u32> {
        succeed_on(3, &mut self.reads.replace(self.reads.get() + 1))
    }

    #[retry(line = self.line)]
    fn borrow<'a>(&self, text: &'a str) -> io::Result<&'a str> {
        self.read()?;
        Ok(&text[1..])
    }

    #[retry(line = self.line, priority = 0, cost = text.len() as u64, when = |_| self.attempts < 9)]
    async fn change(&mut self, text: &str) -> io::Result<u32> {
        yield_now().await;
        succeed_on(3, &mut self.attempts)
    }

    #[retry]
    async fn only_read(&mut self) -> io::Result<u32> {
        yield_now().await;
        self.read()
    }

    #[retry(base = "1us")]
    fn finish(self) -> io::Result<u32> {
        self.read()
    }
}

#[tokio::test(start_paused = true)]
async fn methods_retry_with_any_receiver_and_stay_send() {
    assert_eq!(Client::new().borrow("abc").unwrap(), "bc");
    assert_eq!(Client::new().finish().unwrap(), 3);
    let task = tokio::spawn(async {
        let mut client = Client::new();
        let counts = (client.change("abc").await.unwrap(), client.only_read().await.unwrap());
        (counts, client.line.snapshot().retries)
    });
    assert_eq!(task.await.unwrap(), ((3, 3), 2));
}

trait Store {
    fn get(&mut self) -> impl Future<Output = io::Result<u32>> + Send;

    #[retry]
    async fn put(&self, attempts: &mut u32) -> io::Result<u32> {
        succeed_on(2, attempts)
    }
}

impl Store for Client {
    #[retry]
    async fn get(&mut self) -> io::Result<u32> {
        succeed_on(4, &mut self.attempts)
    }
}

#[tokio::test(start_paused = true)]
async fn trait_methods_and_their_defaults_retry() {
    assert_eq!(Client::new().get().await.unwrap(), 4);
    assert_eq!(Client::new().put(&mut 0).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn generics_and_impl_trait_are_kept() {
    #[retry]
    async fn label<T, const N: u32>(a: T, b: impl Display, n: &mut u32) -> io::Result<impl Display>
    where
        T: Display,
    {
        Ok(format!("{a}{b}{}", succeed_on(N, n)?))
    }
    #[retry(base = "1us")]
    fn count(n: &mut u32) -> io::Result<impl Iterator<Item = u32> + use<>> {
        Ok((0..succeed_on(3, n)?).map(|n| n * 2))
    }
    assert_eq!(label::<_, 2>(String::from("a"), 'b', &mut 0).await.unwrap().to_string(), "ab2");
    assert_eq!(count(&mut 0).unwrap().collect::<Vec<_>>(), [0, 2, 4]);
}

#[tokio::test(start_paused = true)]
async fn return_and_question_mark_end_one_attempt_and_still_coerce() {
    #[retry]
    async fn boxed(attempts: &mut u32) -> Result<Box<dyn Display>, Box<dyn Error>> {
        match succeed_on(2, attempts)? {
            2 => return Err(Box::new(std::fmt::Error)),
            3 => "x".parse::<u32>()?,
            _ => return Ok(Box::new("early")),
        };
        Ok(Box::new(0))
    }
    // Neither the value nor the error is `Send`, but the body's future is.
    let task = tokio::spawn(async { boxed(&mut 0).await.unwrap().to_string() });
    assert_eq!(task.await.unwrap(), "early");
}

#[tokio::test(start_paused = true)]
async fn copied_arguments_start_each_attempt_afresh() {
    struct Page {
        size: u32,
    }
    #[retry]
    async fn sum(
        mut n: u32,
        (mut text, owned): (&str, String),
        Page { mut size }: Page,
        _: bool,
        #[cfg(any())] absent: u32,
        attempts: &mut u32,
    ) -> io::Result<String> {
        (n, size, text) = (n + 1, size * 2, &text[1..]);
        succeed_on(3, attempts)?;
        Ok(format!("{n} {text} {owned} {size}"))
    }
    let sum = sum(1, ("abcd", "e".into()), Page { size: 5 }, true, &mut 0).await;
    assert_eq!(sum.unwrap(), "2 bcd e 10");
}

#[test]
#[expect(dead_code, reason = "the names are there to get in the way")]
fn the_users_own_names_do_not_disturb_it() {
    struct Result;
    struct Ok;
    struct Err;
    struct Some;
    struct Line;
    #[retry(base = "1us", when = |_| result)]
    fn r#try(call: &mut u32, attempt: u32, result: bool) -> io::Result<u32> {
        #![allow(clippy::let_and_return)]
        let returns = succeed_on(attempt, call);
        returns
    }
    assert_eq!(r#try(&mut 0, 3, true).unwrap(), 3);
}
