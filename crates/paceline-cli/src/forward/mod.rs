//! The upstream side: where a request goes, how it gets there and what is passed on.

mod connect;
mod destination;
mod findings;
mod links;
mod liveness;
mod pool;
mod relay;
mod roots;
mod upgrade;
mod upload;
mod upstream;

pub use connect::{Connector, needs_socks};
pub use destination::Destination;
pub use findings::root_cause;
pub use links::rewrite_links;
pub use pool::{Client, Download, Payload};
pub use relay::{Relay, relay};
pub use roots::{Roots, USUAL_CERTIFICATES, usual_roots};
pub use upgrade::Upgrade;
pub use upload::Upload;
pub use upstream::Upstream;
