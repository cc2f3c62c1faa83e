use paceline::retry;

type Done = Result<(), std::io::Error>;

// says: "10 parsecs" is not a duration; write a number and a unit
#[retry(base = "10 parsecs")]
fn bad_duration() -> Done { Ok(()) }

// says: `base`: is above `cap`
#[retry(base = "2m", cap = "1s")]
fn base_above_cap() -> Done { Ok(()) }

// says: did you mean `max_attempts`?
#[retry(max_atempts = 3)]
fn misspelt() -> Done { Ok(()) }

// says: did you mean `max_attempts`?
#[retry(retries = 3)]
fn borrowed_name() -> Done { Ok(()) }

// says: takes a number or quoted text
#[retry(max_attempts = LIMIT)]
fn computed() -> Done { Ok(()) }

// says: is given twice
#[retry(cap = "1s", cap = "2s")]
fn twice() -> Done { Ok(()) }

// says: write `option = value`
#[retry(3)]
fn unnamed() -> Done { Ok(()) }

// says: make it async
#[retry(attempt_timeout = "1s")]
fn blocking() -> Done { Ok(()) }

// says: set it on a `paceline::Line` and pass that as `line = ..`
#[retry(rate = "5/s")]
fn stateful() -> Done { Ok(()) }

// says: set it on the line
#[retry(line = line, cap = "3s")]
fn line_wide(line: &paceline::Line) -> Done { line.close(); Ok(()) }

// says: needs a function that returns a `Result`
#[retry]
fn returns_nothing() {}

struct Oops;

// says: returns a `Result`, not `u32`
#[retry]
fn number() -> u32 { 1 }

// says: use `ok_or`
#[retry]
fn optional() -> Option<u32> { None }

// says: `Oops` must implement `From<paceline::GaveUp>`
#[retry(deadline = "1s")]
async fn unconvertible() -> Result<(), Oops> { Ok(()) }

// says: remove `mut` and clone it inside
#[retry]
fn changes(mut items: Vec<u32>) -> Result<u32, Oops> { items.pop().ok_or(Oops) }

// says: body.clone()
#[retry]
fn consumes(body: String) -> Result<Vec<u8>, Oops> { Ok(body.into_bytes()) }

// says: body.clone()
#[retry]
async fn consumes_later(body: String) -> Result<Vec<u8>, Oops> { Ok(body.into_bytes()) }

impl Oops {
    // says: take `&mut self` if it should
    #[retry]
    fn changes_itself(mut self) -> Result<(), Oops> { self = Oops; Err(self) }
}
