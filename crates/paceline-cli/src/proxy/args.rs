//! The flags of `proxy`, and how they override its file.

use anyhow::ensure;
use paceline::http::Provider;

use super::LineFlags;
use crate::config::Api;
use crate::config::proxy::Proxied;
use crate::daemon;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    #[command(flatten)]
    pub(super) shared: daemon::Flags,
    /// openai, anthropic, gemini, github or stripe [default: chosen from the upstream's host]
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
            self.line.apply(&mut side.settings)?;
        }
        Ok(())
    }
}
