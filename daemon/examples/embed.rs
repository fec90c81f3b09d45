//! A proxy inside another program: `cargo run --example embed -- servers.json` serves that config on stdio.

use anyhow::{Context, Result};
use mcp_weir::Proxy;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let proxy = Proxy::from_config(std::env::args_os().nth(1).context("name a config file")?)?;
    // Any pair of streams will do, such as the halves of a socket or of `tokio::io::duplex`.
    proxy.serve(tokio::io::stdin(), tokio::io::stdout()).await?;
    proxy.close().await;
    Ok(())
}
