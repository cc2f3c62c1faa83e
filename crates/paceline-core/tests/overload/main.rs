//! A server's admission, against model upstreams in virtual time.

mod healthy;
mod overloaded;
mod upstream;
mod world;

/// `OVERLOAD_SEEDS` asks for more.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("OVERLOAD_SEEDS").map_or(3, |count| count.parse().unwrap())
}
