//! What carries a shim's frames once it is admitted.

#[cfg(target_os = "linux")]
mod pipes;
#[cfg(target_os = "linux")]
pub use pipes::open;

/// Sends the frame that admits the shim, and goes on with the same connection.
#[cfg(not(target_os = "linux"))]
pub async fn open(
    mut stream: super::os::Stream,
    ready: &[u8],
) -> std::io::Result<(tokio::io::ReadHalf<super::os::Stream>, tokio::io::WriteHalf<super::os::Stream>)> {
    tokio::io::AsyncWriteExt::write_all(&mut stream, ready).await?;
    Ok(tokio::io::split(stream))
}
