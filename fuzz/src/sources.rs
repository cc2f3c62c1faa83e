//! Private parts of the product, compiled here a second time so that no API widens for a fuzzer.

#![allow(dead_code, unused_imports)]

#[path = "../../crates/paceline-core/tests/line/harness.rs"]
pub mod harness;

#[path = "../../crates/paceline-cli/src"]
pub mod cli {
    pub mod admin;
    pub mod config;
    pub mod daemon;
    pub mod explain;
    pub mod forward;
    pub mod gateway;
    pub mod logs;
    pub mod net;
    pub mod priority;
    pub mod proxy;
    #[allow(clippy::duplicate_mod)]
    #[path = "proxy/options.rs"]
    pub mod proxy_options;
    pub mod routing;
    pub mod serve;
    pub mod sim {
        pub mod file;
    }
    pub mod usage;
}

#[path = "../../crates/paceline-macros/src"]
pub mod macros {
    pub mod options;
    pub mod spelling;
}

#[path = "../../crates/paceline-http/src/skim.rs"]
pub mod skim;

#[path = "../../crates/paceline/src/redis.rs"]
pub mod redis;

#[path = "../../crates/paceline/src/fleet"]
pub mod fleet {
    use paceline::fleet::MemberReport;
    use paceline_core::fleet::{Reply, Request};

    mod store;
    mod survey;

    struct FleetError(String);

    impl From<crate::redis::Error> for FleetError {
        fn from(error: crate::redis::Error) -> Self {
            Self(error.to_string())
        }
    }

    pub fn replies(values: Vec<redis::Value>, requests: &[Request]) -> Option<Vec<Reply>> {
        store::Reader(values.into_iter()).replies(requests)
    }

    pub fn member_report(entry: &[u8], now: u64) -> Option<MemberReport> {
        survey::read(entry, now)
    }
}

#[path = "../../crates/paceline/src/server"]
pub mod server {
    pub use client_key::ClientKey;
    pub use paceline::server::Problem;

    pub mod client_key;

    pub mod idempotency {
        mod body;
        #[path = "../../../../../fuzz/src/idempotency.rs"]
        pub mod checks;
        mod identity;
        mod outcome;
    }
}
