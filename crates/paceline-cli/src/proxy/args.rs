//! The flags of `proxy`, and how they override its file.

use anyhow::ensure;
use paceline::http::Provider;

use super::LineFlags;
use crate::config::Api;
use crate::config::proxy::Proxied;
use crate::daemon;

const GUIDE: &str = "\
Give clients the proxy's address as their base URL. The path of each request is added to --upstream.

Examples:
  paceline proxy --upstream https://api.openai.com/v1
  OPENAI_BASE_URL=http://127.0.0.1:8080 python job.py

  On each machine that shares one quota, with a dashboard at http://127.0.0.1:9090:
  paceline proxy --upstream https://api.github.com --redis redis://redis.internal --admin 9090";

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = GUIDE)]
pub struct Args {
    #[command(flatten)]
    pub(super) shared: daemon::Flags,
    /// The preset: openai (also Azure and compatible servers), anthropic, gemini, bedrock, github, stripe or shopify [default: chosen from the upstream's host]
    #[arg(long, value_name = "NAME")]
    provider: Option<Provider>,
    #[command(flatten)]
    line: LineFlags,
}

impl Args {
    pub(super) fn apply(&self, apis: &mut [Api<Proxied>]) -> anyhow::Result<()> {
        ensure!(
            apis.len() == 1 || self.provider.is_none(),
            "--provider is for one upstream, but the file has several; set `provider` there"
        );
        for Api { side, .. } in apis {
            side.provider = self.provider.or(side.provider);
            self.line.apply(side)?;
        }
        Ok(())
    }
}
